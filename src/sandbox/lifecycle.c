/* The steps that move a sandbox between running, paused, suspended, stopped and deleted. */
#include <fcntl.h>

#include "base/file.h"
#include "runtime/disk.h"
#include "sandbox/custody/inside.h"
#include "sandbox/egress/inside.h"
#include "sandbox/relay.h"
#include "sandbox/snapshots.h"
#include "sandbox/steps.h"
#include "sandbox/vault/vault.h"

static bool commit_state(Sandbox *sandbox, const OperationRecord *operation, SandboxState state,
                         Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    if (state == SANDBOX_RUNNING)
        sandbox_touch(sandbox, ACTIVITY_COMMAND);

    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft_for(sandbox, operation);
    draft.state = state;
    return sandbox_save(sandbox, &draft, DB_DURABLE, err);
}

bool step_pause(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    return guest_stand_still(sandbox, 0, err) &&
           commit_state(sandbox, operation, SANDBOX_PAUSED, err);
}

bool step_resume(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    if (!machine_thaw(sandbox->machine, err))
        return false;
    egress_prepare(sandbox, sandbox->machine);
    if (!commit_state(sandbox, operation, SANDBOX_RUNNING, err))
        return false;
    guest_admit(sandbox);
    return true;
}

/* The agent has let go of all that the journals hold. With the link closed nothing changes them or
 * their list, so the lock, which the monitor would wait for, is not held over the syncs. */
static bool sync_journals(const Sandbox *sandbox, Error **err)
{
    for (const Command *command = sandbox->commands; command; command = command->next) {
        if (!journal_sync(&command->journal, err))
            return false;
    }
    return true;
}

bool step_suspend(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    Runtime *runtime = sandbox->service->runtime;
    AUTO_SNAPSHOT Snapshot snapshot = { 0 };
    Settlement change = { .state = SANDBOX_SUSPENDED, .suspension = id_new() };

    /* Flushed, its disk is whole even on a host that can no longer run its memory. */
    if (guest_stand_still(sandbox, STILL_FLUSHED | STILL_MAY_SKIP | STILL_UNLINKED, err) &&
        snapshot_capture(sandbox->machine, change.suspension, true, &snapshot, err) &&
        sync_journals(sandbox, err) && snapshot_seal(runtime, &snapshot, err) &&
        sandbox_settle(sandbox, operation, &change, err))
        return true;
    snapshot_remove(runtime, change.suspension, NULL);
    return false;
}

bool step_restore(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    AUTO_SNAPSHOT Snapshot snapshot = { 0 };

    if (!snapshot_open(sandbox->service->runtime, record.suspension, &snapshot, err))
        return false;
    AUTO_LINGERING FdList *files = snapshot_linger(sandbox->service->runtime, snapshot.id);
    AUTO_MACHINE Machine *machine =
        bring_up_saved(sandbox, &snapshot, SNAPSHOT_UNVERIFIED,
                       record.rolled_back ? RENEW_ENTROPY : RENEW_NOTHING, err);
    Settlement change = { .state = SANDBOX_RUNNING, .machine = &machine };
    return machine && sandbox_settle(sandbox, operation, &change, err);
}

bool step_stop(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    Runtime *runtime = sandbox->service->runtime;
    Settlement change = { .state = SANDBOX_STOPPED,
                          .disk = record.disk,
                          .processes_gone =
                              operation->origin == ORIGIN_DRAIN
                                  ? "its node was drained, and a container's processes cannot move"
                                  : "the sandbox was stopped" };

    if (sandbox->machine)
        return guest_stand_still(sandbox, STILL_FLUSHED, err) &&
               sandbox_settle(sandbox, operation, &change, err);

    change.disk = id_new();
    if (disk_copy(runtime, record.suspension, change.disk, err) &&
        sandbox_settle(sandbox, operation, &change, err))
        return true;
    disk_remove(runtime, change.disk, NULL);
    return false;
}

static bool end_abruptly(Sandbox *sandbox, const OperationRecord *operation, Settlement change,
                         Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);

    change.disk = record.disk;
    if (!sandbox_settle(sandbox, operation, &change, err))
        return false;
    AUTO_CLOSE int disk = disk_open(sandbox->service->runtime, record.disk, O_RDONLY, NULL);
    if (disk >= 0)
        disk_sync(sandbox->service->runtime, disk, NULL);
    return true;
}

bool step_kill(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    Settlement change = { .state = SANDBOX_STOPPED, .processes_gone = "the sandbox was killed" };
    return end_abruptly(sandbox, operation, change, err);
}

bool sandbox_lose_machine(Sandbox *sandbox, SandboxState state, const char *reason, Error **err)
{
    Settlement change = { .state = state, .failure_reason = reason, .processes_gone = reason };
    return end_abruptly(sandbox, NULL, change, err);
}

bool step_start(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    AUTO_MACHINE Machine *machine = bring_up_fresh(sandbox, record.disk, err);
    Settlement change = { .state = SANDBOX_RUNNING, .machine = &machine };
    return machine && sandbox_settle(sandbox, operation, &change, err);
}

static bool commit_deletion(Sandbox *sandbox, const OperationRecord *operation, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft_for(sandbox, operation);

    draft.state = SANDBOX_DELETED;
    draft.deleted_at = draft.updated_at;
    draft.machine = draft.disk = draft.suspension = draft.stranded_on = (Id){ 0 };
    draft.durable_at = 0;
    json_decref(TAKE(draft.env));
    return sandbox_save(sandbox, &draft, DB_DURABLE, err);
}

/* With the record still naming what it had, so that a failed removal can be tried again. */
static bool commit_deleting(Sandbox *sandbox, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft_for(sandbox, NULL);

    draft.state = SANDBOX_DELETING;
    draft.generation++;
    if (!sandbox_save(sandbox, &draft, DB_LAZY, err))
        return false;
    commands_reconcile(sandbox, "the sandbox was deleted");
    return true;
}

bool step_delete(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    Service *service = sandbox->service;

    guest_close_link(sandbox);
    if (!commit_deleting(sandbox, err))
        return false;
    machine_release(TAKE(sandbox->machine));
    egress_attach(sandbox);
    egress_hand_in_events(service);
    vault_drop(service, sandbox->id);
    if (is_at_rest(&record) && id_is_set(resting_files(&record)))
        vault_drop(service, resting_files(&record));
    return machine_end(service->runtime, record.machine, err) &&
           disk_remove(service->runtime, record.disk, err) &&
           snapshot_remove(service->runtime, record.suspension, err) &&
           snapshots_drop_unlabelled(service, sandbox->id, err) &&
           tree_remove(service->journals_dir, sandbox->id.text, err) &&
           commit_deletion(sandbox, operation, err);
}
