/* The files of a sandbox at rest, between this node and the object store. */
#include "base/file.h"
#include "runtime/disk.h"
#include "sandbox/custody/inside.h"
#include "sandbox/quota/inside.h"
#include "sandbox/relay.h"
#include "sandbox/steps.h"
#include "sandbox/vault/vault.h"

#define UPLOAD_TIME (10 * MINUTE)

bool belongings_store(Service *service, const SandboxRecord *record, Error **err)
{
    if (!id_is_set(resting_files(record)))
        return true;
    /* The journals first, so that whoever finds the rest finds them too. */
    return vault_store_journals(service, record->id, err) &&
           (id_is_set(record->suspension)
                ? vault_store_snapshot(service, record->suspension, err)
                : vault_store_disk(service, record->disk, record->template_digest, err));
}

void belongings_remove(Service *service, const SandboxRecord *record)
{
    snapshot_remove(service->runtime, record->suspension, NULL);
    disk_remove(service->runtime, record->disk, NULL);
    tree_remove(service->journals_dir, record->id.text, NULL);
}

static bool fetch_files(Service *service, const SandboxRecord *record, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    if (id_is_set(record->suspension) ? vault_fetch_snapshot(service, record->suspension, &failure)
                                      : vault_fetch_disk(service, record->disk, &failure))
        return true;
    if (failure->kind != ERR_NOT_FOUND)
        return error_move(err, &failure);
    if (!id_is_set(record->stranded_on))
        return error_set(err, ERR_PRECONDITION, "its files are damaged or missing: %s",
                         failure->text);
    error_fill(err, ERR_PRECONDITION,
               "its files are only on a node that was lost; roll it back to a snapshot, or wait "
               "until that node is back and has uploaded them");
    return error_detail(err, "reason", "node_lost");
}

/* A stranded sandbox has run nothing here, so an earlier copy holds nothing that is newer. */
static bool fetch_latest_journals(Sandbox *sandbox, Id stranded_on, Error **err)
{
    Service *service = sandbox->service;
    AUTO_ERROR Error *failure = NULL;

    if (!id_equal(stranded_on, service->node_id))
        tree_remove(service->journals_dir, sandbox->id.text, NULL);
    if (!vault_fetch_journals(service, sandbox->id, &failure) && failure->kind != ERR_NOT_FOUND)
        return error_move(err, &failure);
    LOCK_SCOPE(&sandbox->lock);
    charge_kept_output(sandbox);
    return commands_reopen_journals(sandbox, err);
}

/* Its node has come back and uploaded its files. */
static bool end_stranding(Sandbox *sandbox, Id stranded_on, Error **err)
{
    if (!fetch_latest_journals(sandbox, stranded_on, err))
        return false;
    LOCK_SCOPE(&sandbox->lock);
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft(sandbox);

    draft.stranded_on = (Id){ 0 };
    return sandbox_save(sandbox, &draft, DB_DURABLE, err);
}

bool belongings_fetch(Sandbox *sandbox, const OperationRecord *operation, Error **err)
{
    static const unsigned readers = 1U << ACTION_RESTORE | 1U << ACTION_WAKE | 1U << ACTION_START |
                                    1U << ACTION_STOP | 1U << ACTION_CHECKPOINT | 1U << ACTION_FORK;
    Service *service = sandbox->service;

    if (!service->membership || sandbox->machine)
        return true;
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    if (operation->action == ACTION_ROLLBACK && id_is_set(record.stranded_on))
        return fetch_latest_journals(sandbox, record.stranded_on, err);
    return !(readers & 1U << operation->action) || !id_is_set(resting_files(&record)) ||
           (fetch_files(service, &record, err) &&
            (!id_is_set(record.stranded_on) || end_stranding(sandbox, record.stranded_on, err)));
}

bool belongings_fetch_snapshot(Service *service, const SnapshotRecord *record, Error **err)
{
    const Membership *membership = service->membership;
    int64_t deadline = deadline_in(UPLOAD_TIME);
    Standing standing;

    for (;; clock_sleep(100 * MILLISECOND)) {
        AUTO_ERROR Error *failure = NULL;
        if (vault_fetch_snapshot(service, record->id, &failure))
            return true;
        if (failure->kind != ERR_NOT_FOUND)
            return error_move(err, &failure);
        AUTO_JSON json_t *rows = db_query(
            service->db, err, "SELECT unsent_by FROM snapshots WHERE id = ?", DB_ID(record->id));
        Id holder = json_get_id(json_array_get(rows, 0), "unsent_by");
        if (!rows)
            return false;
        if (!json_array_size(rows) || id_equal(holder, service->node_id))
            return error_move(err, &failure);
        if (!id_is_set(holder))
            return vault_fetch_snapshot(service, record->id, err);
        if (!membership->standing(membership->context, holder, &standing, err))
            return false;
        if (standing == STANDING_LOST) {
            error_fill(err, ERR_PRECONDITION,
                       "the snapshot's node was lost before it became durable");
            return error_detail(err, "reason", "node_lost");
        }
        if (clock_monotonic() > deadline || service->stopping)
            return error_set(err, ERR_UNAVAILABLE,
                             "the snapshot has yet to reach the object store");
    }
}
