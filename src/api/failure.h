/* An Error as each API words it. The kind picks the status, the code and whether to retry. The
 * detail "retryable", "true" or "false", overrides the last and is not listed among the details. */
#pragma once

#include "api/api.h"

int api_failure_status(const Error *error, ApiShape shape);
bool api_failure_is_retryable(const Error *error, ApiShape shape);
/* The body. `request_id` is used by API_FLAT alone. */
json_t *api_failure_json(const Error *error, ApiShape shape, const char *request_id);
/* Replies with that body and Retry-After where it is due, and logs a 5xx. */
void api_failure_reply(ApiCall *call, int status, ApiShape shape, const Error *error);
