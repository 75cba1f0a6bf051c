#include "sandbox/metrics.h"

#include <sys/statvfs.h>

#include "base/log.h"
#include "base/metrics.h"
#include "runtime/disk.h"
#include "sandbox/build/inside.h"
#include "sandbox/pool.h"

static Metric operations = { "berth_operations_total", "Operations that have ended.",
                             .labels = { "action", "outcome" } };
static Metric operation_times = { "berth_operation_duration_seconds",
                                  "From an operation's acceptance to its end.",
                                  .labels = { "action" }, .is_histogram = true };
static Metric commands = { "berth_commands_total", "Commands and terminals that have ended.",
                           .labels = { "outcome" } };
static Metric command_times = { "berth_command_duration_seconds",
                                "From a command's start to its end.", .is_histogram = true };
static Metric builds = { "berth_builds_total", "Builds and imports of templates that have ended.",
                         .labels = { "outcome" } };

void metrics_note_operation(const OperationRecord *operation, const Error *failure)
{
    const char *action = action_names[operation->action];

    metric_count(&operations, LABEL_VALUES(action, operation_state_names[operation->state]));
    metric_observe(&operation_times, LABEL_VALUES(action),
                   operation->completed_at - operation->created_at);
    if (!failure)
        return;

    AUTO_FREE char *id = xasprintf("op_%s", operation->id.text);
    AUTO_FREE char *sandbox = xasprintf("sbx_%s", operation->sandbox_id.text);
    const LogField fields[] = { { "operation_id", .text = id },
                                { "sandbox_id", .text = sandbox },
                                { "org_id", .text = operation->org_id.text },
                                { "code", .text = error_kind_code(failure->kind) },
                                { 0 } };
    log_fields(failure->kind == ERR_INTERNAL ? LOG_ERROR : LOG_INFO, fields, "%s failed: %s",
               action, failure->text);
}

static const char *outcome_of(const CommandRecord *command)
{
    if (command->state == COMMAND_FAILED)
        return "not_started";
    if (command->status == EXIT_EXITED)
        return command->exit_code == 0 ? "succeeded" : "failed";
    return exit_status_names[command->status];
}

void metrics_note_command(const CommandRecord *command)
{
    metric_count(&commands, LABEL_VALUES(outcome_of(command)));
    if (command->started_at && command->ended_at)
        metric_observe(&command_times, LABEL_VALUES(NULL), command->ended_at - command->started_at);
}

void metrics_note_build(OperationState outcome)
{
    metric_count(&builds, LABEL_VALUES(operation_state_names[outcome]));
}

typedef struct {
    /* One that is being created may have no runtime yet, and is counted last. */
    int64_t sandboxes[ENGINE_KIND_COUNT + 1][SANDBOX_DELETED + 1];
    int64_t operations;
    int64_t commands;
    int64_t vcpus;
    int64_t memory_mib;
} Census;

static void count_sandbox(Census *census, Sandbox *sandbox)
{
    LOCK_SCOPE(&sandbox->lock);
    const SandboxRecord *record = &sandbox->record;
    int kind = record->runtime ? name_index(runtime_names, record->runtime) : -1;

    census->sandboxes[kind < 0 ? ENGINE_KIND_COUNT : kind][sandbox->shown]++;
    census->commands += (int64_t)sandbox->command_count;
    for (const Operation *operation = sandbox->queue; operation; operation = operation->next)
        census->operations++;
    if (id_is_set(record->machine)) {
        census->vcpus += record->vcpus;
        census->memory_mib += record->memory_mib;
    }
}

static void write_census(Service *service, Buffer *out)
{
    Census census = { 0 };

    FOR_EACH_SANDBOX (service, sandbox)
        count_sandbox(&census, sandbox);
    metric_write_head(out, "berth_sandboxes", "gauge", "Sandboxes, those of builds included.");
    for (int kind = 0; kind <= ENGINE_KIND_COUNT; kind++) {
        for (int state = 0; state < SANDBOX_DELETED; state++) {
            const char *runtime = kind < ENGINE_KIND_COUNT ? runtime_names[kind] : "none";
            if (kind < ENGINE_KIND_COUNT || census.sandboxes[kind][state])
                metric_write_sample(out, "berth_sandboxes", LABEL_VALUES("runtime", "state"),
                                    LABEL_VALUES(runtime, sandbox_state_names[state]),
                                    (double)census.sandboxes[kind][state]);
        }
    }
    metric_write_gauge(out, "berth_operations_open", "Operations that are queued or running.",
                       (double)census.operations);
    metric_write_gauge(out, "berth_commands_open", "Commands that have started and not ended.",
                       (double)census.commands);
    metric_write_gauge(out, "berth_promised_vcpus", "The vCPUs of running and paused sandboxes.",
                       (double)census.vcpus);
    metric_write_gauge(out, "berth_promised_memory_bytes",
                       "The memory that running and paused sandboxes may take.",
                       (double)(census.memory_mib * MIB));
}

static void write_room(const Service *service, Buffer *out)
{
    HostMemory memory;
    struct statvfs disk;

    if (launcher_host_memory(service->runtime->config.launcher, &memory, NULL)) {
        metric_write_gauge(out, "berth_host_memory_bytes", "The memory that Berth may use.",
                           (double)memory.total);
        metric_write_gauge(out, "berth_host_memory_available_bytes", "How much of that is free.",
                           (double)memory.available);
    }
    if (fstatvfs(service->data_dir, &disk) == 0) {
        metric_write_gauge(out, "berth_state_size_bytes",
                           "The size of the state directory's file system.",
                           (double)(disk.f_blocks * disk.f_frsize));
        metric_write_gauge(out, "berth_state_available_bytes", "How much of that is free.",
                           (double)(disk.f_bavail * disk.f_frsize));
    }
    metric_write_gauge(out, "berth_volume_available_bytes",
                       "What guests can write before the disk volume has to grow.",
                       (double)disk_volume_room(service->runtime));
}

void service_write_metrics(Service *service, Buffer *out)
{
    const Metric *const counted[] = { &operations, &operation_times, &commands, &command_times,
                                      &builds };

    for (size_t i = 0; i < COUNT_OF(counted); i++)
        metric_write(counted[i], out);
    write_census(service, out);
    write_room(service, out);
    metric_write_gauge(out, "berth_pool_ready", "Machines that wait in the default pool.",
                       (double)pool_count(service->pool));
    metric_write_gauge(out, "berth_pool_target", "How many should.",
                       (double)service->settings.pool_size);
    metric_write_gauge(out, "berth_builds_open", "Builds and imports that are queued or running.",
                       (double)builds_count_open(service, (Id){ 0 }));
}

/* Each open build counts as a worker too, and may take hours. */
bool service_is_busy(Service *service)
{
    return service->busy_workers > (int)builds_count_open(service, (Id){ 0 });
}
