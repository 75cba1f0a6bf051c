/* What most management routes do. Unlike SPACE's, they answer once the work is done. */
#include <string.h>

#include "api/e2b/inside.h"
#include "api/page.h"

bool e2b_parse_id(const char *text, Id *out)
{
    return text &&
           (strlen(text) == sizeof(BareId) - 1 ? id_parse_bare(text, out) : id_parse(text, out));
}

bool e2b_sandbox(const ApiCall *call, SandboxView *out, Error **err)
{
    const char *text = api_param(call, "sandbox_id");
    Id id;

    sandbox_view_free(out);
    *out = (SandboxView){ 0 };
    return (e2b_parse_id(text, &id) &&
            sandboxes_get(call->context, call->caller.org_id, id, out, NULL) &&
            out->record.state < SANDBOX_DELETING) ||
           error_set(err, ERR_NOT_FOUND, "the sandbox %.64s was not found", text);
}

bool e2b_is_abandoned(void *call)
{
    HttpRequest *http = ((ApiCall *)call)->http;
    return http_client_gone(http) || http_is_stopping(http);
}

bool e2b_await(ApiCall *call, Accepted accepted, OperationRecord *done, Error **err)
{
    AUTO_OPERATION_RECORD OperationRecord own = { 0 };

    done = done ?: &own;
    while (operations_get(call->context, call->caller.org_id, accepted.operation_id,
                          deadline_in(E2B_GLANCE), done, err)) {
        if (done->state == OPERATION_CANCELED)
            return error_set(err, ERR_NOT_FOUND, "the sandbox was deleted meanwhile");
        if (operation_has_ended(done))
            return done->state == OPERATION_SUCCEEDED || error_from_json(done->error, err);
        /* Not as a 503, which clients repeat: the work is on record, and will be done. */
        if (http_is_stopping(call->http))
            return error_set(err, ERR_INTERNAL,
                             "the server is stopping, and will finish the %s later",
                             action_names[done->action]);
    }
    return false;
}

bool e2b_operate(ApiCall *call, Id sandbox_id, OperationRecord wanted, OperationRecord *done,
                 Error **err)
{
    Accepted accepted;

    wanted.org_id = call->caller.org_id;
    wanted.user_id = call->caller.user_id;
    wanted.sandbox_id = sandbox_id;
    return operations_submit(call->context, &wanted, &(Idempotency){ 0 }, &accepted, err) &&
           e2b_await(call, accepted, done, err);
}

bool e2b_read_timeout(const Fields *body, int64_t usual_seconds, int64_t *out, Error **err)
{
    int64_t seconds = usual_seconds;

    if (!field_int(body, "timeout", usual_seconds < 0 ? FIELD_REQUIRED : FIELD_OPTIONAL, 0,
                   TIMEOUT_SECONDS_MAX, &seconds, err))
        return false;
    *out = MAX_OF(seconds * SECOND, 1);
    return true;
}

bool e2b_query_number(const ApiCall *call, const char *key, int64_t max, int64_t *out, Error **err)
{
    const char *text = api_query(call, key);
    uint64_t number = (uint64_t)*out;

    if (text && !parse_decimal(text, (uint64_t)max, &number))
        return error_set(err, ERR_INVALID, "%s must be a whole number from 0 to %lld", key,
                         (long long)max);
    *out = (int64_t)number;
    return true;
}

bool e2b_read_limit(const ApiCall *call, size_t *out, Error **err)
{
    int64_t limit = 0;

    if (!e2b_query_number(call, "limit", INT32_MAX, &limit, err))
        return false;
    *out = limit ? (size_t)MIN_OF(limit, PAGE_MAX) : PAGE_DEFAULT;
    return true;
}

bool e2b_lacks(const char *what, Error **err)
{
    return error_set(err, ERR_INVALID, "Berth does not have %s", what);
}

bool e2b_refuse_member(const Fields *in, const char *key, const char *what, Error **err)
{
    const json_t *value = field_get(in, key);

    return !value || (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value)) || e2b_lacks(what, err) ||
           error_wrap(err, "%s", key);
}

bool e2b_reply_page(ApiCall *call, json_t *items, size_t limit, const char *key)
{
    if (json_array_size(items) > limit)
        http_add_header(call->http, "X-Next-Token",
                        json_get_text(json_array_get(items, limit - 1), key));
    while (json_array_size(items) > limit)
        json_array_remove(items, json_array_size(items) - 1);
    return api_reply(call, 200, items);
}
