/* Every organization's sandboxes, for the operator, who gets neither their variables nor a way in.
 */
#include <string.h>

#include "api/admin/service_routes.h"
#include "api/audit.h"
#include "api/space/handlers.h"
#include "api/space/views.h"

#define SANDBOX "/sandboxes/{sandbox_id}"

static json_t *summary_view(const SandboxRecord *record)
{
    return json_pack(
        "{so so ss so so sb so so so so so}", "id", json_id(SANDBOX_PREFIX, record->id), "name",
        json_text(record->name), "state", sandbox_state_names[record->state], "org_id",
        json_id("", record->org_id), "user_id", json_id("", record->user_id), "is_federated",
        id_is_set(record->owner_id), "template", json_text(record->template), "effective_resources",
        effective_resources_view(record), "isolation", isolation_view(record), "node",
        json_text(record->node), "created_at", json_timestamp(record->created_at));
}

typedef struct {
    Collector *collector;
    Id org_id;
} Listing;

static bool list_one(const void *item, void *context)
{
    const SandboxRecord *record = &((const SandboxView *)item)->record;
    const Listing *listing = context;

    return (id_is_set(listing->org_id) && !id_equal(listing->org_id, record->org_id)) ||
           collector_add(listing->collector, record->id, summary_view(record));
}

static bool list_sandboxes(ApiCall *call, Error **err)
{
    AUTO_COLLECTOR Collector collector = { 0 };
    const char *org_id = api_query(call, "org_id");
    Listing listing = { .collector = &collector };

    if (org_id && !id_parse(org_id, &listing.org_id))
        return error_set(err, ERR_INVALID, "org_id must be a hyphenated UUID");
    if (!collector_open(&collector, call, "all sandboxes", err))
        return false;
    SandboxSearch search = { .past = collector_cursor(&collector), .org_id = listing.org_id };
    return sandboxes_list(call->context, search, list_one, &listing, err) &&
           collector_reply(&collector, call);
}

static bool find_sandbox(const ApiCall *call, SandboxView *out, Error **err)
{
    Id org_id = { 0 };
    Id id;

    if (!space_sandbox_id(call, &id, err))
        return false;
    sandboxes_find_owner(call->context, id, &org_id);
    return sandboxes_get(call->context, org_id, id, out, err);
}

static bool get_sandbox(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    return find_sandbox(call, &view, err) && api_reply(call, 200, summary_view(&view.record));
}

/* It replies once the operation has ended, which its organization sees like any other. */
static bool force(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    AUTO_OPERATION_RECORD OperationRecord done = { 0 };
    const char *verb = strrchr(call->route->pattern, '-') + 1;
    Accepted accepted;

    if (!find_sandbox(call, &view, err))
        return false;
    api_audit_org(call, view.record.org_id);
    OperationRecord wanted = { .org_id = view.record.org_id,
                               .sandbox_id = view.record.id,
                               .action = name_index(action_names, verb) };
    if (!operations_submit(call->context, &wanted, &(Idempotency){ 0 }, &accepted, err))
        return false;
    while (operations_get(call->context, wanted.org_id, accepted.operation_id,
                          deadline_in(SINK_WAIT), &done, err)) {
        if (operation_has_ended(&done))
            return done.error ? error_from_json(done.error, err) : api_reply_empty(call);
        if (http_client_gone(call->http) || http_is_stopping(call->http))
            return error_set(err, ERR_UNAVAILABLE, "the %s is on record, and not done yet", verb);
    }
    return false;
}

static const ApiRoute routes[] = {
    { "GET", "/sandboxes", API_ADMIN, API_PLAIN, list_sandboxes },
    { "GET", SANDBOX, API_ADMIN, API_PLAIN, get_sandbox },
    { "POST", SANDBOX ":force-suspend", API_ADMIN, API_PLAIN, force },
    { "POST", SANDBOX ":force-stop", API_ADMIN, API_PLAIN, force },
    { "POST", SANDBOX ":force-kill", API_ADMIN, API_PLAIN, force },
    { "POST", SANDBOX ":force-delete", API_ADMIN, API_PLAIN, force },
};

void admin_add_sandbox_routes(Api *api, Service *service)
{
    api_add_routes(api, "/admin/api/v1", routes, COUNT_OF(routes), service);
}
