/* A process's standard input: a pipe, or a terminal that also has its output. It outlasts the
 * channels that feed it. */
#pragma once

#include "agent/loop.h"
#include "link/message.h"

typedef struct {
    Watch
        watch; /* the pipe's writing end or the terminal's master; -1 once nothing can be written */
    int terminal;     /* kept open, so that a process that closes its own copies is not hung up */
    uint64_t channel; /* the one that may feed it */
    uint64_t taken;
    bool is_in_line;
    bool is_ended;
} Input;

/* Gives the end for the process, for the caller to close, or -1 with errno set. */
int input_open_pipe(Input *input);
/* False with errno set. */
bool input_open_terminal(Input *input, uint64_t size);
void input_resize(Input *input, uint64_t size);

/* How much it took. With no reader left that is all. Otherwise the loop turns once more fits. */
size_t input_write(Input *input, Bytes data);
/* Closes a pipe, and types end-of-file on a terminal. False if that has to wait. */
bool input_end(Input *input);
void input_close(Input *input);
