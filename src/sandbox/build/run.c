/* RUN. */
#include <string.h>

#include "sandbox/build/inside.h"
#include "sandbox/commands.h"
#include "sandbox/egress/egress.h"

/* In memory, so that it does not become part of the template. */
#define SCRIPT_PATH "/dev/shm/berth-script"

enum { DENIALS_TOLD = 5, COMMAND_BYTES_MAX = 120 << 10 };

/* As the kernel reads such a line: a program, and at most one argument. */
static json_t *interpreter_command(const char *script)
{
    const char *start = script + strlen("#!");
    start += strspn(start, " \t");
    size_t len = strcspn(start, " \t\n");
    const char *argument = start + len + strspn(start + len, " \t");
    json_t *argv = json_pack("[s%]", start, len);

    if (*argument != '\n')
        json_array_append_new(argv, json_stringn(argument, strcspn(argument, "\n")));
    json_array_append_new(argv, json_string(SCRIPT_PATH));
    return argv;
}

static bool is_lone_heredoc(const char *text, const json_t *heredoc)
{
    AUTO_JSON json_t *words = words_split(text, '\\');

    return text_equal(json_string_value(json_array_get(words, 0)),
                      json_get_text(heredoc, "marker")) &&
           json_array_size(words) == (json_get_bool(heredoc, "is_apart") ? 2 : 1);
}

/* {"argv", "script"?} */
static json_t *read_command(const Scope *scope, const json_t *instruction)
{
    const json_t *heredocs = json_object_get(instruction, "heredocs");
    const char *text = json_get_text(instruction, "text");
    const char *first = json_get_text(json_array_get(heredocs, 0), "content");
    AUTO_BUFFER Buffer whole = { 0 };

    if (is_lone_heredoc(text, json_array_get(heredocs, 0)))
        return text_after(first, "#!")
                   ? json_pack("{so ss}", "argv", interpreter_command(first), "script", first)
                   : json_pack("{so}", "argv", scope_command(scope, NULL, first));
    buffer_add_text(&whole, text);
    for (size_t i = 0; i < json_array_size(heredocs); i++) {
        const json_t *heredoc = json_array_get(heredocs, i);
        buffer_printf(&whole, "\n%s%s", json_get_text(heredoc, "content"),
                      json_get_text(heredoc, "name"));
    }
    return json_pack(
        "{so}", "argv",
        scope_command(scope, json_object_get(instruction, "list"), buffer_text(&whole)));
}

static bool write_script(const FileAccess *access, const char *script, Error **err)
{
    const FileRequest target = { .path = SCRIPT_PATH, .flags = FILE_HAS_MODE, .mode = 0755 };
    AUTO_UPLOAD Upload upload = { 0 };
    FileTotals totals;

    return upload_begin(&upload, access, &(FileRequest){ .verb = FILE_WRITE }, err) &&
           upload_file(&upload, &target, err) &&
           upload_write(&upload, bytes_of_text(script), err) &&
           upload_finish(&upload, &totals, err);
}

static void tell_denials(const BuildStage *stage)
{
    AUTO_JSON json_t *rows =
        egress_events(stage->build->service, stage->sandbox, 0, NETWORK_EVENTS_MAX, NULL);

    for (size_t i = 0, told = 0; i < json_array_size(rows) && told < DENIALS_TOLD; i++) {
        const json_t *event = json_object_get(json_array_get(rows, i), "doc");
        if (!text_equal(json_get_text(event, "verdict"), "denied"))
            continue;
        build_say(stage->build, "the gateway denied %s: %s",
                  json_get_text(event, "host") ?: json_get_text(event, "address") ?: "it",
                  json_get_text(event, "hint") ?: "");
        told++;
    }
}

static bool follow(BuildStage *stage, Stream *stream, Error **err)
{
    JournalEntry entry;

    for (ReadResult result;
         (result = stream_read(stream, deadline_in(BUILD_GLANCE), &entry, err)) != READ_END;) {
        if (result == READ_FAILED || !build_goes_on(stage->build, err))
            return false;
        if (result == READ_ENTRY)
            build_log(stage->build, entry.data);
    }
    AUTO_COMMAND_RECORD CommandRecord ended = stream_command(stream);
    if (ended.status == EXIT_EXITED && ended.exit_code == 0)
        return true;
    tell_denials(stage);
    if (ended.cause == CAUSE_OUT_OF_MEMORY)
        return error_set(err, ERR_PRECONDITION, "the command ran out of memory");
    if (ended.status == EXIT_EXITED)
        return error_set(err, ERR_PRECONDITION, "the command exited with status %d",
                         (int)ended.exit_code);
    return ended.error ? error_from_json(ended.error, err)
                       : error_set(err, ERR_PRECONDITION, "the command was killed by signal %d",
                                   (int)ended.signal);
}

static bool run(BuildStage *stage, void *description, Error **err)
{
    Service *service = stage->build->service;
    const char *script = json_get_text(description, "script");
    AUTO_COMMAND_RECORD CommandRecord created = { 0 };
    FileAccess access;
    Token token;

    if (!stage_make_workdir(stage, scope_user(&stage->scope), err) ||
        !stage_access(stage, &access, err) || (script && !write_script(&access, script, err)))
        return false;
    CommandRecord wanted = { .org_id = BUILDERS,
                             .sandbox_id = stage->sandbox,
                             .argv = json_object_get(description, "argv"),
                             .env = json_object_get(description, "env"),
                             .cwd = (char *)json_get_text(description, "cwd"),
                             .user = (char *)json_get_text(description, "user") };
    AUTO_STREAM Stream *stream =
        commands_create(service, &wanted, &(Idempotency){ 0 }, &created, &token, err)
            ? stream_open(service, BUILDERS, created.id, STREAM_FOLLOW, err)
            : NULL;
    return stream && follow(stage, stream, err);
}

bool step_run(BuildStage *stage, const json_t *instruction, Error **err)
{
    const Scope *scope = &stage->scope;
    AUTO_JSON json_t *description = read_command(scope, instruction);
    const json_t *argv = json_object_get(description, "argv");
    AUTO_FREE char *cwd = scope->starts_at_home && !json_get_text(scope->config, "workdir")
                              ? xstrdup("~/")
                              : scope_path(scope, ".");

    if (!json_array_size(argv) || json_dumpb(argv, NULL, 0, 0) > COMMAND_BYTES_MAX)
        return error_set(err, ERR_INVALID, "a command has 1 byte to %d KiB",
                         COMMAND_BYTES_MAX >> 10);
    json_object_update_new(
        description, json_pack("{so ss ss}", "env", scope_variables(scope), "cwd", cwd, "user",
                               json_get_text(instruction, "user") ?: scope_user(scope)));
    bool has_run = stage_step(stage, json_incref(description), run, description, err);
    /* As under Docker, nothing that a step has started lives on into the next. */
    stage_rest(stage);
    return has_run;
}
