#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/interrupt.h"
#include "cli/process/follower.h"
#include "cli/process/tty.h"
#include "cli/terminal.h"

/* The guest need not know this terminal's own name, and nearly all of them speak this. */
#define GUEST_TERM "xterm-256color"

bool process_check_mode(ProcessMode mode, Error **err)
{
    if (mode.detached && (mode.input || mode.terminal))
        return error_set(err, ERR_INVALID, "-d goes with neither -i nor -t");
    return !mode.terminal || !mode.input || isatty(STDIN_FILENO) ||
           error_set(err, ERR_INVALID, "standard input is not a terminal; leave out -t");
}

static bool input_is_null(void)
{
    struct stat input;
    struct stat null;

    return fstat(STDIN_FILENO, &input) == 0 && stat("/dev/null", &null) == 0 &&
           S_ISCHR(input.st_mode) && input.st_rdev == null.st_rdev;
}

static void ask_for_terminal(json_t *request)
{
    json_t *env = json_object_get(request, "env");

    json_object_set_new(request, "pty", tty_size());
    if (!json_object_get(env, "TERM"))
        json_object_set_new(env, "TERM",
                            json_string(text_equal(getenv("TERM"), "dumb") ? "dumb" : GUEST_TERM));
}

static int status_of_failure(const Follower *follower, const Error *failure)
{
    /* A missing program, directory and sandbox share one code. The words are the agent's. */
    bool names_program = !follower->started && (strstr(failure->text, " the executable \"") ||
                                                strstr(failure->text, " the interpreter of \""));

    /* On a WebSocket, even that code is lost. */
    if (names_program &&
        (failure->kind == ERR_NOT_FOUND || strstr(failure->text, strerror(ENOENT))))
        return EXIT_NO_SUCH_PROGRAM;
    return names_program ? EXIT_CANNOT_EXECUTE : EXIT_OWN_FAILURE;
}

/* It gets what it would have got here. After a second Ctrl-C it has had its chance. */
static void end_command(Follower *follower)
{
    int number = follower->reader_gone ? SIGPIPE : interrupt_signal();

    if (!number || !follower->id || !follower->mode.sandbox_stays)
        return;
    interrupt_hold();
    follower_signal(follower, number == SIGINT                               ? SIGKILL
                              : number == SIGTERM && follower->mode.terminal ? SIGHUP
                                                                             : number);
}

int process_run(Client *client, const char *sandbox_id, json_t *request, ProcessMode mode,
                bool *exited, Error **err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/commands", sandbox_id);
    AUTO_ERROR Error *failure = NULL;
    Id key = id_new();

    mode.input &= !input_is_null();
    if (mode.input)
        json_object_set_new(request, "stdin", json_true());
    if (mode.terminal)
        ask_for_terminal(request);

    AUTO_FOLLOWER Follower follower = { client, sandbox_id, mode,
                                        .create = { "POST", path, .body = request,
                                                    .idempotency_key = key.text } };
    bool done = (mode.input || mode.terminal ? follow_socket : follow_events)(&follower, &failure);
    interrupt_end_diversion(follower.exited && follower.status == 128 + SIGINT);
    if (exited)
        *exited = follower.exited;
    if (done && mode.detached)
        return print_line(follower.id, err) ? EXIT_SUCCESS : EXIT_OWN_FAILURE;
    if (done)
        return follower.status;

    end_command(&follower);
    /* A reader that has had enough, such as head(1), is no failure to report. */
    if (follower.reader_gone)
        return 128 + SIGPIPE;
    int status = status_of_failure(&follower, failure);
    error_move(err, &failure);
    return status;
}

static int status_of_reading(const Follower *follower, Error **failure, Error **err)
{
    if (!*failure || follower->reader_gone)
        return *failure ? 128 + SIGPIPE : EXIT_SUCCESS;
    error_move(err, failure);
    return EXIT_FAILURE;
}

int process_replay(Client *client, const char *sandbox_id, const char *id, Error **err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/commands/%s", sandbox_id, id);
    AUTO_FOLLOWER Follower follower = { client, sandbox_id, .mode.sandbox_stays = true,
                                        .only_reads = true, .create = { "GET", .url = path } };
    AUTO_ERROR Error *failure = NULL;

    follow_events(&follower, &failure);
    return status_of_reading(&follower, &failure, err);
}

typedef struct {
    Follower *follower;
    int fd;
} Printer;

static bool print_body(Body *body, void *context, Error **err)
{
    const Printer *printer = context;
    Bytes piece;

    while (body_read(body, &piece, err) &&
           follower_write(printer->follower, printer->fd, piece, err)) {
        if (!piece.len)
            return true;
    }
    return false;
}

int process_print_so_far(Client *client, const char *sandbox_id, const char *id, Error **err)
{
    Follower follower = { client, sandbox_id, .mode.sandbox_stays = true };
    AUTO_ERROR Error *failure = NULL;

    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO && !failure; fd++) {
        AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/commands/%s/output?stream=%s",
                                         sandbox_id, id, fd == STDOUT_FILENO ? "stdout" : "stderr");
        AUTO_REPLY Reply reply = { 0 };
        Printer printer = { &follower, fd };
        client_send(client, (Transfer){ "GET", path, .reader = print_body, .context = &printer },
                    &reply, &failure);
    }
    return status_of_reading(&follower, &failure, err);
}
