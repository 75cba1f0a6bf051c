/* E2B's snapshots are the labelled ones, and the label is the id. Of several, the newest counts. */
#include <string.h>

#include "api/e2b/inside.h"
#include "sandbox/isolation.h"
#include "sandbox/snapshots.h"

enum { LABEL_MAX = 128 };

static json_t *snapshot_view(const char *label, Id id)
{
    AUTO_JSON json_t *name = json_sprintf("%s%s", label, strchr(label, ':') ? "" : ":default");
    Id made_up;

    return json_pack("{sO s[O*] so}", "snapshotID", name, "names",
                     e2b_parse_id(label, &made_up) ? NULL : name, "berthID", json_id("", id));
}

static bool check_name(const ApiCall *call, const char *label, Error **err)
{
    TemplateReference reference;

    if (!e2b_parse_template(label, &reference, err))
        return error_wrap(err, "name");
    AUTO_JSON json_t *template = e2b_find_template(call, label, NULL);
    return !template || error_set(err, ERR_CONFLICT, "a template is named %s already", label);
}

bool e2b_take_snapshot(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    AUTO_OPERATION_RECORD OperationRecord wanted = { .action = ACTION_CHECKPOINT };
    AUTO_OPERATION_RECORD OperationRecord done = { 0 };
    const char *name = NULL;
    Fields body;

    if (!e2b_sandbox(call, &view, err) || !api_body_optional(call, &body, err))
        return false;
    wanted.with_memory = isolation_saves_memory(&view.record) &&
                         view.record.state != SANDBOX_STOPPED &&
                         view.record.state != SANDBOX_FAILED;
    if (!field_text(&body, "name", FIELD_OPTIONAL, 0, LABEL_MAX, &name, err) ||
        !field_bool(&body, "memory", FIELD_OPTIONAL, &wanted.with_memory, err))
        return false;
    wanted.label = name && *name ? e2b_snapshot_label(name) : xstrdup(id_bare(id_new()).text);
    return check_name(call, wanted.label, err) &&
           e2b_operate(call, view.record.id, wanted, &done, err) &&
           api_reply(call, 201, snapshot_view(wanted.label, done.snapshot_id));
}

typedef struct {
    const ApiCall *call;
    const char *name;
    size_t limit;
    json_t *items;
    Id last;
} Listing;

static bool is_listed(const Listing *listing, const SnapshotRecord *record)
{
    const char *rest = record->label ? text_after(record->label, listing->name ?: "") : NULL;
    AUTO_SNAPSHOT_RECORD SnapshotRecord newest = { 0 };

    return rest && (!listing->name || !*rest || *rest == ':') &&
           snapshots_find(listing->call->context, AUDIENCE_OF(*record), (Id){ 0 }, record->label,
                          &newest, NULL) &&
           id_equal(newest.id, record->id);
}

static bool collect(const void *visited, void *context)
{
    const SnapshotRecord *record = visited;
    Listing *listing = context;

    listing->last = record->id;
    if (is_listed(listing, record))
        json_array_append_new(listing->items, snapshot_view(record->label, record->id));
    return json_array_size(listing->items) <= listing->limit;
}

bool e2b_list_snapshots(ApiCall *call, Error **err)
{
    const char *sandbox = api_query(call, "sandboxID");
    const char *token = api_query(call, "nextToken");
    AUTO_FREE char *name =
        api_query(call, "name") ? e2b_snapshot_label(api_query(call, "name")) : NULL;
    AUTO_JSON json_t *items = json_array();
    Listing listing = { call, name, .items = items };
    Id sandbox_id = { 0 };
    Id before;

    if (token && *token && !e2b_parse_id(token, &listing.last))
        return error_set(err, ERR_INVALID, "nextToken is not from this list");
    if (!e2b_read_limit(call, &listing.limit, err))
        return false;
    if (sandbox && !e2b_parse_id(sandbox, &sandbox_id))
        return api_reply(call, 200, TAKE(items));
    do {
        before = listing.last;
        if (!snapshots_list(call->context, AUDIENCE_OF(call->caller), sandbox_id, before,
                            listing.limit + 1, collect, &listing, err))
            return false;
    } while (json_array_size(items) <= listing.limit && !id_equal(before, listing.last));
    return e2b_reply_page(call, TAKE(items), listing.limit, "berthID");
}

bool e2b_delete_snapshots(const ApiCall *call, const char *id, Error **err)
{
    AUTO_FREE char *label = e2b_snapshot_label(id);

    for (bool has_deleted = false;; has_deleted = true) {
        AUTO_SNAPSHOT_RECORD SnapshotRecord record = { 0 };
        AUTO_ERROR Error *failure = NULL;
        if (!snapshots_find(call->context, AUDIENCE_OF(call->caller), (Id){ 0 }, label, &record,
                            &failure))
            return (has_deleted && failure->kind == ERR_NOT_FOUND) || error_move(err, &failure);
        if (!snapshots_delete(call->context, record.id, err))
            return false;
    }
}
