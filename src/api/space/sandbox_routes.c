/* Sandboxes and their operations. */
#include <string.h>

#include "api/space/handlers.h"
#include "api/space/network_request.h"
#include "api/space/requests.h"
#include "api/space/views.h"

/* In slices, so that a client that has gone, or a server that stops, ends the wait. */
static bool await_operation(ApiCall *call, Id id, OperationRecord *out, Error **err)
{
    int64_t wait = api_prefer_wait(call);
    int64_t deadline = deadline_in(wait);

    do {
        int64_t slice = wait ? MIN_OF(deadline, deadline_in(SINK_WAIT)) : 0;
        if (!operations_get(call->context, call->caller.org_id, id, slice, out, err))
            return false;
    } while (!operation_has_ended(out) && clock_monotonic() < deadline &&
             !http_client_gone(call->http) && !http_is_stopping(call->http));
    return true;
}

static bool reply_accepted(ApiCall *call, Accepted accepted)
{
    AUTO_OPERATION_RECORD OperationRecord operation = { 0 };
    json_t *body =
        json_pack("{so so}", "operation_id", json_id(OPERATION_PREFIX, accepted.operation_id),
                  "sandbox_id", json_id(SANDBOX_PREFIX, accepted.sandbox_id));

    /* The work is committed, so nothing that fails here may make the reply an error. */
    if (await_operation(call, accepted.operation_id, &operation, NULL) &&
        operation_has_ended(&operation))
        json_object_set_new(body, "operation", operation_view(&operation));
    return api_reply(call, 202, body);
}

bool space_get_operation(ApiCall *call, Error **err)
{
    AUTO_OPERATION_RECORD OperationRecord operation = { 0 };
    Id id;

    return api_param_id(call, "operation_id", OPERATION_PREFIX, &id, err) &&
           await_operation(call, id, &operation, err) &&
           api_reply(call, 200, operation_view(&operation));
}

bool space_profile_choice(const ApiCall *call, json_t **out, Error **err)
{
    const char *name = "X-Space-Egress-Profiles";
    const char *header = http_header(call->http, name);

    if (http_header_at(call->http, name, 1))
        return error_set(err, ERR_INVALID, "%s must be sent only once", name);
    return !header || (*out = read_profile_choice(header, err));
}

bool space_create(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord sandbox = { 0 };
    AUTO_OPERATION_RECORD OperationRecord how = { 0 };
    Idempotency idempotency;
    Accepted accepted;
    Fields body;

    if (!api_body(call, &body, err) ||
        !read_create(&body, service_settings(call->context), &sandbox, &how, err) ||
        !space_profile_choice(call, &how.profile_choice, err))
        return false;
    AUTO_JSON json_t *request = json_pack("[oo]", members_to_json(sandbox_members, &sandbox),
                                          members_to_json(operation_members, &how));
    sandbox.org_id = call->caller.org_id;
    sandbox.user_id = call->caller.user_id;
    sandbox.owner_id = call->caller.owner_id;
    return api_idempotency(call, request, &idempotency, err) &&
           operations_create(call->context, &sandbox, &how, &idempotency, &accepted, err) &&
           reply_accepted(call, accepted);
}

bool space_get(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    Id id;

    return space_sandbox_id(call, &id, err) &&
           sandboxes_get(call->context, call->caller.org_id, id, &view, err) &&
           api_reply(call, 200, sandbox_view(&view));
}

typedef struct {
    Collector *collector;
    const HttpQuery *query;
    unsigned states; /* a bit for each; 0 takes all */
} Listing;

static bool read_states(const HttpQuery *query, unsigned *states, Error **err)
{
    for (size_t i = 0; i < query->count; i++) {
        if (!text_equal(query->pairs[i].key, "state"))
            continue;
        AUTO_FREE char *list = xstrdup(query->pairs[i].value);
        for (char *rest = list, *name; (name = strsep(&rest, ","));) {
            int state = name_index(sandbox_state_names, name);
            if (state < 0) {
                error_fill(err, ERR_INVALID, "\"%.64s\" is not a sandbox state", name);
                return error_detail(err, "field", "state");
            }
            *states |= 1U << state;
        }
    }
    return true;
}

static bool metadata_matches(const json_t *metadata, const HttpQuery *query)
{
    for (size_t i = 0; i < query->count; i++) {
        const char *key = text_after(query->pairs[i].key, "metadata.");
        if (!key)
            continue;
        const json_t *value = json_object_get(metadata, key);
        AUTO_FREE char *spelled = value && !json_is_string(value) ? json_compact(value) : NULL;
        if (!text_equal(spelled ? spelled : json_string_value(value), query->pairs[i].value))
            return false;
    }
    return true;
}

static bool list_one(const void *item, void *context)
{
    const SandboxView *view = item;
    const Listing *listing = context;

    if ((listing->states && !(listing->states & 1U << view->record.state)) ||
        !metadata_matches(view->record.metadata, listing->query))
        return true;
    return collector_add(listing->collector, view->record.id, sandbox_view(view));
}

bool space_list(ApiCall *call, Error **err)
{
    AUTO_COLLECTOR Collector collector = { 0 };
    Listing listing = { &collector, http_query(call->http), 0 };

    if (!collector_open(&collector, call, "sandboxes", err) ||
        !read_states(listing.query, &listing.states, err))
        return false;

    SandboxSearch search = { &AUDIENCE_OF(call->caller), collector_cursor(&collector),
                             .states = listing.states };
    for (size_t i = 0; i < listing.query->count; i++) {
        const char *key = text_after(listing.query->pairs[i].key, "metadata.");
        if (key)
            search_add_label(&search, key, listing.query->pairs[i].value);
    }
    return sandboxes_list(call->context, search, list_one, &listing, err) &&
           collector_reply(&collector, call);
}

/* A fork's children get their ids here, after the request has been fingerprinted. */
static bool submit(ApiCall *call, OperationRecord *wanted, int64_t child_count, Error **err)
{
    AUTO_JSON json_t *request =
        json_pack("[oI]", members_to_json(operation_members, wanted), (json_int_t)child_count);
    Idempotency idempotency;
    Accepted accepted;

    if (!space_sandbox_id(call, &wanted->sandbox_id, err) ||
        !api_idempotency(call, request, &idempotency, err))
        return false;
    wanted->org_id = call->caller.org_id;
    wanted->user_id = call->caller.user_id;
    wanted->children = child_count ? json_array() : NULL;
    for (int64_t i = 0; i < child_count; i++)
        json_array_append_new(wanted->children, json_id("", id_new()));
    return operations_submit(call->context, wanted, &idempotency, &accepted, err) &&
           reply_accepted(call, accepted);
}

bool space_delete(ApiCall *call, Error **err)
{
    AUTO_OPERATION_RECORD OperationRecord wanted = { .action = ACTION_DELETE };
    return submit(call, &wanted, 0, err);
}

/* For the routes whose verb is an action's name, and which take no body. */
bool space_act(ApiCall *call, Error **err)
{
    const char *verb = strrchr(call->route->pattern, ':') + 1;
    AUTO_OPERATION_RECORD OperationRecord wanted = { .action = name_index(action_names, verb) };
    return submit(call, &wanted, 0, err);
}

bool space_update(ApiCall *call, Error **err)
{
    AUTO_OPERATION_RECORD OperationRecord wanted = { .action = ACTION_UPDATE };
    Fields body;

    return api_body(call, &body, err) &&
           read_update(&body, service_settings(call->context), &wanted, err) &&
           submit(call, &wanted, 0, err);
}

bool space_checkpoint(ApiCall *call, Error **err)
{
    AUTO_OPERATION_RECORD OperationRecord wanted = { .action = ACTION_CHECKPOINT };
    Fields body;

    return api_body_optional(call, &body, err) && read_checkpoint(&body, &wanted, err) &&
           submit(call, &wanted, 0, err);
}

bool space_rollback(ApiCall *call, Error **err)
{
    AUTO_OPERATION_RECORD OperationRecord wanted = { .action = ACTION_ROLLBACK };
    Fields body;

    return api_body(call, &body, err) && read_rollback(&body, &wanted, err) &&
           submit(call, &wanted, 0, err);
}

bool space_fork(ApiCall *call, Error **err)
{
    AUTO_OPERATION_RECORD OperationRecord wanted = { .action = ACTION_FORK };
    int64_t count = 0;
    Fields body;

    return api_body_optional(call, &body, err) && read_fork(&body, &wanted, &count, err) &&
           submit(call, &wanted, count, err);
}

bool space_set_timeout(ApiCall *call, Error **err)
{
    Idempotency idempotency;
    int64_t timeout = 0;
    Fields body;
    Id id;

    if (!space_sandbox_id(call, &id, err) || !api_body(call, &body, err) ||
        !read_whole_seconds(&body, "timeout", FIELD_REQUIRED, &timeout, err))
        return false;
    AUTO_JSON json_t *request = json_integer(timeout);
    if (!api_idempotency(call, request, &idempotency, err))
        return false;

    AUTO_JSON json_t *result =
        sandboxes_set_timeout(call->context, call->caller.org_id, id, timeout, &idempotency, err);
    return result &&
           api_reply(call, 200,
                     json_pack("{so so so}", "sandbox_id", json_id(SANDBOX_PREFIX, id),
                               "idle_timeout", duration_view(json_get_int(result, "timeout")),
                               "expires_at", json_timestamp(json_get_int(result, "expires_at"))));
}
