/* The acceptance record: what ran where, under which rules, and what is left of it. It holds no
 * environment variable and no token. */
#include <string.h>

#include "api/space/handlers.h"
#include "api/space/views.h"
#include "base/revision.h"
#include "sandbox/commands.h"
#include "sandbox/egress/egress.h"
#include "sandbox/snapshots.h"

enum { RECORD_FORMAT = 1, ITEMS_MAX = 10000 };

/* Pages give the newest first, and a record reads from the start. */
static json_t *take_reversed(Collector *collector)
{
    json_t *reversed = json_array();
    for (size_t i = json_array_size(collector->data); i > 0; i--)
        json_array_append(reversed, json_array_get(collector->data, i - 1));
    return reversed;
}

/* As a tree, an item would take several times the memory. */
static bool add_as_text(Collector *collector, Id id, json_t *view)
{
    AUTO_FREE char *text = json_compact(view);

    return collector_add(collector, id, view) &&
           json_array_set_new(collector->data, json_array_size(collector->data) - 1,
                              json_string_nocheck(text)) == 0;
}

static void write_member(Buffer *out, const char *name, Collector *texts)
{
    AUTO_JSON json_t *items = take_reversed(texts);

    buffer_printf(out, ",\"%s\":[", name);
    for (size_t i = 0; i < json_array_size(items); i++)
        buffer_printf(out, "%s%s", i ? "," : "", json_string_value(json_array_get(items, i)));
    buffer_add_text(out, "]");
}

static bool add_command(const void *item, void *collector)
{
    const CommandRecord *record = item;
    json_t *view = command_view(record, NULL);
    bool has_deadline = record->timeout && record->started_at;

    json_object_del(view, "attach");
    json_object_del(view, "expires_at");
    json_object_set_new(
        view, "deadline",
        json_timestamp(has_deadline ? time_add(record->started_at, record->timeout) : 0));
    return add_as_text(collector, record->id, view);
}

static bool add_operation(const void *item, void *collector)
{
    const OperationRecord *record = item;
    return add_as_text(collector, record->id, operation_view(record));
}

static bool add_snapshot(const void *item, void *collector)
{
    const SnapshotRecord *record = item;
    return collector_add(collector, record->id, snapshot_view(record));
}

static json_t *retained_view(const SandboxRecord *record, json_t *snapshots, int64_t retention)
{
    bool exists = record->state != SANDBOX_DELETED;

    return json_pack("{sb sb sb so so}", "disk",
                     id_is_set(record->disk) || id_is_set(record->suspension), "memory",
                     id_is_set(record->machine) || id_is_set(record->suspension), "output", exists,
                     "snapshots", snapshots, "record_until",
                     json_timestamp(exists ? 0 : time_add(record->deleted_at, retention)));
}

/* A sandbox becomes deleted only once everything of it has been removed. */
static json_t *cleanup_view(const SandboxRecord *record)
{
    const char *status = record->state == SANDBOX_DELETED    ? "complete"
                         : record->state == SANDBOX_DELETING ? "incomplete"
                                                             : "not_requested";
    return json_pack("{ss so}", "status", status, "completed_at",
                     json_timestamp(record->deleted_at));
}

static json_t *describe(const SandboxView *view)
{
    static const char *const kept[] = {
        "name",       "state",           "failure_reason", "metadata",  "parent_id",
        "template",   "template_digest", "isolation",      "resources", "effective_resources",
        "created_at", "idle_timeout",    "idle_action",    "node",      "durable_at",
    };
    const SandboxRecord *record = &view->record;
    AUTO_JSON json_t *sandbox = sandbox_view(view);
    json_t *out =
        json_pack("{si ss ss so}", "format", RECORD_FORMAT, "version", BERTH_VERSION, "revision",
                  source_revision, "sandbox_id", json_id(SANDBOX_PREFIX, record->id));

    for (size_t i = 0; i < COUNT_OF(kept); i++)
        json_object_set(out, kept[i], json_object_get(sandbox, kept[i]));
    json_object_set_new(out, "deleted_at", json_timestamp(record->deleted_at));
    return out;
}

bool space_record(ApiCall *call, Error **err)
{
    Service *service = call->context;
    Id org_id = call->caller.org_id;
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    AUTO_COLLECTOR Collector commands = { .page.limit = ITEMS_MAX, .data = json_array() };
    AUTO_COLLECTOR Collector operations = { .page.limit = ITEMS_MAX, .data = json_array() };
    AUTO_COLLECTOR Collector snapshots = { .page.limit = ITEMS_MAX, .data = json_array() };
    Id newest = { 0 };
    Id id;

    if (!space_sandbox_id(call, &id, err) || !sandboxes_recall(service, org_id, id, &view, err) ||
        !commands_list(service, org_id, id, newest, ITEMS_MAX + 1, add_command, &commands, err) ||
        !operations_list(service, org_id, id, ITEMS_MAX + 1, add_operation, &operations, err) ||
        !snapshots_list(service, AUDIENCE_OF(view.record), id, newest, ITEMS_MAX, add_snapshot,
                        &snapshots, err))
        return false;

    AUTO_JSON json_t *events = egress_events(service, id, 0, NETWORK_EVENTS_MAX, err);
    if (!events)
        return false;

    AUTO_JSON json_t *out = describe(&view);
    json_object_set_new(out, "network_policy", egress_describe(service, &view.record));
    json_object_set_new(out, "network_events", network_events_view(events));
    json_object_set_new(out, "truncated", json_boolean(commands.has_more || operations.has_more));
    json_object_set_new(out, "retained",
                        retained_view(&view.record, take_reversed(&snapshots),
                                      service_settings(service)->record_retention));
    json_object_set_new(out, "cleanup", cleanup_view(&view.record));

    AUTO_FREE char *members = json_compact(out);
    AUTO_BUFFER Buffer body = { 0 };
    buffer_add(&body, members, strlen(members) - strlen("}"));
    write_member(&body, "commands", &commands);
    write_member(&body, "operations", &operations);
    buffer_add_text(&body, "}");
    http_reply(call->http, 200, "application/json", buffer_bytes(&body));
    return true;
}
