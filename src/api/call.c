#include "api/call.h"

#include <ctype.h>
#include <string.h>

#include "api/gate.h"
#include "api/headers.h"
#include "api/internal.h"
#include "http/upgrade.h"

const char *api_param_if_any(const ApiCall *call, const char *name)
{
    for (size_t i = 0; i < call->params.count; i++) {
        if (text_equal(call->params.items[i].name, name))
            return call->params.items[i].value;
    }
    return NULL;
}

const char *api_param(const ApiCall *call, const char *name)
{
    const char *value = api_param_if_any(call, name);

    if (!value)
        abort();
    return value;
}

bool api_param_id(const ApiCall *call, const char *name, const char *prefix, Id *out, Error **err)
{
    const char *uuid = text_after(api_param(call, name), prefix);

    return (uuid && id_parse(uuid, out)) ||
           error_set(err, ERR_INVALID, "%s must be %s%sa hyphenated UUID", name, prefix,
                     *prefix ? " and " : "");
}

const char *api_query(const ApiCall *call, const char *key)
{
    return http_query_get(http_query(call->http), key);
}

const char *api_bearer(const ApiCall *call)
{
    static const char scheme[] = "Bearer ";
    const char *value = http_header(call->http, "Authorization");

    if (!value || strncasecmp(value, scheme, strlen(scheme)) != 0)
        return NULL;
    value += strlen(scheme);
    return value + strspn(value, " ");
}

static char *offered_protocol(const ApiCall *call, bool is_token)
{
    const char *value;
    Bytes item;

    for (size_t i = 0; (value = http_header_at(call->http, "Sec-WebSocket-Protocol", i)); i++) {
        for (Bytes list = bytes_of_text(value); http_list_next(&list, &item);) {
            AUTO_FREE char *name = xstrndup((const char *)item.data, item.len);
            if (*name && (text_after(name, AUTH_ATTACH_PREFIX) != NULL) == is_token)
                return TAKE(name);
        }
    }
    return NULL;
}

char *api_offered_token(const ApiCall *call)
{
    return offered_protocol(call, true);
}

char *api_attach_token(const ApiCall *call)
{
    return xstrdup(api_bearer(call)) ?: offered_protocol(call, true);
}

char *api_socket_protocol(const ApiCall *call)
{
    return offered_protocol(call, false) ?: offered_protocol(call, true);
}

static bool api_idempotency_key(const ApiCall *call, const char **out, Error **err)
{
    const char *key = http_header(call->http, "Idempotency-Key");
    size_t len = 0;

    if (!key)
        return error_set(err, ERR_INVALID, "this route needs an Idempotency-Key header");
    while (isprint((unsigned char)key[len]) || key[len] == '\t')
        len++;
    if (len == 0 || len > API_IDEMPOTENCY_KEY_MAX || key[len])
        return error_set(err, ERR_INVALID,
                         "Idempotency-Key must be 1 to %d bytes of printable ASCII",
                         API_IDEMPOTENCY_KEY_MAX);
    *out = key;
    return true;
}

static void drop_null_members(json_t *value)
{
    const char *key;
    json_t *member;
    void *next;

    for (size_t i = 0; i < json_array_size(value); i++)
        drop_null_members(json_array_get(value, i));
    json_object_foreach_safe (value, next, key, member) {
        if (json_is_null(member))
            json_object_del(value, key);
        else
            drop_null_members(member);
    }
}

/* An id is the same in either case. */
static json_t *canonical_param(const char *value)
{
    const char *underscore = strrchr(value, '_');
    Id id;

    return id_parse(underscore ? underscore + 1 : value, &id) ? json_id("", id) : json_text(value);
}

bool api_idempotency(const ApiCall *call, const json_t *request, Idempotency *out, Error **err)
{
    const char *key;

    if (!api_idempotency_key(call, &key, err))
        return false;
    AUTO_JSON json_t *whole = json_pack("[o?]", json_deep_copy(request));
    drop_null_members(whole);
    for (size_t i = 0; i < call->params.count; i++)
        json_array_append_new(whole, canonical_param(call->params.items[i].value));
    /* An owner's id is its organization's alone. */
    Id scope = id_is_set(call->caller.owner_id) ? call->caller.owner_id : call->caller.org_id;
    *out = idempotency_of(scope, call->route->method, call->route->pattern, key, whole);
    return true;
}

int64_t api_prefer_wait(const ApiCall *call)
{
    const char *value;
    uint64_t seconds;

    for (size_t i = 0; (value = http_header_at(call->http, "Prefer", i)); i++) {
        if (prefer_wait_seconds(value, API_WAIT_MAX / SECOND, &seconds))
            return (int64_t)seconds * SECOND;
    }
    return 0;
}

bool api_accepts_events(const ApiCall *call)
{
    const char *value;

    for (size_t i = 0; (value = http_header_at(call->http, "Accept", i)); i++) {
        if (accept_names(value, "text/event-stream"))
            return true;
    }
    return false;
}

bool api_reply(ApiCall *call, int status, json_t *body)
{
    if (!body)
        return false;
    AUTO_FREE char *text = json_compact(body);
    call_conclude(call, status, body);
    json_decref(body);
    http_reply(call->http, status, "application/json", bytes_of_text(text));
    return true;
}

bool api_reply_empty(ApiCall *call)
{
    call_conclude(call, 204, NULL);
    http_reply(call->http, 204, NULL, (Bytes){ 0 });
    return true;
}
