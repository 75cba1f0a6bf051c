/* `berth run-code`. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "api/base64.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/interrupt.h"
#include "cli/invoker.h"
#include "cli/one_off.h"
#include "cli/process/process.h"
#include "cli/sandbox/interpreter.h"
#include "cli/sandbox/lookup.h"
#include "cli/sandbox/requests.h"
#include "cli/terminal.h"

#define CODE_MAX (16 * MIB)

enum { EXIT_TIMED_OUT = 124 };

typedef struct {
    Client *client;
    const Settings *settings;
    const char *sandbox_id;
    int pictures;
    int status;
} Execution;

static const char *file_of(const Settings *settings)
{
    const char *file = settings->operands.count ? settings->operands.items[0] : NULL;
    return text_equal(file, "-") ? NULL : file;
}

static const char *language_of(const Settings *settings)
{
    static const char *const endings[][2] = { { ".js", "javascript" },
                                              { ".mjs", "javascript" },
                                              { ".ts", "typescript" },
                                              { ".sh", "bash" } };
    const char *ending = strrchr(file_of(settings) ?: "", '.');

    for (size_t i = 0; !settings->code.language && i < COUNT_OF(endings); i++) {
        if (text_equal(ending, endings[i][0]))
            return endings[i][1];
    }
    return settings->code.language;
}

static json_t *request_of(const Settings *settings, Error **err)
{
    const char *file = file_of(settings);
    AUTO_JSON json_t *request = json_pack("{s{} sf}", "env_vars", "timeout_seconds",
                                          (double)settings->run.timeout / SECOND);
    AUTO_BUFFER Buffer code = { 0 };

    if (settings->code.text)
        buffer_add_text(&code, settings->code.text);
    else if (file ? !file_read(AT_FDCWD, file, CODE_MAX, &code, err)
                  : !interrupt_await(STDIN_FILENO, err) ||
                        !fd_read_rest(STDIN_FILENO, CODE_MAX, &code, err))
        return NULL;
    const char *text = text_after(buffer_text(&code), "\xef\xbb\xbf") ?: buffer_text(&code);
    json_t *whole = strlen(buffer_text(&code)) == code.len ? json_string(text) : NULL;
    if (json_object_set_new(request, "code", whole) < 0)
        error_fill(err, ERR_INVALID, "the code is not text in UTF-8");
    return whole && request_set_text(request, "language", language_of(settings), err) &&
                   request_set_pairs(request, "env_vars", &settings->run.env, err)
               ? TAKE(request)
               : NULL;
}

static bool save_picture(Execution *execution, const char *kind, const char *content, Error **err)
{
    const char *place = execution->settings->code.results;
    AUTO_FREE char *name = xasprintf("result-%d.%s", ++execution->pictures, kind);
    AUTO_BUFFER Buffer data = { 0 };

    if (!place) {
        if (execution->pictures == 1 && !execution->settings->json)
            say("the code has shown a picture; --results DIR saves it");
        return true;
    }
    if (text_equal(kind, "svg"))
        buffer_add_text(&data, content);
    else if (!base64_decode(bytes_of_text(content), &data))
        return error_set(err, ERR_INVALID, "a picture is not in base64");
    AUTO_CLOSE int dir = dir_make(AT_FDCWD, place, 0777, err);
    if (dir < 0 || !file_replace(dir, name, buffer_bytes(&data), 0644, err))
        return error_wrap(err, "--results");
    say("saved %s/%s", place, name);
    return true;
}

static bool write_member(int fd, const json_t *event, const char *key, const char *end, Error **err)
{
    const json_t *text = json_object_get(event, key);
    return !json_is_string(text) ||
           (fd_write_all(fd, json_string_value(text), json_string_length(text), err) &&
            fd_write_all(fd, end, strlen(end), err));
}

static bool show(const json_t *event, const char *type, Error **err)
{
    if (text_equal(type, "error"))
        return write_member(STDERR_FILENO, event, "traceback", "\n", err);
    return write_member(text_equal(type, "stderr") ? STDERR_FILENO : STDOUT_FILENO, event, "text",
                        text_equal(type, "result") ? "\n" : "", err);
}

static bool take_event(const json_t *event, Bytes line, void *context, Error **err)
{
    static const char *const pictures[] = { "png", "svg", "jpeg", "pdf" };
    const char *type = json_get_text(event, "type");
    Execution *execution = context;

    if (text_equal(type, "error"))
        execution->status = text_equal(json_get_text(event, "name"), INTERPRETER_TIMEOUT)
                                ? EXIT_TIMED_OUT
                                : EXIT_FAILURE;
    for (size_t i = 0; i < COUNT_OF(pictures); i++) {
        const char *content = json_get_text(event, pictures[i]);
        if (content && !save_picture(execution, pictures[i], content, err))
            return false;
        if (content)
            break;
    }
    if (!execution->settings->json)
        return show(event, type, err);
    AUTO_FREE char *text = xstrndup((const char *)line.data, line.len - 1);
    return text_equal(type, "keepalive") || print_line(text, err);
}

/* It may run in a child, so the code's own failure comes back as an error without text. */
static bool execute(void *context, Error **err)
{
    Execution *execution = context;
    AUTO_JSON json_t *request = request_of(execution->settings, err);

    if (!request || !interpreter_run(execution->client, execution->sandbox_id, request, take_event,
                                     execution, err))
        return false;
    return !execution->status ||
           error_set(err, execution->status == EXIT_FAILURE ? ERR_INVALID : ERR_TIMEOUT, "%s", "");
}

static int run_in(Client *client, const char *id, const Settings *settings, bool *exited,
                  Error **err)
{
    Execution execution = { client, settings, .sandbox_id = id };

    *exited = invoker_run(settings, execute, &execution, err);
    if (*exited || !*err || *(*err)->text)
        return *exited ? EXIT_SUCCESS : EXIT_OWN_FAILURE;
    int status = (*err)->kind == ERR_TIMEOUT ? EXIT_TIMED_OUT : EXIT_FAILURE;
    error_clear(err);
    *exited = true;
    return status;
}

static int run_in_new(const Creation *sandbox, const Settings *settings, void *unused, bool *exited,
                      Error **err)
{
    (void)unused;
    return run_in(sandbox->client, sandbox->id, settings, exited, err);
}

static bool describes_new_sandbox(const Settings *settings)
{
    AUTO_JSON json_t *request = request_for_sandbox(settings, NULL);

    return !request || json_object_get(request, "network_policy") || settings->run.runtime ||
           settings->run.name || settings->run.labels.count || settings->run.vcpu ||
           settings->run.memory_mib || settings->run.disk_mib ||
           settings->run.egress_profiles.count || settings->run.inputs.count ||
           settings->run.outputs.count || settings->run.record;
}

int command_run_code(const Settings *settings, Error **err)
{
    bool exited;

    if (settings->code.text && settings->operands.count)
        error_fill(err, ERR_INVALID, "--code cannot go with a file");
    else if (settings->code.sandbox && describes_new_sandbox(settings))
        error_fill(err, ERR_INVALID, "--sandbox cannot go with the options for a new sandbox");
    if (*err)
        return EXIT_USAGE;
    if (!settings->code.sandbox)
        return one_off_run(settings, &(OneOff){ .perform = run_in_new }, err);

    AUTO_CONNECTION Connection connection;
    AUTO_FREE char *id = connection_open(&connection, settings, false, err)
                             ? lookup_sandbox_id(&connection.client, settings->code.sandbox, err)
                             : NULL;
    return id ? run_in(&connection.client, id, settings, &exited, err) : EXIT_OWN_FAILURE;
}
