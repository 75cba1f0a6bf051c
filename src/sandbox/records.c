#include "sandbox/records.h"

#include "base/bytes.h"

const char *const sandbox_state_names[] = { "creating", "running",    "pausing",   "paused",
                                            "resuming", "suspending", "suspended", "restoring",
                                            "starting", "stopping",   "stopped",   "failed",
                                            "deleting", "deleted",    NULL };
const char *const action_names[] = { "create",
                                     "delete",
                                     "update",
                                     "pause",
                                     "resume",
                                     "suspend",
                                     "restore",
                                     "wake",
                                     "stop",
                                     "kill",
                                     "start",
                                     "checkpoint",
                                     "rollback",
                                     "fork",
                                     "enable_snapshots",
                                     "disable_snapshots",
                                     NULL };
const char *const operation_state_names[] = { "queued", "running",  "succeeded",
                                              "failed", "canceled", NULL };
const char *const origin_names[] = { "request", "access", "policy", "pressure", "drain", NULL };
const char *const command_state_names[] = {
    "pending", "attaching", "open", "closed", "failed", NULL
};
const char *const exit_status_names[] = { "unknown", "exited", "signaled", "timed_out", NULL };
const char *const exit_cause_names[] = { "none",   "timeout",         "out_of_memory",
                                         "killed", "sandbox_stopped", NULL };

const Member sandbox_members[] = {
    MEMBER(SandboxRecord, id, MEMBER_ID),
    MEMBER(SandboxRecord, org_id, MEMBER_ID),
    MEMBER(SandboxRecord, user_id, MEMBER_ID),
    MEMBER(SandboxRecord, owner_id, MEMBER_ID),
    MEMBER(SandboxRecord, parent_id, MEMBER_ID),
    MEMBER(SandboxRecord, builds_for, MEMBER_ID),
    MEMBER(SandboxRecord, name, MEMBER_TEXT),
    MEMBER(SandboxRecord, template, MEMBER_TEXT),
    MEMBER(SandboxRecord, template_digest, MEMBER_TEXT),
    MEMBER(SandboxRecord, env, MEMBER_JSON),
    MEMBER(SandboxRecord, metadata, MEMBER_JSON),
    MEMBER(SandboxRecord, network_policy, MEMBER_JSON),
    MEMBER(SandboxRecord, egress_profiles, MEMBER_JSON),
    MEMBER(SandboxRecord, is_public_by_default, MEMBER_BOOL),
    MEMBER(SandboxRecord, policy, MEMBER_JSON),
    MEMBER(SandboxRecord, traffic, MEMBER_JSON),
    MEMBER(SandboxRecord, asked_vcpus, MEMBER_INT),
    MEMBER(SandboxRecord, asked_memory_mib, MEMBER_INT),
    MEMBER(SandboxRecord, asked_disk_mib, MEMBER_INT),
    MEMBER(SandboxRecord, vcpus, MEMBER_INT),
    MEMBER(SandboxRecord, memory_mib, MEMBER_INT),
    MEMBER(SandboxRecord, disk_mib, MEMBER_INT),
    MEMBER(SandboxRecord, asked_runtime, MEMBER_TEXT),
    MEMBER(SandboxRecord, runtime, MEMBER_TEXT),
    MEMBER(SandboxRecord, engine, MEMBER_TEXT),
    MEMBER(SandboxRecord, accelerator, MEMBER_TEXT),
    MEMBER(SandboxRecord, hostname, MEMBER_TEXT),
    MEMBER(SandboxRecord, periodic_snapshots, MEMBER_BOOL),
    MEMBER_NAMED(SandboxRecord, state, sandbox_state_names),
    MEMBER(SandboxRecord, failure_reason, MEMBER_TEXT),
    MEMBER(SandboxRecord, machine, MEMBER_ID),
    MEMBER(SandboxRecord, disk, MEMBER_ID),
    MEMBER(SandboxRecord, suspension, MEMBER_ID),
    MEMBER(SandboxRecord, rolled_back, MEMBER_BOOL),
    MEMBER(SandboxRecord, evicted, MEMBER_BOOL),
    MEMBER(SandboxRecord, applied_operation, MEMBER_ID),
    MEMBER(SandboxRecord, generation, MEMBER_INT),
    MEMBER(SandboxRecord, node, MEMBER_TEXT),
    MEMBER(SandboxRecord, durable_at, MEMBER_INT),
    MEMBER(SandboxRecord, stranded_on, MEMBER_ID),
    MEMBER(SandboxRecord, created_at, MEMBER_INT),
    MEMBER(SandboxRecord, updated_at, MEMBER_INT),
    MEMBER(SandboxRecord, accessed_at, MEMBER_INT),
    MEMBER(SandboxRecord, commanded_at, MEMBER_INT),
    MEMBER(SandboxRecord, checkpointed_at, MEMBER_INT),
    MEMBER(SandboxRecord, ends_at, MEMBER_INT),
    MEMBER(SandboxRecord, is_leased, MEMBER_BOOL),
    MEMBER(SandboxRecord, deleted_at, MEMBER_INT),
    { 0 },
};

const Member operation_members[] = {
    MEMBER(OperationRecord, id, MEMBER_ID),
    MEMBER(OperationRecord, org_id, MEMBER_ID),
    MEMBER(OperationRecord, sandbox_id, MEMBER_ID),
    MEMBER(OperationRecord, user_id, MEMBER_ID),
    MEMBER(OperationRecord, forked_from, MEMBER_ID),
    MEMBER(OperationRecord, is_discarded_on_failure, MEMBER_BOOL),
    MEMBER(OperationRecord, commands, MEMBER_JSON),
    MEMBER_NAMED(OperationRecord, action, action_names),
    MEMBER_NAMED(OperationRecord, origin, origin_names),
    MEMBER(OperationRecord, runtime, MEMBER_TEXT),
    MEMBER(OperationRecord, snapshot_name, MEMBER_TEXT),
    MEMBER(OperationRecord, profile_choice, MEMBER_JSON),
    MEMBER(OperationRecord, label, MEMBER_TEXT),
    MEMBER(OperationRecord, with_memory, MEMBER_BOOL),
    MEMBER(OperationRecord, restarts, MEMBER_BOOL),
    MEMBER(OperationRecord, children, MEMBER_JSON),
    MEMBER(OperationRecord, metadata, MEMBER_JSON),
    MEMBER(OperationRecord, policy, MEMBER_JSON),
    MEMBER(OperationRecord, network_policy, MEMBER_JSON),
    MEMBER(OperationRecord, vcpus, MEMBER_INT),
    MEMBER(OperationRecord, memory_mib, MEMBER_INT),
    MEMBER(OperationRecord, snapshot_id, MEMBER_ID),
    MEMBER(OperationRecord, lease, MEMBER_INT),
    MEMBER(OperationRecord, drops_memory, MEMBER_BOOL),
    MEMBER(OperationRecord, drops_profiles, MEMBER_BOOL),
    MEMBER_NAMED(OperationRecord, state, operation_state_names),
    MEMBER_NAMED(OperationRecord, outcome, sandbox_state_names),
    MEMBER(OperationRecord, already_completed, MEMBER_BOOL),
    MEMBER(OperationRecord, results, MEMBER_JSON),
    MEMBER(OperationRecord, error, MEMBER_JSON),
    MEMBER(OperationRecord, event_count, MEMBER_INT),
    MEMBER(OperationRecord, created_at, MEMBER_INT),
    MEMBER(OperationRecord, updated_at, MEMBER_INT),
    MEMBER(OperationRecord, started_at, MEMBER_INT),
    MEMBER(OperationRecord, completed_at, MEMBER_INT),
    { 0 },
};

const Member command_members[] = {
    MEMBER(CommandRecord, id, MEMBER_ID),
    MEMBER(CommandRecord, org_id, MEMBER_ID),
    MEMBER(CommandRecord, sandbox_id, MEMBER_ID),
    MEMBER(CommandRecord, inherited_from, MEMBER_ID),
    MEMBER(CommandRecord, argv, MEMBER_JSON),
    MEMBER(CommandRecord, env, MEMBER_JSON),
    MEMBER(CommandRecord, cwd, MEMBER_TEXT),
    MEMBER(CommandRecord, user, MEMBER_TEXT),
    MEMBER(CommandRecord, timeout, MEMBER_INT),
    MEMBER(CommandRecord, wants_stdin, MEMBER_BOOL),
    MEMBER(CommandRecord, pty, MEMBER_JSON),
    MEMBER(CommandRecord, is_terminal, MEMBER_BOOL),
    MEMBER(CommandRecord, tag, MEMBER_TEXT),
    MEMBER(CommandRecord, keeps_path, MEMBER_BOOL),
    MEMBER_NAMED(CommandRecord, state, command_state_names),
    MEMBER(CommandRecord, generation, MEMBER_INT),
    MEMBER(CommandRecord, process, MEMBER_INT),
    MEMBER(CommandRecord, first_offset, MEMBER_INT),
    MEMBER(CommandRecord, pid, MEMBER_INT),
    MEMBER(CommandRecord, takes_input, MEMBER_BOOL),
    MEMBER(CommandRecord, is_revoked, MEMBER_BOOL),
    MEMBER(CommandRecord, reconnect_count, MEMBER_INT),
    MEMBER_NAMED(CommandRecord, status, exit_status_names),
    MEMBER_NAMED(CommandRecord, cause, exit_cause_names),
    MEMBER(CommandRecord, exit_code, MEMBER_INT),
    MEMBER(CommandRecord, signal, MEMBER_INT),
    MEMBER(CommandRecord, error, MEMBER_JSON),
    MEMBER(CommandRecord, output_trimmed, MEMBER_BOOL),
    MEMBER(CommandRecord, output_lost, MEMBER_BOOL),
    MEMBER(CommandRecord, output_bytes, MEMBER_INT),
    MEMBER(CommandRecord, stdout_sha256, MEMBER_TEXT),
    MEMBER(CommandRecord, stderr_sha256, MEMBER_TEXT),
    MEMBER(CommandRecord, created_at, MEMBER_INT),
    MEMBER(CommandRecord, updated_at, MEMBER_INT),
    MEMBER(CommandRecord, started_at, MEMBER_INT),
    MEMBER(CommandRecord, ended_at, MEMBER_INT),
    { 0 },
};

const Member snapshot_record_members[] = {
    MEMBER(SnapshotRecord, id, MEMBER_ID),
    MEMBER(SnapshotRecord, org_id, MEMBER_ID),
    MEMBER(SnapshotRecord, user_id, MEMBER_ID),
    MEMBER(SnapshotRecord, owner_id, MEMBER_ID),
    MEMBER(SnapshotRecord, builds_for, MEMBER_ID),
    MEMBER(SnapshotRecord, hardware, MEMBER_JSON),
    MEMBER(SnapshotRecord, node_id, MEMBER_ID),
    MEMBER(SnapshotRecord, durable_at, MEMBER_INT),
    MEMBER(SnapshotRecord, sandbox_id, MEMBER_ID),
    MEMBER(SnapshotRecord, label, MEMBER_TEXT),
    MEMBER(SnapshotRecord, has_memory, MEMBER_BOOL),
    MEMBER(SnapshotRecord, periodic, MEMBER_BOOL),
    MEMBER(SnapshotRecord, size_bytes, MEMBER_INT),
    MEMBER(SnapshotRecord, template, MEMBER_TEXT),
    MEMBER(SnapshotRecord, template_digest, MEMBER_TEXT),
    MEMBER(SnapshotRecord, env, MEMBER_JSON),
    MEMBER(SnapshotRecord, vcpus, MEMBER_INT),
    MEMBER(SnapshotRecord, memory_mib, MEMBER_INT),
    MEMBER(SnapshotRecord, disk_mib, MEMBER_INT),
    MEMBER(SnapshotRecord, commands, MEMBER_JSON),
    MEMBER(SnapshotRecord, created_at, MEMBER_INT),
    { 0 },
};

void sandbox_record_free(SandboxRecord *record)
{
    members_free(sandbox_members, record);
}

void operation_record_free(OperationRecord *record)
{
    members_free(operation_members, record);
}

void command_record_free(CommandRecord *record)
{
    members_free(command_members, record);
}

void snapshot_record_free(SnapshotRecord *record)
{
    members_free(snapshot_record_members, record);
}

bool operation_has_ended(const OperationRecord *record)
{
    return record->state >= OPERATION_SUCCEEDED;
}

bool command_has_ended(const CommandRecord *record)
{
    return record->state >= COMMAND_CLOSED;
}

json_t *error_to_json(const Error *error)
{
    json_t *details = json_object();
    for (size_t i = 0; i < error->detail_count; i++)
        json_object_set_new(details, error->details[i].key, json_text(error->details[i].value));
    return json_pack("{ss so so}", "kind", error_kind_code(error->kind), "message",
                     json_text(error->text), "details", details);
}

bool error_from_json(const json_t *stored, Error **err)
{
    ErrorKind kind = ERR_KIND_COUNT - 1;
    const char *message = json_get_text(stored, "message");
    const char *key;
    json_t *value;

    /* Of the kinds that share a code, the first of the client's and the last of the server's. */
    while (kind > ERR_INTERNAL && !text_equal(error_kind_code(kind), json_get_text(stored, "kind")))
        kind--;
    if (text_equal(error_kind_code(kind), error_kind_code(ERR_INVALID)))
        kind = ERR_INVALID;
    error_fill(err, kind, "%s", message ? message : "no cause was recorded");
    json_object_foreach (json_object_get(stored, "details"), key, value)
        error_add_detail(err, key, json_string_value(value));
    return false;
}
