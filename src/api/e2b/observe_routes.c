/* A sandbox's metrics, and a log made from its operations and commands. */
#include "api/e2b/inside.h"
#include "sandbox/commands.h"
#include "sandbox/usage.h"

enum { LOGGED_MAX = 1000, SHOWN_MAX = 1000 };

bool e2b_metrics(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    AUTO_BUFFER Buffer samples = { 0 };
    const SandboxRecord *record = &view.record;
    int64_t start = 0;
    int64_t end = INT64_MAX;

    if (!e2b_sandbox(call, &view, err) ||
        !e2b_query_number(call, "start", INT64_MAX, &start, err) ||
        !e2b_query_number(call, "end", INT64_MAX, &end, err) ||
        !usage_history(call->context, record->org_id, record->id, &samples, err))
        return false;

    json_t *metrics = json_array();
    for (size_t i = 0; i < samples.len / sizeof(UsageSample); i++) {
        const UsageSample *sample = (const UsageSample *)samples.data + i;
        json_int_t second = sample->time / SECOND;
        if (second < start || second > end)
            continue;
        json_array_append_new(
            metrics,
            json_pack("{so sI sI sf sI sI sI sI sI}", "timestamp", json_timestamp(sample->time),
                      "timestampUnix", second, "cpuCount", (json_int_t)record->vcpus, "cpuUsedPct",
                      100 * sample->cpu_share, "memUsed", (json_int_t)sample->memory, "memCache",
                      (json_int_t)sample->cache, "memTotal", (json_int_t)(record->memory_mib * MIB),
                      "diskUsed", (json_int_t)sample->disk, "diskTotal",
                      (json_int_t)(record->disk_mib * MIB)));
    }
    return api_reply(call, 200, metrics);
}

typedef struct {
    int64_t time;
    bool is_failure;
    json_t *message;
} Line;

static void add_line(Buffer *lines, int64_t time, bool is_failure, const char *text)
{
    if (time)
        buffer_add(lines, &(Line){ time, is_failure, json_text(text) }, sizeof(Line));
}

static bool log_operation(const void *visited, void *lines)
{
    const OperationRecord *record = visited;
    const char *cause = json_get_text(record->error, "message");
    AUTO_FREE char *text =
        xasprintf("%s %s%s%s", action_names[record->action], operation_state_names[record->state],
                  cause ? ": " : "", cause ?: "");

    add_line(lines, record->completed_at, cause, text);
    return true;
}

static bool log_command(const void *visited, void *lines)
{
    const CommandRecord *record = visited;
    AUTO_FREE char *argv = json_compact(record->argv);
    AUTO_FREE char *start =
        xasprintf("process %d started: %.*s", (int)record->pid, SHOWN_MAX, argv);
    AUTO_FREE char *end = xasprintf("process %d ended: %s, code %d", (int)record->pid,
                                    exit_status_names[record->status], (int)record->exit_code);

    add_line(lines, record->started_at, false, start);
    add_line(lines, record->started_at ? record->ended_at : 0, false, end);
    return true;
}

static int by_time(const void *first, const void *second)
{
    int64_t difference = ((const Line *)first)->time - ((const Line *)second)->time;
    return (difference > 0) - (difference < 0);
}

/* Takes the lines' messages. */
static json_t *entries_of(Buffer *buffer, int64_t since_ms)
{
    size_t count = buffer->len / sizeof(Line);
    Line *lines = (Line *)buffer->data;
    json_t *entries = json_array();

    if (count)
        qsort(lines, count, sizeof *lines, by_time);
    for (size_t i = 0; i < count; i++) {
        AUTO_JSON json_t *message = lines[i].message;
        if (lines[i].time / MILLISECOND >= since_ms)
            json_array_append_new(entries, json_pack("{so ss sO s{}}", "timestamp",
                                                     json_timestamp(lines[i].time), "level",
                                                     lines[i].is_failure ? "error" : "info",
                                                     "message", message, "fields"));
    }
    return entries;
}

bool e2b_logs(ApiCall *call, Error **err)
{
    bool is_v2 = text_after(call->route->pattern, "/v2");
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    AUTO_BUFFER Buffer lines = { 0 };
    Id org_id = call->caller.org_id;
    int64_t since_ms = 0;
    Id id = { 0 };

    e2b_parse_id(api_param(call, "sandbox_id"), &id);
    bool is_read =
        e2b_query_number(call, is_v2 ? "cursor" : "start", INT64_MAX, &since_ms, err) &&
        sandboxes_recall(call->context, org_id, id, &view, err) &&
        operations_list(call->context, org_id, id, LOGGED_MAX, log_operation, &lines, err) &&
        commands_list(call->context, org_id, id, (Id){ 0 }, LOGGED_MAX, log_command, &lines, err);
    AUTO_JSON json_t *entries = entries_of(&lines, since_ms);
    if (!is_read || is_v2)
        return is_read && api_reply(call, 200, json_pack("{sO}", "logs", entries));

    json_t *logs = json_array();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        AUTO_JSON json_t *brief = json_pack("{sO sO}", "level", json_object_get(entry, "level"),
                                            "message", json_object_get(entry, "message"));
        AUTO_FREE char *line = json_compact(brief);
        json_array_append_new(logs, json_pack("{sO ss}", "timestamp",
                                              json_object_get(entry, "timestamp"), "line", line));
    }
    return api_reply(call, 200, json_pack("{so sO}", "logs", logs, "logEntries", entries));
}
