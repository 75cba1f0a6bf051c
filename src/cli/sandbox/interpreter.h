/* Runs code in a sandbox's code interpreter. */
#pragma once

#include "cli/client.h"

/* The `name` of the error with which code ends at its timeout. */
#define INTERPRETER_TIMEOUT "ExecutionTimeout"

/* `event` has a type. `line` is the event as it came, with its line end. */
typedef bool InterpreterHandler(const json_t *event, Bytes line, void *context, Error **err);

/* True once the execution has ended, even with an error of the code's own. Giving up before that
 * interrupts the code. */
bool interpreter_run(Client *client, const char *sandbox_id, const json_t *request,
                     InterpreterHandler *handle, void *context, Error **err);
