/* Runs a command in a sandbox as if it ran here: its streams, exactly and across cut connections,
 * Ctrl-C, and its exit status. */
#pragma once

#include "cli/client.h"

/* As env(1) and timeout(1) have them. */
enum { EXIT_OWN_FAILURE = 125, EXIT_CANNOT_EXECUTE = 126, EXIT_NO_SUCH_PROGRAM = 127 };

/* The sandbox of a `berth run` deletes itself once nothing has attached to it for this long. */
#define RUN_IDLE_TIMEOUT "300s"

typedef struct {
    bool input;         /* pass standard input on */
    bool terminal;      /* give the command a pseudo-terminal */
    bool detached;      /* only start it, and print its id */
    bool sandbox_stays; /* so a command that is given up must be ended */
} ProcessMode;

bool process_check_mode(ProcessMode mode, Error **err);
/* `request` is the body of a create-command, to which the mode is added. Returns the status to exit
 * with, and fills *err where that is not the command's own. `exited` may be NULL. A command that
 * dies of a Ctrl-C leaves that as interrupt_signal(). */
int process_run(Client *client, const char *sandbox_id, json_t *request, ProcessMode mode,
                bool *exited, Error **err);

/* These print the output of a command that has started, and return 0 or the status to fail with. */
int process_replay(Client *client, const char *sandbox_id, const char *id, Error **err);
/* Standard output and then standard error, without waiting for more. */
int process_print_so_far(Client *client, const char *sandbox_id, const char *id, Error **err);
