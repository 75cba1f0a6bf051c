/* The API's request bodies, from the flags. Each gives NULL if a value cannot be sent. */
#pragma once

#include "base/json.h"
#include "cli/settings.h"

/* A JSON string, which is refused rather than repaired if it is not UTF-8. */
json_t *request_text(const char *text, Error **err);
/* A NULL `text` sets nothing. */
bool request_set_text(json_t *object, const char *key, const char *text, Error **err);
/* Adds a list of KEY=VALUE to the object at `key`. */
bool request_set_pairs(json_t *object, const char *key, const TextList *pairs, Error **err);

json_t *request_for_sandbox(const Settings *settings, Error **err);
json_t *request_for_command(const Settings *settings, char *const *words, size_t count,
                            Error **err);
