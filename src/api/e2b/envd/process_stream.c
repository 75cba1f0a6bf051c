/* Starting a process, and the stream of its events. */
#include <ctype.h>
#include <string.h>

#include "api/base64.h"
#include "api/e2b/envd/envd.h"
#include "api/space/requests.h"
#include "base/utf8.h"

#define KEEP_ALIVE "{\"event\":{\"keepalive\":{}}}"

enum { TAG_MAX = 256 };

typedef struct {
    Envd *envd;
    bool is_terminal;
    Buffer tails[2]; /* of each stream: some clients decode each event alone */
    Buffer event;
} Relay;

static void relay_free(Relay *relay)
{
    buffer_free(&relay->tails[0]);
    buffer_free(&relay->tails[1]);
    buffer_free(&relay->event);
}

static bool send_output(Relay *relay, OutputStream stream, Bytes data, bool is_last)
{
    Buffer *waiting = &relay->tails[stream == STREAM_STDERR];

    buffer_add(waiting, data.data, data.len);
    size_t len = waiting->len - (is_last ? 0 : utf8_unfinished_len(buffer_bytes(waiting)));
    if (!len)
        return true;
    buffer_truncate(&relay->event, 0);
    buffer_printf(&relay->event, "{\"event\":{\"data\":{\"%s\":\"",
                  relay->is_terminal        ? "pty"
                  : stream == STREAM_STDERR ? "stderr"
                                            : "stdout");
    base64_encode((Bytes){ waiting->data, len }, &relay->event);
    buffer_add_text(&relay->event, "\"}}}");
    buffer_consume(waiting, len);
    return connect_send_text(relay->envd, buffer_bytes(&relay->event));
}

static char *status_of(const CommandRecord *ended)
{
    const char *cause = ended->cause == CAUSE_OUT_OF_MEMORY ? " (out of memory)" : "";
    const char *name = sigdescr_np((int)ended->signal) ?: "Unknown";

    return ended->status == EXIT_EXITED
               ? xasprintf("exit status %d%s", (int)ended->exit_code, cause)
               : xasprintf("signal: %c%s%s", tolower((uint8_t)*name), name + 1, cause);
}

static bool send_end(Relay *relay, Stream *stream, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord ended = stream_command(stream);
    AUTO_FREE char *status = status_of(&ended);
    bool has_exited = ended.status == EXIT_EXITED;

    send_output(relay, STREAM_STDOUT, (Bytes){ 0 }, true);
    send_output(relay, STREAM_STDERR, (Bytes){ 0 }, true);
    if (ended.status == EXIT_TIMED_OUT)
        return connect_time_out(err);
    if (ended.status == EXIT_UNKNOWN)
        return error_set(err, ERR_UNAVAILABLE, "The sandbox was not found running: %s",
                         json_get_text(ended.error, "message") ?: "it has stopped");
    return connect_send(relay->envd,
                        json_pack("{s{s{si sb ss ss*}}}", "event", "end", "exitCode",
                                  has_exited ? (int)ended.exit_code : -1, "exited", has_exited,
                                  "status", status, "error", ended.exit_code ? status : NULL));
}

static bool relay_events(Envd *envd, Stream *stream, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord command = stream_command(stream);
    __attribute__((cleanup(relay_free))) Relay relay = { envd, .is_terminal = command.pty };
    JournalEntry entry;

    connect_send(envd, json_pack("{s{s{sI}}}", "event", "start", "pid", (json_int_t)command.pid));
    for (int64_t deadline = 0;;) {
        ReadResult result = stream_read(stream, deadline, &entry, err);
        if (result == READ_END)
            return send_end(&relay, stream, err);
        if (result == READ_FAILED ||
            !(result == READ_ENTRY ? send_output(&relay, entry.stream, entry.data, false) &&
                                         connect_is_in_time(envd, err)
                                   : connect_pause(envd, KEEP_ALIVE, err)))
            return false;
        deadline = result == READ_ENTRY ? 0 : MIN_OF(deadline_in(E2B_GLANCE), envd->deadline);
    }
}

static bool is_login_command(const json_t *argv)
{
    return json_array_size(argv) == 4 &&
           text_equal(json_string_value(json_array_get(argv, 0)), "/bin/bash") &&
           text_equal(json_string_value(json_array_get(argv, 1)), "-l") &&
           text_equal(json_string_value(json_array_get(argv, 2)), "-c");
}

/* A relative one starts at the user's home, whatever the template's directory is. */
static json_t *cwd_of(const char *asked)
{
    if (*asked == '/')
        return json_string(asked + strspn(asked, "/") - 1);
    return *asked ? json_sprintf("~/%s", text_equal(asked, "~") ? "" : text_after(asked, "~/") ?: asked) : NULL;
}

static bool read_start(const Envd *envd, CommandRecord *out, Error **err)
{
    const char *program = NULL;
    const char *cwd = "";
    const char *tag = NULL;
    bool has_stdin = true;
    json_t *args = NULL;
    Fields process;

    if (!field_object(&envd->request, "process", FIELD_REQUIRED, &process, err) ||
        !field_text(&process, "cmd", FIELD_REQUIRED, 1, FILE_PATH_MAX, &program, err) ||
        !field_array(&process, "args", FIELD_OPTIONAL, 0, SIZE_MAX, &args, err) ||
        !field_text(&process, "cwd", FIELD_OPTIONAL, 0, FILE_PATH_MAX, &cwd, err) ||
        !field_text(&envd->request, "tag", FIELD_OPTIONAL, 0, TAG_MAX, &tag, err) ||
        !field_bool(&envd->request, "stdin", FIELD_OPTIONAL, &has_stdin, err))
        return false;
    AUTO_JSON json_t *native =
        json_pack("{s[s] so* sO* so sb}", "command", program, "cwd", cwd_of(cwd), "env",
                  field_get(&process, "envs"), "user", json_text(envd->user), "stdin", has_stdin);
    json_array_extend(json_object_get(native, "command"), args);
    if (!read_command(&(Fields){ .object = native }, out, err) ||
        !envd_read_size(envd, &out->pty, err))
        return false;

    json_t *variables = e2b_variables(envd->sandbox);
    json_object_update_new(variables, out->env);
    out->env = variables;
    out->tag = xstrdup(tag);
    out->timeout = envd->timeout;
    out->keeps_path = is_login_command(out->argv);
    return true;
}

static Stream *start(const Envd *envd, const CommandRecord *wanted, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord created = { 0 };
    Token token;

    return commands_create(envd->service, wanted, &(Idempotency){ 0 }, &created, &token, err)
               ? stream_open(envd->service, wanted->org_id, created.id, STREAM_DRIVE, err)
               : NULL;
}

bool envd_start(Envd *envd, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord wanted = { .org_id = envd->sandbox->org_id,
                                                 .sandbox_id = envd->sandbox->id };
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };

    if (!read_start(envd, &wanted, err))
        return false;
    AUTO_STREAM Stream *stream = start(envd, &wanted, err);
    /* Clients ask for bash whatever the template has. */
    if (!stream && (*err)->kind == ERR_NOT_FOUND && strstr((*err)->text, "/bin/bash")) {
        json_array_set_new(wanted.argv, 0, json_string("/bin/sh"));
        stream = start(envd, &wanted, NULL);
    }
    if (!stream) {
        if (((*err)->kind == ERR_NOT_FOUND || (*err)->kind == ERR_FORBIDDEN) &&
            e2b_check_up(envd->call, wanted.sandbox_id, false, &view, err))
            (*err)->kind = ERR_INVALID;
        return false;
    }
    error_clear(err);
    /* The guest keeps the time, and the stream ends once it has killed the process. */
    envd->deadline = NO_DEADLINE;
    return relay_events(envd, stream, err);
}

bool envd_connect(Envd *envd, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord command = { 0 };
    AUTO_STREAM Stream *stream =
        envd_find_process(envd, &envd->request, true, &command, err)
            ? stream_open(envd->service, command.org_id, command.id, STREAM_FOLLOW, err)
            : NULL;
    if (!stream)
        return false;
    stream_skip_past(stream);
    return relay_events(envd, stream, err);
}
