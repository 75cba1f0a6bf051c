/* `berth exec` and `berth shell`. */
#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/interrupt.h"
#include "cli/process/process.h"
#include "cli/sandbox/lookup.h"
#include "cli/sandbox/requests.h"

static int execute(const Settings *settings, char *const *words, size_t count, ProcessMode mode,
                   Error **err)
{
    AUTO_JSON json_t *request = request_for_command(settings, words, count, err);
    if (!request || !process_check_mode(mode, err))
        return EXIT_USAGE;

    AUTO_CONNECTION Connection connection;
    if (!connection_open(&connection, settings, false, err))
        return EXIT_OWN_FAILURE;
    AUTO_FREE char *id = lookup_sandbox_id(&connection.client, settings->operands.items[0], err);
    if (!id || !interrupt_watch(err))
        return EXIT_OWN_FAILURE;

    mode.sandbox_stays = true;
    int status = process_run(&connection.client, id, request, mode, NULL, err);
    interrupt_pass_on();
    return status;
}

int command_exec(const Settings *settings, Error **err)
{
    ProcessMode mode = { .input = settings->run.interactive,
                         .terminal = settings->run.tty,
                         .detached = settings->run.detach };

    return execute(settings, settings->operands.items + 1, settings->operands.count - 1, mode, err);
}

int command_shell(const Settings *settings, Error **err)
{
    static char *const words[] = { "/bin/sh", "-c",
                                   "command -v bash >/dev/null && exec bash; exec sh" };
    ProcessMode mode = { .input = true, .terminal = isatty(STDIN_FILENO) };

    return execute(settings, words, COUNT_OF(words), mode, err);
}
