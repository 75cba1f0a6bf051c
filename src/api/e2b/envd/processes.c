/* Calls on processes that run: envd names them by their pids or tags. */
#include <signal.h>

#include "api/base64.h"
#include "api/e2b/envd/envd.h"
#include "sandbox/input.h"

#define EXIT_VISIBLE (30 * SECOND)
#define KILL_WAIT (5 * SECOND)

enum { RECENT_COMMANDS = 256, TAG_MAX = 256 };

typedef struct {
    int64_t pid;
    const char *tag;
    CommandRecord *out;
} Selector;

static bool take_if_named(const void *visited, void *context)
{
    const CommandRecord *record = visited;
    Selector *selector = context;

    if (!(selector->tag ? text_equal(record->tag, selector->tag) : record->pid == selector->pid) ||
        !record->started_at || (record->ended_at && clock_wall() - record->ended_at > EXIT_VISIBLE))
        return true;
    *selector->out = *record;
    members_own(command_members, selector->out);
    return false;
}

bool envd_find_process(const Envd *envd, const Fields *in, bool or_ended, CommandRecord *out,
                       Error **err)
{
    const SandboxRecord *sandbox = envd->sandbox;
    Selector selector = { .out = out };
    Fields process;

    if (!field_object(in, "process", FIELD_REQUIRED, &process, err) ||
        !field_int(&process, "pid", FIELD_OPTIONAL, 0, UINT32_MAX, &selector.pid, err) ||
        !field_text(&process, "tag", FIELD_OPTIONAL, 0, TAG_MAX, &selector.tag, err) ||
        !processes_list(envd->service, sandbox->org_id, sandbox->id, (Id){ 0 }, take_if_named,
                        &selector, err))
        return false;
    if (or_ended && !id_is_set(out->id) &&
        !commands_list(envd->service, sandbox->org_id, sandbox->id, (Id){ 0 }, RECENT_COMMANDS,
                       take_if_named, &selector, err))
        return false;
    if (id_is_set(out->id))
        return true;
    return selector.tag ? error_set(err, ERR_NOT_FOUND, "no process has the tag %s", selector.tag)
                        : error_set(err, ERR_NOT_FOUND, "no process has the pid %lld",
                                    (long long)selector.pid);
}

static bool add_process(const void *visited, void *processes)
{
    const CommandRecord *record = visited;
    json_t *args = json_copy(record->argv);

    json_array_remove(args, 0);
    json_array_append_new(
        processes, json_pack("{sI ss* s{sO so s{} so}}", "pid", (json_int_t)record->pid, "tag",
                             record->tag, "config", "cmd", json_array_get(record->argv, 0), "args",
                             args, "envs", "cwd", json_text(record->cwd ?: "")));
    return true;
}

bool envd_list(Envd *envd, Error **err)
{
    AUTO_JSON json_t *processes = json_array();

    return processes_list(envd->service, envd->sandbox->org_id, envd->sandbox->id, (Id){ 0 },
                          add_process, processes, err) &&
           api_reply(envd->call, 200, json_pack("{sO}", "processes", processes));
}

static bool deliver(const Envd *envd, const CommandRecord *command, Bytes data, bool is_end,
                    Error **err)
{
    if (!command->takes_input)
        return error_set(err, ERR_PRECONDITION, "process %d was started without stdin",
                         (int)command->pid);
    return input_deliver(envd->service, command, data, is_end, e2b_is_abandoned, envd->call, err);
}

static bool send_input(const Envd *envd, const Fields *in, const CommandRecord *command,
                       Error **err)
{
    const char *key = command->pty ? "pty" : "stdin";
    AUTO_BUFFER Buffer data = { 0 };
    const char *digits = "";
    Fields input;

    if (!field_object(in, "input", FIELD_OPTIONAL, &input, err) ||
        !field_text(&input, key, FIELD_OPTIONAL, 0, SIZE_MAX, &digits, err))
        return false;
    if (field_get(&input, command->pty ? "stdin" : "pty"))
        return field_fail(in, "input", err, ERR_INVALID, "must be %s for this process", key);
    if (!base64_decode(bytes_of_text(digits), &data))
        return field_fail(&input, key, err, ERR_INVALID, "must be base64");
    return !data.len || deliver(envd, command, buffer_bytes(&data), false, err);
}

bool envd_send_input(Envd *envd, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord command = { 0 };

    return envd_find_process(envd, &envd->request, false, &command, err) &&
           send_input(envd, &envd->request, &command, err) &&
           api_reply(envd->call, 200, json_object());
}

bool envd_stream_input(Envd *envd, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord command = { 0 };
    Fields part;

    if (!field_object(&envd->request, "start", FIELD_REQUIRED, &part, err) ||
        !envd_find_process(envd, &part, false, &command, err))
        return false;
    while (connect_receive(envd, err)) {
        if (!envd->request.object)
            return connect_send(envd, json_object());
        if (!field_object(&envd->request, "data", FIELD_OPTIONAL, &part, err) ||
            !send_input(envd, &part, &command, err))
            break;
    }
    return false;
}

bool envd_close_stdin(Envd *envd, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord command = { 0 };

    if (!envd_find_process(envd, &envd->request, false, &command, err))
        return false;
    if (command.pty)
        return error_set(err, ERR_INVALID, "a terminal has no stdin to close; send it Ctrl-D");
    return (!command.takes_input || deliver(envd, &command, (Bytes){ 0 }, true, err)) &&
           api_reply(envd->call, 200, json_object());
}

/* So that the next call finds it gone. */
static void await_end(const Envd *envd, const CommandRecord *command)
{
    AUTO_STREAM Stream *stream =
        stream_open(envd->service, command->org_id, command->id, STREAM_FOLLOW, NULL);
    int64_t deadline = deadline_in(KILL_WAIT);
    JournalEntry entry;

    if (stream)
        stream_skip_past(stream);
    while (stream && clock_monotonic() < deadline &&
           stream_read(stream, deadline, &entry, NULL) == READ_ENTRY)
        continue;
}

bool envd_signal(Envd *envd, Error **err)
{
    static const char *const names[] = { "SIGNAL_SIGKILL", "SIGNAL_SIGTERM", NULL };
    AUTO_COMMAND_RECORD CommandRecord command = { 0 };
    int is_gentle = 0;

    if (!field_enum(&envd->request, "signal", FIELD_REQUIRED, names, &is_gentle, err) ||
        !envd_find_process(envd, &envd->request, false, &command, err) ||
        !processes_signal(envd->service, command.org_id, command.sandbox_id, command.id,
                          is_gentle ? SIGTERM : SIGKILL, err))
        return false;
    if (!is_gentle)
        await_end(envd, &command);
    return api_reply(envd->call, 200, json_object());
}

bool envd_read_size(const Envd *envd, json_t **out, Error **err)
{
    int64_t cols = 0;
    int64_t rows = 0;
    Fields pty;
    Fields size;

    if (!field_object(&envd->request, "pty", FIELD_OPTIONAL, &pty, err) ||
        !field_object(&pty, "size", FIELD_OPTIONAL, &size, err) ||
        !field_int(&size, "cols", FIELD_OPTIONAL, 0, UINT16_MAX, &cols, err) ||
        !field_int(&size, "rows", FIELD_OPTIONAL, 0, UINT16_MAX, &rows, err))
        return false;
    *out = pty.object ? json_pack("{si si}", "cols", (int)(cols ?: 80), "rows", (int)(rows ?: 24))
                      : NULL;
    return true;
}

bool envd_resize(Envd *envd, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord command = { 0 };
    AUTO_JSON json_t *size = NULL;

    if (!envd_read_size(envd, &size, err) ||
        !envd_find_process(envd, &envd->request, false, &command, err))
        return false;
    if (!command.pty)
        return error_set(err, ERR_INVALID, "process %d has no terminal", (int)command.pid);
    AUTO_STREAM Stream *stream =
        stream_open(envd->service, command.org_id, command.id, STREAM_SO_FAR, err);
    if (stream && size)
        stream_resize(stream, (uint16_t)json_get_int(size, "cols"),
                      (uint16_t)json_get_int(size, "rows"));
    return stream && api_reply(envd->call, 200, json_object());
}
