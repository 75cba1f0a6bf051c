#include "sandbox/snapshots.h"

#include "base/log.h"
#include "sandbox/core.h"
#include "sandbox/custody/inside.h"
#include "sandbox/quota/inside.h"
#include "sandbox/vault/vault.h"

#define VISIBLE                                                                                    \
    "FROM snapshots WHERE org_id = ?1 AND owner_id = ?2 AND (?3 IS NULL OR sandbox_id = ?3) "
#define DB_AUDIENCE(audience) DB_ID((audience).org_id), DB_TEXT((audience).owner_id.text)

bool snapshots_get(Service *service, Audience audience, Id sandbox_id, Id id, SnapshotRecord *out,
                   Error **err)
{
    json_t *row = db_row(service->db, err, "SELECT doc " VISIBLE "AND id = ?4",
                         DB_AUDIENCE(audience), DB_ID(sandbox_id), DB_ID(id));
    return record_from_row(snapshot_record_members, row, "snapshot", out, err);
}

bool snapshots_list(Service *service, Audience audience, Id sandbox_id, Id before, size_t limit,
                    RecordVisitor *visit, void *context, Error **err)
{
    /* The || keeps a planner from going through all of the organization's. */
    const char *select = id_is_set(sandbox_id)
                             ? "SELECT id FROM snapshots WHERE sandbox_id = ?3 AND org_id || '' = "
                               "?1 AND owner_id = ?2 AND id < ?4 ORDER BY id DESC LIMIT ?5"
                             : "SELECT id " VISIBLE "AND id < ?4 ORDER BY id DESC LIMIT ?5";
    json_t *rows = db_query(service->db, err, select, DB_AUDIENCE(audience), DB_ID(sandbox_id),
                            DB_BEFORE(before), DB_INT((int64_t)limit));
    return records_visit_ids(service->db, "SELECT doc FROM snapshots WHERE id = ?",
                             snapshot_record_members, sizeof(SnapshotRecord), rows, visit, context,
                             err);
}

static bool delete_record(Service *service, Id id, Error **err)
{
    AUTO_SNAPSHOT_RECORD SnapshotRecord record = { 0 };
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);
    AUTO_JSON json_t *rows =
        transaction ? db_query(service->db, err, "DELETE FROM snapshots WHERE id = ? RETURNING doc",
                               DB_ID(id))
                    : NULL;
    const json_t *doc = json_object_get(json_array_get(rows, 0), "doc");

    return rows &&
           (!doc || (members_from_json(snapshot_record_members, doc, &record, err) &&
                     refund_snapshot(service, &record, err))) &&
           db_notify(service->db, SNAPSHOTS_CHANNEL, id.text, err) && db_commit(&transaction, err);
}

bool snapshots_delete(Service *service, Id id, Error **err)
{
    pthread_mutex_lock(&service->pin_lock);
    bool dropped = delete_record(service, id, err);
    bool is_pinned = json_object_get(service->snapshot_pins, id.text) != NULL;
    pthread_mutex_unlock(&service->pin_lock);

    if (dropped)
        vault_drop(service, id);
    return dropped && (is_pinned || snapshot_remove(service->runtime, id, err));
}

void snapshots_drop_copy(Service *service, Id id)
{
    pthread_mutex_lock(&service->pin_lock);
    bool is_pinned = json_object_get(service->snapshot_pins, id.text) != NULL;
    pthread_mutex_unlock(&service->pin_lock);

    if (!is_pinned)
        snapshot_remove(service->runtime, id, NULL);
}

bool snapshots_find(Service *service, Audience audience, Id sandbox_id, const char *name,
                    SnapshotRecord *out, Error **err)
{
    Id id = id_of(text_after(name, SNAPSHOT_ID_PREFIX));
    if (id_is_set(id))
        return snapshots_get(service, audience, sandbox_id, id, out, err);

    json_t *row =
        db_row(service->db, err, "SELECT doc " VISIBLE "AND label = ?4 ORDER BY id DESC LIMIT 1",
               DB_AUDIENCE(audience), DB_ID(sandbox_id), DB_TEXT(name));
    return record_from_row(snapshot_record_members, row, "snapshot", out, err);
}

/* With the pin lock. Gives the new count. */
static int64_t count_pins(Service *service, Id id, int change)
{
    int64_t pins = json_get_int(service->snapshot_pins, id.text) + change;
    if (pins)
        json_object_set_new(service->snapshot_pins, id.text, json_integer(pins));
    else
        json_object_del(service->snapshot_pins, id.text);
    return pins;
}

static bool pin(Service *service, Audience audience, Id sandbox_id, const char *name,
                PinnedSnapshot *out, Error **err)
{
    LOCK_SCOPE(&service->pin_lock);

    if (!snapshots_find(service, audience, sandbox_id, name, &out->record, err))
        return error_wrap(err, "%s", name);
    count_pins(service, out->record.id, 1);
    out->service = service;
    return true;
}

bool snapshots_pin(Service *service, Audience audience, Id sandbox_id, const char *name,
                   PinnedSnapshot *out, Error **err)
{
    return pin(service, audience, sandbox_id, name, out, err) &&
           belongings_fetch_snapshot(service, &out->record, err) &&
           snapshot_open(service->runtime, out->record.id, &out->snapshot, err);
}

static bool was_last_pin_of_deleted(Service *service, Id id)
{
    LOCK_SCOPE(&service->pin_lock);
    if (count_pins(service, id, -1))
        return false;
    AUTO_JSON json_t *rows =
        db_query(service->db, NULL, "SELECT id FROM snapshots WHERE id = ?", DB_ID(id));
    return rows && json_array_size(rows) == 0;
}

void snapshots_unpin(PinnedSnapshot *pinned)
{
    if (pinned->service && was_last_pin_of_deleted(pinned->service, pinned->record.id))
        snapshot_remove(pinned->service->runtime, pinned->record.id, NULL);
    snapshot_free(&pinned->snapshot);
    snapshot_record_free(&pinned->record);
}

bool snapshots_check_room(Service *service, Id sandbox_id, Error **err)
{
    AUTO_JSON json_t *row =
        db_row(service->db, err, "SELECT COUNT(*) AS count FROM snapshots WHERE sandbox_id = ?",
               DB_ID(sandbox_id));
    return row &&
           (json_get_int(row, "count") < SNAPSHOTS_PER_SANDBOX_MAX ||
            error_set(err, ERR_PRECONDITION, "a sandbox can have %d snapshots; delete some first",
                      SNAPSHOTS_PER_SANDBOX_MAX));
}

/* Takes the rows. */
static bool drop_rows(Service *service, json_t *rows, size_t kept, Error **err)
{
    AUTO_JSON json_t *owned = rows;

    for (size_t i = kept; i < json_array_size(owned); i++) {
        if (!snapshots_delete(service, json_get_id(json_array_get(owned, i), "id"), err))
            return false;
    }
    return owned != NULL;
}

bool snapshots_drop_unlabelled(Service *service, Id sandbox_id, Error **err)
{
    json_t *rows = db_query(service->db, err,
                            "SELECT id FROM snapshots WHERE sandbox_id = ? AND label IS NULL",
                            DB_ID(sandbox_id));
    return drop_rows(service, rows, 0, err);
}

void snapshots_drop_old_periodic(Service *service, Id sandbox_id)
{
    AUTO_ERROR Error *failure = NULL;
    json_t *rows =
        db_query(service->db, &failure,
                 "SELECT id FROM snapshots WHERE sandbox_id = ? AND periodic = 1 ORDER BY id DESC",
                 DB_ID(sandbox_id));

    if (!drop_rows(service, rows, PERIODIC_SNAPSHOTS_KEPT, &failure))
        log_warning("sandbox %s: drop old snapshots: %s", sandbox_id.text, failure->text);
}
