#include "cli/commands.h"
#include "cli/one_off.h"
#include "cli/process/process.h"
#include "cli/sandbox/requests.h"
#include "cli/template/names.h"
#include "template/manifest.h"

static ProcessMode mode_of(const Settings *settings)
{
    /* Input is on unless it is turned off, so -t alone must also do without a keyboard. */
    return (ProcessMode){
        .input = settings->run.interactive && (!settings->run.tty || isatty(STDIN_FILENO)),
        .terminal = settings->run.tty,
        .sandbox_stays = settings->run.keep,
    };
}

/* With none, the image's ENTRYPOINT and CMD. */
static bool choose_program(const Creation *sandbox, void *command, Error **err)
{
    const char *name = json_get_text(sandbox->request, "template");

    if (json_array_size(json_object_get(command, "command")))
        return true;
    AUTO_JSON json_t *variant = template_variant(sandbox->client, name, err);
    json_object_set_new(command, "command", config_command(json_object_get(variant, "config")));
    return variant && (json_array_size(json_object_get(command, "command")) ||
                       error_set(err, ERR_INVALID,
                                 "expected -- PROGRAM, since %s has no ENTRYPOINT or CMD", name));
}

static int run_program(const Creation *sandbox, const Settings *settings, void *command,
                       bool *exited, Error **err)
{
    return process_run(sandbox->client, sandbox->id, command, mode_of(settings), exited, err);
}

int command_run(const Settings *settings, Error **err)
{
    const TextList *words = &settings->operands;

    if (!words->count && !settings->run.image &&
        text_equal(settings->run.template, DEFAULT_TEMPLATE)) {
        error_fill(err, ERR_INVALID, "expected -- PROGRAM [ARGUMENT...]\nSee `berth run --help`.");
        return EXIT_USAGE;
    }
    AUTO_JSON json_t *command = request_for_command(settings, words->items, words->count, err);
    return command ? one_off_run(settings, &(OneOff){ choose_program, run_program, command }, err)
                   : EXIT_USAGE;
}
