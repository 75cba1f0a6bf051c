/* What a handler reads from its request, and its reply. Results live as long as the call. */
#pragma once

#include "api/api.h"
#include "api/fields.h"
#include "store/idempotency.h"

enum {
    API_BODY_MAX = 2 * MIB,
    API_DEPTH_MAX = 64,
    API_VALUES_MAX = 65536,
    API_IDEMPOTENCY_KEY_MAX = 1024,
};
#define API_WAIT_MAX (5 * MINUTE)

/* The route's pattern must have that parameter. */
const char *api_param(const ApiCall *call, const char *name);
const char *api_param_if_any(const ApiCall *call, const char *name);
/* `prefix` is such as "sbx_", or "" for a bare UUID. A malformed one is ERR_INVALID. */
bool api_param_id(const ApiCall *call, const char *name, const char *prefix, Id *out, Error **err);
/* The first value, or NULL. */
const char *api_query(const ApiCall *call, const char *key);
/* What follows "Bearer" in Authorization, or NULL. */
const char *api_bearer(const ApiCall *call);
/* The bearer token, or else an attach token among the WebSocket protocols; or NULL. To be freed. */
char *api_attach_token(const ApiCall *call);
/* The protocol to answer with, which a browser insists on: the first that was offered, and the
 * token only if there is no other; or NULL. To be freed. */
char *api_socket_protocol(const ApiCall *call);

/* The body, which must be a JSON object. Its strings may hold NUL: read them with field_text. */
bool api_body(ApiCall *call, Fields *out, Error **err);
/* The same, for a route that takes more than API_BODY_MAX. */
bool api_body_up_to(ApiCall *call, size_t max, Fields *out, Error **err);
/* From text that the handler has read itself. It replaces the last one. */
bool api_body_from(ApiCall *call, Bytes text, Fields *out, Error **err);
/* No body, or an empty one, reads as {}. */
bool api_body_optional(ApiCall *call, Fields *out, Error **err);

/* The Idempotency-Key, scoped to the caller's organization, federated owner and route, for
 * `request` (which may be NULL) together with the path's parameters. Members that are null count as
 * omitted. An absent or invalid key is ERR_INVALID. */
bool api_idempotency(const ApiCall *call, const json_t *request, Idempotency *out, Error **err);

/* The duration in `Prefer: wait=SECONDS`, at most API_WAIT_MAX; 0 if there is none. */
int64_t api_prefer_wait(const ApiCall *call);
/* Whether Accept names text/event-stream itself, and not with q=0. */
bool api_accepts_events(const ApiCall *call);

/* Takes the reference to `body`. True, unless `body` is NULL: then nothing is sent, so that
 * `return api_reply(call, 200, thing_get(id, err))` passes a failure on. */
bool api_reply(ApiCall *call, int status, json_t *body);
/* 204. Always true. */
bool api_reply_empty(ApiCall *call);
