/* Snapshots, under their sandbox or across the organization. */
#include <string.h>

#include "api/space/handlers.h"
#include "api/space/views.h"
#include "sandbox/snapshots.h"

/* No id on the routes that name no sandbox. */
static bool read_scope(const ApiCall *call, Id *sandbox_id, Error **err)
{
    *sandbox_id = (Id){ 0 };
    return !strstr(call->route->pattern, "{sandbox_id}") ||
           space_visible_sandbox(call, sandbox_id, err);
}

static bool list_snapshot(const void *item, void *collector)
{
    const SnapshotRecord *record = item;
    return collector_add(collector, record->id, snapshot_view(record));
}

bool space_list_snapshots(ApiCall *call, Error **err)
{
    AUTO_COLLECTOR Collector collector = { 0 };
    Id sandbox_id;

    return read_scope(call, &sandbox_id, err) &&
           collector_open(&collector, call, "snapshots", err) &&
           snapshots_list(call->context, AUDIENCE_OF(call->caller), sandbox_id,
                          collector_cursor(&collector), collector.page.limit + 1, list_snapshot,
                          &collector, err) &&
           collector_reply(&collector, call);
}

static bool find_snapshot(const ApiCall *call, SnapshotRecord *out, Error **err)
{
    Id sandbox_id;
    Id id;

    return api_param_id(call, "snapshot_id", SNAPSHOT_ID_PREFIX, &id, err) &&
           read_scope(call, &sandbox_id, err) &&
           snapshots_get(call->context, AUDIENCE_OF(call->caller), sandbox_id, id, out, err);
}

bool space_get_snapshot(ApiCall *call, Error **err)
{
    AUTO_SNAPSHOT_RECORD SnapshotRecord record = { 0 };
    return find_snapshot(call, &record, err) && api_reply(call, 200, snapshot_view(&record));
}

bool space_delete_snapshot(ApiCall *call, Error **err)
{
    AUTO_SNAPSHOT_RECORD SnapshotRecord record = { 0 };
    return find_snapshot(call, &record, err) && snapshots_delete(call->context, record.id, err) &&
           api_reply_empty(call);
}
