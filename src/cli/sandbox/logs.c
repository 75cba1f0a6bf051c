/* `berth logs`: the output of a sandbox's commands, the oldest first. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/egress/events.h"
#include "cli/process/process.h"
#include "cli/sandbox/lookup.h"
#include "cli/terminal.h"

#define LIST_INTERVAL (1 * SECOND)

typedef struct {
    Client *client;
    const Settings *settings;
    const char *sandbox_id;
    json_t *seen;     /* the ids of the commands that are dealt with */
    size_t followers; /* a child process for each command that runs */
    int status;
} Logs;

static int show(const Logs *logs, const char *id, bool to_its_end)
{
    AUTO_ERROR Error *failure = NULL;
    int status = to_its_end ? process_replay(logs->client, logs->sandbox_id, id, &failure)
                            : process_print_so_far(logs->client, logs->sandbox_id, id, &failure);

    if (failure)
        say("%s: %s", id, failure->text);
    return status;
}

static bool start_follower(Logs *logs, const char *id, Error **err)
{
    pid_t parent = getpid();
    pid_t child = fork();

    if (child < 0)
        return error_errno(err, "follow %s", id);
    if (child == 0) {
        bool is_tied = prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent;
        _exit(is_tied ? show(logs, id, true) : EXIT_FAILURE);
    }
    logs->followers++;
    return true;
}

static bool is_reader_gone(const Logs *logs)
{
    return logs->status == 128 + SIGPIPE;
}

static void note_status(Logs *logs, int status)
{
    logs->status = MAX_OF(logs->status, status);
}

/* A command that has not started is left alone, since attaching would start it. */
static bool show_if_new(Logs *logs, const json_t *command, Error **err)
{
    const char *id = json_get_text(command, command_kind.id_key);
    const char *state = json_get_text(command, "state");
    bool runs = text_equal(state, "open");

    if ((!runs && !text_equal(state, "closed")) || json_object_get(logs->seen, id))
        return true;
    json_object_set_new(logs->seen, id, json_true());
    if (runs && logs->settings->follow)
        return start_follower(logs, id, err);
    note_status(logs, show(logs, id, !runs));
    return true;
}

static bool show_new(Logs *logs, Error **err)
{
    const TextList *operands = &logs->settings->operands;
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/commands", logs->sandbox_id);
    AUTO_JSON json_t *commands = lookup_list(logs->client, &command_kind, path, err);

    if (!commands)
        return false;
    if (operands->count > 1) {
        const json_t *chosen = lookup_match(&command_kind, commands, operands->items[1], err);
        return chosen && show_if_new(logs, chosen, err);
    }
    for (size_t i = json_array_size(commands); i > 0 && !is_reader_gone(logs); i--) {
        if (!show_if_new(logs, json_array_get(commands, i - 1), err))
            return false;
    }
    return true;
}

static void await_followers(Logs *logs, const sigset_t *child_ended)
{
    struct timespec interval = timespec_of(LIST_INTERVAL);
    int status;

    sigtimedwait(child_ended, NULL, &interval);
    for (; logs->followers && waitpid(-1, &status, WNOHANG) > 0; logs->followers--)
        note_status(logs, WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
}

int command_logs(const Settings *settings, Error **err)
{
    if (settings->of_network ? settings->operands.count > 1 : settings->json) {
        error_fill(err, ERR_INVALID,
                   settings->of_network ? "--network takes no command's id"
                                        : "--json needs --network");
        return EXIT_USAGE;
    }
    AUTO_CONNECTION Connection connection;
    if (!connection_open(&connection, settings, false, err))
        return EXIT_FAILURE;
    AUTO_FREE char *id = lookup_sandbox_id(&connection.client, settings->operands.items[0], err);
    if (!id || settings->of_network)
        return exit_status(id && network_events_print(&connection.client, settings, id, err));

    AUTO_JSON json_t *seen = json_object();
    Logs logs = { &connection.client, settings, id, .seen = seen };
    sigset_t child_ended;
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_ended, NULL);

    while (!is_reader_gone(&logs)) {
        if (!show_new(&logs, err))
            return EXIT_FAILURE;
        if (!logs.followers)
            break;
        await_followers(&logs, &child_ended);
    }
    return logs.status;
}
