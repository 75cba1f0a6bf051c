/* Saving a sandbox while it goes on, and going back to what was saved. */
#include "runtime/disk.h"
#include "sandbox/quota/inside.h"
#include "sandbox/relay.h"
#include "sandbox/snapshots.h"
#include "sandbox/steps.h"
#include "sandbox/templates/inside.h"

/* From the disk of a sandbox that has no machine. */
static bool capture_resting_disk(Sandbox *sandbox, Id id, Snapshot *out, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    Runtime *runtime = sandbox->service->runtime;
    AUTO_SNAPSHOT Snapshot suspension = { 0 };

    if (id_is_set(record.suspension)) {
        if (!snapshot_open(runtime, record.suspension, &suspension, err))
            return false;
        /* Its memory is not needed, and may be what is damaged. */
        suspension.has_memory = false;
        if (!snapshot_verify(runtime, &suspension, err))
            return false;
        out->disk_checksum = TAKE(suspension.disk_checksum);
    }
    out->hardware =
        (Hardware){ .runtime = (EngineKind)MAX_OF(name_index(runtime_names, record.runtime), 0),
                    .template_digest = TAKE(record.template_digest),
                    .vcpus = record.vcpus,
                    .memory_mib = record.memory_mib,
                    .disk_mib = record.disk_mib };
    return snapshot_capture_disk(
        runtime, id_is_set(record.suspension) ? record.suspension : record.disk, id, out, err);
}

static bool copy_suspension(Sandbox *sandbox, Id id, Snapshot *out, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    Runtime *runtime = sandbox->service->runtime;
    AUTO_SNAPSHOT Snapshot suspension = { 0 };

    if (!id_is_set(record.suspension))
        return error_set(err, ERR_PRECONDITION,
                         "a %s sandbox has no memory to save; ask for \"memory\": false",
                         sandbox_state_names[record.state]);
    return snapshot_open(runtime, record.suspension, &suspension, err) &&
           snapshot_verify(runtime, &suspension, err) &&
           snapshot_copy(runtime, &suspension, id, out, err);
}

bool checkpoint_capture(Sandbox *sandbox, Id id, bool with_memory, Snapshot *out, json_t **commands,
                        Error **err)
{
    /* Also with memory: the disk may come to be used alone, and clones would each write it out. */
    unsigned how = STILL_FLUSHED | (with_memory ? STILL_MAY_SKIP | STILL_UNLINKED : 0);
    bool captured;

    if (sandbox->machine)
        captured = guest_stand_still(sandbox, how, err) &&
                   snapshot_capture(sandbox->machine, id, with_memory, out, err);
    else if (with_memory)
        captured = copy_suspension(sandbox, id, out, err);
    else
        captured = capture_resting_disk(sandbox, id, out, err);

    /* Before the link is back, while the journals end where the snapshot's output resumes. */
    if (captured && with_memory)
        *commands = commands_bequeath(sandbox);
    guest_go_on(sandbox);
    return captured;
}

static bool commit_checkpoint(Sandbox *sandbox, const OperationRecord *operation,
                              const Snapshot *snapshot, json_t *commands, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft_for(sandbox, operation);
    AUTO_JSON json_t *hardware = members_to_json(hardware_members, &snapshot->hardware);
    SnapshotRecord record = {
        .id = snapshot->id,
        .org_id = draft.org_id,
        .user_id = draft.user_id,
        .owner_id = draft.owner_id,
        .builds_for = draft.builds_for,
        .sandbox_id = draft.id,
        .label = operation->label,
        .has_memory = snapshot->has_memory,
        .periodic = operation->origin == ORIGIN_POLICY,
        .size_bytes = snapshot->size_bytes,
        .template = draft.template,
        .template_digest = draft.template_digest,
        .env = draft.env,
        .vcpus = draft.vcpus,
        .memory_mib = draft.memory_mib,
        .disk_mib = draft.disk_mib,
        .commands = commands,
        .hardware = hardware,
        .created_at = operation->started_at,
    };
    Service *service = sandbox->service;
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);

    /* A build's steps stay where they were made. */
    if (!id_equal(draft.org_id, BUILDERS))
        record.node_id = service->node_id;
    draft.checkpointed_at = draft.updated_at;
    return transaction && charge_snapshot(service, &record, err) &&
           snapshot_record_save(service->db, &record, err) &&
           sandbox_commit(sandbox, &draft, &transaction, err);
}

bool step_checkpoint(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    Service *service = sandbox->service;
    AUTO_SNAPSHOT Snapshot snapshot = { 0 };
    AUTO_JSON json_t *commands = NULL;

    if (!snapshots_check_room(service, sandbox->id, err))
        return false;
    if (!checkpoint_capture(sandbox, operation->snapshot_id, operation->with_memory, &snapshot,
                            &commands, err) ||
        !snapshot_seal(service->runtime, &snapshot, err) ||
        !commit_checkpoint(sandbox, operation, &snapshot, commands, err)) {
        snapshot_remove(service->runtime, operation->snapshot_id, NULL);
        return false;
    }
    service->has_unsent_snapshots = true;
    snapshots_drop_old_periodic(service, sandbox->id);
    return true;
}

static bool charge_suspension(Sandbox *sandbox, const Hardware *saved, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    return charge_sandbox(sandbox, false, 0, saved->memory_mib, err);
}

/* Leaves the sandbox suspended in a copy of the snapshot, or stopped with a copy of its disk. */
static bool roll_back_at_rest(Sandbox *sandbox, const OperationRecord *operation,
                              const Snapshot *source, Settlement change, Error **err)
{
    Runtime *runtime = sandbox->service->runtime;
    AUTO_SNAPSHOT Snapshot copy = { 0 };
    Id id = id_new();
    bool copied = snapshot_verify(runtime, source, err);

    if (source->has_memory) {
        change.state = SANDBOX_SUSPENDED;
        change.suspension = id;
        change.saved = &source->hardware;
        copied = copied && snapshot_check_host(runtime, source, err) &&
                 charge_suspension(sandbox, change.saved, err) &&
                 snapshot_copy(runtime, source, id, &copy, err) &&
                 snapshot_seal(runtime, &copy, err);
    } else {
        change.state = SANDBOX_STOPPED;
        change.disk = id;
        copied = copied && disk_copy(runtime, source->id, id, err);
    }
    if (copied && sandbox_settle(sandbox, operation, &change, err))
        return true;
    snapshot_remove(runtime, id, NULL);
    return false;
}

/* The present state is given up only once the earlier one is known to be sound. */
bool step_rollback(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    AUTO_PINNED PinnedSnapshot source = { 0 };

    if (!snapshots_pin(sandbox->service, sandbox->audience, sandbox->id, operation->snapshot_name,
                       &source, err))
        return false;
    Settlement change = { .state = SANDBOX_RUNNING,
                          .processes_gone = "the sandbox was rolled back",
                          .inherited = source.record.commands };
    if (!operation->restarts)
        return roll_back_at_rest(sandbox, operation, &source.snapshot, change, err);

    AUTO_MACHINE Machine *machine =
        bring_up_saved(sandbox, &source.snapshot, SNAPSHOT_UNVERIFIED, RENEW_ENTROPY, err);
    change.machine = &machine;
    return machine && sandbox_settle(sandbox, operation, &change, err);
}
