#include "api/space/views.h"

#include <string.h>

#include "api/failure.h"
#include "api/space/session_views.h"
#include "sandbox/isolation.h"
#include "sandbox/snapshots.h"

static void set(json_t *object, const char *key, json_t *value)
{
    json_object_set_new_nocheck(object, key, value);
}

json_t *duration_view(int64_t duration)
{
    if (!duration)
        return json_null();
    AUTO_FREE char *text = xasprintf("%lld.%09lld", duration / SECOND, duration % SECOND);
    size_t len = strlen(text);
    while (text[len - 1] == '0')
        len--;
    return json_sprintf("%.*ss", (int)len - (text[len - 1] == '.'), text);
}

json_t *resources_view(int64_t vcpus, int64_t memory_mib, int64_t disk_mib)
{
    return json_pack("{so so so}", "vcpu", json_count(vcpus), "memory_mib", json_count(memory_mib),
                     "disk_mib", json_count(disk_mib));
}

json_t *effective_resources_view(const SandboxRecord *record)
{
    int64_t vcpus =
        record->asked_vcpus ? MIN_OF(record->asked_vcpus, record->vcpus) : record->vcpus;
    return resources_view(vcpus, record->memory_mib, record->disk_mib);
}

json_t *isolation_view(const SandboxRecord *record)
{
    return json_pack("{so so so}", "runtime", json_text(record->runtime), "engine",
                     json_text(record->engine), "accelerator", json_text(record->accelerator));
}

static json_t *digest_view(const char *digest)
{
    return digest ? json_sprintf("sha256:%s", digest) : json_null();
}

static json_t *conditions_view(const SandboxRecord *record)
{
    const char *state = sandbox_state_names[record->state];
    bool is_placed = id_is_set(record->machine);

    return json_pack("[{ss ss ss so} {ss ss ss ss}]", "condition_type", "ready", "status",
                     record->state == SANDBOX_RUNNING ? "true" : "false", "reason", state,
                     "message", json_sprintf("the sandbox is %s", state), "condition_type",
                     "network_ready", "status", is_placed ? "true" : "unknown", "reason",
                     is_placed ? "on_node" : "not_on_node", "message",
                     is_placed ? "its network device is attached" : "it has no machine");
}

json_t *sandbox_view(const SandboxView *view)
{
    const SandboxRecord *record = &view->record;
    json_t *out = json_object();
    Policy policy;

    isolation_policy(record, &policy);
    const Stage *idle = policy_simple_stage(&policy);
    set(out, "id", json_id(SANDBOX_PREFIX, record->id));
    set(out, "name", json_text(record->name));
    set(out, "state", json_string(sandbox_state_names[record->state]));
    set(out, "metadata", record->metadata ? json_incref(record->metadata) : json_object());
    set(out, "created_at", json_timestamp(record->created_at));
    set(out, "updated_at", json_timestamp(record->updated_at));
    set(out, "failure_code", json_text(record->state == SANDBOX_FAILED ? "runtime_failure" : NULL));
    set(out, "failure_reason", json_text(record->failure_reason));
    set(out, "node", json_text(record->node));
    set(out, "durable_at", json_timestamp(record->durable_at));
    set(out, "conditions", conditions_view(record));
    set(out, "template", json_text(record->template));
    set(out, "template_digest", digest_view(record->template_digest));
    set(out, "resources",
        resources_view(record->asked_vcpus, record->asked_memory_mib, record->asked_disk_mib));
    set(out, "effective_resources", effective_resources_view(record));
    set(out, "isolation", isolation_view(record));
    set(out, "parent_id", json_id(SANDBOX_PREFIX, record->parent_id));
    set(out, "expires_at", json_timestamp(view->expires_at));
    set(out, "idle_timeout", duration_view(idle ? idle->after : 0));
    set(out, "idle_action", json_text(idle ? action_names[idle->action] : NULL));
    return out;
}

static json_t *operation_kind(const char *action)
{
    const char *suffix = strstr(action, "_snapshots");
    return suffix ? json_sprintf("%.*s_sandbox%s", (int)(suffix - action), action, suffix)
                  : json_sprintf("%s_sandbox", action);
}

/* Null without an error. */
static json_t *retryable_view(const json_t *stored)
{
    AUTO_ERROR Error *error = NULL;

    if (!stored)
        return json_null();
    error_from_json(stored, &error);
    return json_boolean(api_failure_is_retryable(error, API_FLAT));
}

static json_t *fork_results_view(const json_t *results)
{
    json_t *out = json_array();

    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i);
        const json_t *error = json_object_get(result, "error");
        json_array_append_new(
            out, error ? json_pack("{s{ss ss so}}", "error", "code", json_get_text(error, "kind"),
                                   "message", json_get_text(error, "message"), "retryable",
                                   retryable_view(error))
                       : json_pack("{so}", "sandbox_id",
                                   json_id(SANDBOX_PREFIX, json_get_id(result, "id"))));
    }
    return out;
}

static json_t *result_view(const OperationRecord *record)
{
    if (record->state != OPERATION_SUCCEEDED)
        return json_null();
    if (record->action == ACTION_FORK)
        return json_pack("{ss so}", "type", "fork", "results", fork_results_view(record->results));

    const char *action = record->action == ACTION_CREATE ? NULL : action_names[record->action];
    AUTO_JSON json_t *sandbox_id = json_id(SANDBOX_PREFIX, record->sandbox_id);
    json_t *response =
        action ? json_pack("{sb ss sO}", "ok", true, "action", action, "sandbox_id", sandbox_id)
               : NULL;
    json_t *out = json_pack("{ss sO ss ss? so?}", "type", "sandbox", "sandbox_id", sandbox_id,
                            "state", sandbox_state_names[record->outcome], "action", action,
                            "controller_response", response);
    if (record->already_completed)
        set(response, "already_completed", json_true());
    if (id_is_set(record->snapshot_id)) {
        set(response, "snapshot_id", json_id(SNAPSHOT_ID_PREFIX, record->snapshot_id));
        set(out, "snapshot_id", json_id(SNAPSHOT_ID_PREFIX, record->snapshot_id));
    }
    return out;
}

static json_t *terminal_error_view(const OperationRecord *record)
{
    if (!record->error)
        return json_null();
    json_t *out = json_pack("{so so ss}", "operation_id", json_id(OPERATION_PREFIX, record->id),
                            "kind", operation_kind(action_names[record->action]), "message",
                            json_get_text(record->error, "message"));
    json_object_update_missing(out, json_object_get(record->error, "details"));
    return out;
}

static const char *progress_message(const OperationRecord *record)
{
    static const char *const messages[] = {
        [OPERATION_QUEUED] = "waiting for its turn",
        [OPERATION_RUNNING] = "in progress",
        [OPERATION_SUCCEEDED] = "done",
        [OPERATION_FAILED] = "failed",
        [OPERATION_CANCELED] = "canceled, since the sandbox was used again",
    };
    return messages[record->state];
}

json_t *operation_view(const OperationRecord *record)
{
    json_t *out = json_object();

    set(out, "id", json_id(OPERATION_PREFIX, record->id));
    set(out, "kind", operation_kind(action_names[record->action]));
    set(out, "state", json_string(operation_state_names[record->state]));
    set(out, "origin", json_string(origin_names[record->origin]));
    set(out, "progress_message", json_string(progress_message(record)));
    set(out, "target_type", json_string("sandbox"));
    set(out, "target_id", json_id(SANDBOX_PREFIX, record->sandbox_id));
    set(out, "created_at", json_timestamp(record->created_at));
    set(out, "updated_at", json_timestamp(record->updated_at));
    set(out, "started_at", json_timestamp(record->started_at));
    set(out, "completed_at", json_timestamp(record->completed_at));
    set(out, "terminal_error_code", json_text(json_get_text(record->error, "kind")));
    set(out, "terminal_error_retryable", retryable_view(record->error));
    set(out, "terminal_error", terminal_error_view(record));
    set(out, "result", result_view(record));
    return out;
}

json_t *operation_event_view(const json_t *row)
{
    json_t *event = json_pack("{so ss so}", "kind", operation_kind(json_get_text(row, "action")),
                              "state", json_get_text(row, "state"), "sandbox_id",
                              json_id(SANDBOX_PREFIX, json_get_id(row, "sandbox_id")));
    return json_pack("{so sI so so so}", "operation_id",
                     json_id(OPERATION_PREFIX, json_get_id(row, "operation_id")), "sequence",
                     (json_int_t)json_get_int(row, "sequence"), "event_type",
                     json_sprintf("operation.%s", json_get_text(row, "type")), "event", event,
                     "created_at", json_timestamp(json_get_int(row, "created_at")));
}

json_t *exit_cause_view(ExitCause cause)
{
    return json_text(cause == CAUSE_NONE ? NULL : exit_cause_names[cause]);
}

json_t *command_view(const CommandRecord *record, const Token *token)
{
    bool has_exited = record->state == COMMAND_CLOSED;
    SessionRecord session = session_of_command(record);
    json_t *out = json_object();

    set(out, "session_id", session_id_view(&session));
    set(out, "process_id", json_id(PROCESS_PREFIX, record->id));
    set(out, "sandbox_id", json_id(SANDBOX_PREFIX, record->sandbox_id));
    set(out, "state", json_string(session_state_names[session.state]));
    set(out, "attach", attach_view(&session, record->is_revoked ? NULL : token));
    set(out, "created_at", json_timestamp(record->created_at));
    set(out, "updated_at", json_timestamp(record->updated_at));
    set(out, "expires_at", json_timestamp(session.expires_at));

    set(out, "command", json_incref(record->argv));
    set(out, "cwd", json_text(record->cwd));
    set(out, "user", json_text(record->user));
    set(out, "timeout", duration_view(record->timeout));
    set(out, "inherited_from", json_id(PROCESS_PREFIX, record->inherited_from));
    set(out, "started_at", json_timestamp(record->started_at));
    set(out, "ended_at", json_timestamp(record->ended_at));
    set(out, "exit_code", has_exited ? json_integer(record->exit_code) : json_null());
    set(out, "status", json_text(has_exited ? exit_status_names[record->status] : NULL));
    set(out, "cause", exit_cause_view(record->cause));
    set(out, "error", json_text(json_get_text(record->error, "message")));
    set(out, "output_bytes", has_exited ? json_integer(record->output_bytes) : json_null());
    set(out, "output_truncated", json_boolean(record->output_trimmed || record->output_lost));
    set(out, "stdout_sha256", json_text(record->stdout_sha256));
    set(out, "stderr_sha256", json_text(record->stderr_sha256));
    return out;
}

json_t *process_view(const CommandRecord *record)
{
    json_t *out = json_object();

    set(out, "process_id", json_id(PROCESS_PREFIX, record->id));
    set(out, "pid", json_integer(record->pid));
    set(out, "command", json_incref(record->argv));
    set(out, "cwd", json_text(record->cwd));
    set(out, "user", json_text(record->user));
    set(out, "tag", json_null());
    if (record->state != COMMAND_CLOSED)
        return out;
    set(out, "state", json_string("exited"));
    set(out, "exit_code", json_integer(record->exit_code));
    set(out, "exit_status", json_string(exit_status_names[record->status]));
    if (record->signal)
        set(out, "signal", json_integer(record->signal));
    set(out, "ended_at", json_timestamp(record->ended_at));
    return out;
}

json_t *snapshot_view(const SnapshotRecord *record)
{
    json_t *out = json_object();

    set(out, "id", json_id(SNAPSHOT_ID_PREFIX, record->id));
    set(out, "sandbox_id", json_id(SANDBOX_PREFIX, record->sandbox_id));
    set(out, "snapshot_type", json_string(record->has_memory ? "full" : "disk"));
    set(out, "state", json_string("ready"));
    set(out, "label", json_text(record->label));
    set(out, "retention_tier", json_text(record->periodic ? "periodic" : NULL));
    set(out, "size_bytes", json_integer(record->size_bytes));
    set(out, "resources", resources_view(record->vcpus, record->memory_mib, record->disk_mib));
    set(out, "template", json_text(record->template));
    set(out, "template_digest", digest_view(record->template_digest));
    set(out, "failure_reason", json_null());
    set(out, "durable_at", json_timestamp(record->durable_at));
    set(out, "created_at", json_timestamp(record->created_at));
    return out;
}

json_t *stats_view(Id sandbox_id, const JailUsage *usage, GatewayStats gateway)
{
    long long period = usage->cpu_period_usec;
    json_t *out = json_object();

    set(out, "sandbox_id", json_id(SANDBOX_PREFIX, sandbox_id));
    set(out, "cpu_max",
        usage->cpu_quota_usec < 0
            ? json_sprintf("max %lld", period)
            : json_sprintf("%lld %lld", (long long)usage->cpu_quota_usec, period));
    set(out, "cpu_usage_usec", json_integer(usage->cpu_usage_usec));
    set(out, "memory_max", json_integer(usage->memory_max));
    set(out, "memory_current", json_integer(usage->memory_current));
    set(out, "pids_max", json_integer(usage->pids_max));
    set(out, "pids_current", json_integer(usage->pids_current));
    set(out, "network_tx_bytes", json_integer(usage->network_tx_bytes));
    set(out, "network_rx_bytes", json_integer(usage->network_rx_bytes));
    set(out, "net_gateway_reachable", json_boolean(gateway.is_reachable));
    set(out, "tcp_active_connections", json_integer(gateway.active_connections));
    set(out, "tcp_total_connections", json_integer(gateway.total_connections));
    set(out, "tcp_denied_connections", json_integer(gateway.denied_connections));
    set(out, "udp_active_mappings", json_integer(0)); /* UDP is never forwarded */
    set(out, "bytes_forwarded", json_integer(gateway.bytes_forwarded));
    return out;
}

json_t *network_events_view(const json_t *rows)
{
    json_t *events = json_array();
    const json_t *row;
    size_t index;

    json_array_foreach (rows, index, row) {
        json_t *event = json_copy(json_object_get(row, "doc"));
        set(event, "position", json_integer(json_get_int(row, "position")));
        set(event, "time", json_timestamp(json_get_int(event, "time")));
        set(event, "last_time", json_timestamp(json_get_int(event, "last_time")));
        json_array_append_new(events, event);
    }
    return events;
}
