#include <string.h>

#include "api/base64.h"
#include "cli/interrupt.h"
#include "cli/mcp/excerpt.h"
#include "cli/mcp/tool_call.h"
#include "cli/process/follower.h"
#include "cli/sandbox/interpreter.h"

#define SHELL_CHOICE "command -v bash >/dev/null && exec bash -c -- \"$0\"; exec sh -c -- \"$0\""

enum { IMAGES_MAX = 4, DENIALS_MAX = 3 };

/* Without this, a model takes a denial for a passing fault and tries again and again. */
static void explain_denials(ToolCall *call, int64_t since)
{
    AUTO_FREE char *path =
        xasprintf("/v1/sandboxes/%s/network-events?limit=1000", call->sandbox_id);
    AUTO_JSON json_t *page = client_call(call->client, (Transfer){ "GET", .url = path }, NULL);
    AUTO_BUFFER Buffer hosts = { 0 };
    const json_t *event;
    size_t count = 0;
    size_t index;

    json_array_foreach (json_object_get(page, "data"), index, event) {
        Bytes host = bytes_of_text(json_get_text(event, "host") ?: "");
        int64_t time;
        if (!text_equal(json_get_text(event, "verdict"), "denied") ||
            !timestamp_parse(json_get_text(event, "last_time"), &time) || time < since ||
            count++ >= DENIALS_MAX)
            continue;
        buffer_add_text(&hosts, hosts.len ? ", " : "");
        readable_take(&host, 100, &hosts);
    }
    if (count)
        tool_call_say(call,
                      "Network access was denied to: %s. Trying again will not help; only the user "
                      "can allow it.",
                      buffer_text(&hosts));
}

typedef struct {
    Excerpt out;
    Excerpt errors;
    const char *ending;
} Outcome;

static void outcome_free(Outcome *outcome)
{
    excerpt_free(&outcome->out);
    excerpt_free(&outcome->errors);
}

static void allow_cancel(bool allowed)
{
    sigset_t signals = stop_signals();
    sigprocmask(allowed ? SIG_UNBLOCK : SIG_BLOCK, &signals, NULL);
}

static void see_frame(const json_t *frame, void *context)
{
    const char *cause = json_get_text(frame, "cause");
    Outcome *outcome = context;

    if (text_equal(json_get_text(frame, "type"), "process_started"))
        allow_cancel(true);
    if (text_equal(cause, "timeout"))
        outcome->ending =
            " (killed at its timeout; raise timeout_seconds, or run it in the background)";
    if (text_equal(cause, "out_of_memory"))
        outcome->ending = " (the sandbox ran out of memory; work on less at once)";
}

static void take_output(int fd, Bytes data, void *context)
{
    Outcome *outcome = context;
    excerpt_add(fd == STDOUT_FILENO ? &outcome->out : &outcome->errors, data);
}

/* Each stream has half of the budget, and what the other leaves of its own. */
static void add_stream(const char *name, const Excerpt *stream, const Excerpt *other, Buffer *text)
{
    size_t wanted_by_other = excerpt_size(other);

    if (!stream->total)
        return;
    buffer_printf(text, "%s[%s]\n", text->len && text->data[text->len - 1] != '\n' ? "\n" : "",
                  name);
    excerpt_render(stream, stream->limit - MIN_OF(wanted_by_other, stream->limit / 2), text);
}

bool tool_run_command(ToolCall *call, Error **err)
{
    const json_t *given = call->arguments;
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/commands", call->sandbox_id);
    AUTO_JSON json_t *request =
        json_pack("{s[sssO] sO* sO* so}", "command", "sh", "-c", SHELL_CHOICE,
                  json_object_get(given, "command"), "cwd", json_object_get(given, "cwd"), "env",
                  json_object_get(given, "env"), "timeout",
                  json_sprintf("%llds", (long long)json_get_int(given, "timeout_seconds")));
    __attribute__((cleanup(outcome_free)))
    Outcome outcome = { .out.limit = call->budget, .errors.limit = call->budget, .ending = "" };
    Collector collector = { see_frame, take_output, &outcome };
    Id key = id_new();
    AUTO_FOLLOWER Follower follower = { call->client, call->sandbox_id, .collector = &collector,
                                        .create = { "POST", path, .body = request,
                                                    .idempotency_key = key.text } };
    AUTO_BUFFER Buffer text = { 0 };
    int64_t began = clock_wall();

    /* A command can be killed only once it has started, so a cancel waits for that. */
    allow_cancel(false);
    bool has_exited = follow_events(&follower, err);
    if (has_exited) {
        buffer_printf(&text, "exit code %d%s", follower.status, outcome.ending);
    } else if (follower.id) {
        interrupt_hold();
        follower_signal(&follower, SIGKILL);
    }
    add_stream("stdout", &outcome.out, &outcome.errors, &text);
    add_stream("stderr", &outcome.errors, &outcome.out, &text);
    if (text.len)
        tool_call_say(call, "%s", buffer_text(&text));
    call->has_failed = follower.status != 0;
    if (call->has_failed)
        explain_denials(call, began);
    return has_exited;
}

typedef struct {
    ToolCall *call;
    Excerpt text;
    size_t unshown;
    bool timed_out;
} Cell;

static void add_member(Cell *cell, const json_t *event, const char *key, const char *end)
{
    const json_t *text = json_object_get(event, key);

    if (!json_is_string(text))
        return;
    excerpt_add(&cell->text,
                (Bytes){ (const uint8_t *)json_string_value(text), json_string_length(text) });
    excerpt_add(&cell->text, bytes_of_text(end));
}

static void add_image(Cell *cell, const json_t *event)
{
    const char *encoded = json_get_text(event, "png") ?: json_get_text(event, "jpeg");
    AUTO_BUFFER Buffer image = { 0 };

    if (encoded)
        cell->unshown += json_array_size(cell->call->content) >= IMAGES_MAX ||
                         !base64_decode(bytes_of_text(encoded), &image) ||
                         !tool_call_show(cell->call, buffer_bytes(&image));
    else
        cell->unshown += json_get_text(event, "svg") || json_get_text(event, "pdf");
}

static bool take_event(const json_t *event, Bytes line, void *context, Error **err)
{
    const char *type = json_get_text(event, "type");
    Cell *cell = context;

    (void)line;
    (void)err;
    add_member(cell, event, "text", text_equal(type, "result") ? "\n" : "");
    add_image(cell, event);
    if (text_equal(type, "error")) {
        add_member(cell, event, "traceback", "\n");
        cell->timed_out = text_equal(json_get_text(event, "name"), INTERPRETER_TIMEOUT);
        cell->call->has_failed = true;
    }
    return true;
}

bool tool_run_code(ToolCall *call, Error **err)
{
    const json_t *given = call->arguments;
    AUTO_JSON json_t *request =
        json_pack("{sO sO* sO* sO}", "code", json_object_get(given, "code"), "language",
                  json_object_get(given, "language"), "env_vars", json_object_get(given, "env"),
                  "timeout_seconds", json_object_get(given, "timeout_seconds"));
    Cell cell = { call, .text.limit = call->budget };
    AUTO_BUFFER Buffer text = { 0 };
    int64_t began = clock_wall();

    bool has_ended =
        interpreter_run(call->client, call->sandbox_id, request, take_event, &cell, err);
    excerpt_render(&cell.text, call->budget, &text);
    excerpt_free(&cell.text);
    if (text.len || (has_ended && !json_array_size(call->content)))
        tool_call_say(call, "%s", text.len ? buffer_text(&text) : "The code ran, with no output.");
    if (cell.unshown)
        tool_call_say(call,
                      "%zu more images are not shown. A result holds %d, in PNG or JPEG and of at "
                      "most %lld MiB each.",
                      cell.unshown, IMAGES_MAX, IMAGE_MAX / MIB);
    if (cell.timed_out)
        tool_call_say(call, "The code was interrupted at its timeout; raise timeout_seconds.");
    if (has_ended && call->has_failed)
        explain_denials(call, began);
    if (!has_ended && strstr((*err)->text, "no code interpreter"))
        return error_set(err, ERR_INVALID,
                         "this sandbox's template has no code interpreter; use write_file and "
                         "run_command instead");
    return has_ended;
}
