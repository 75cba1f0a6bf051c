/* The agent's ends of a process's three standard streams. */
#pragma once

#include "agent/capture.h"
#include "agent/input.h"

typedef struct {
    Input input;
    Capture captures[2]; /* a terminal uses only the first */
} Streams;

void streams_init(Streams *streams);
/* Fills `ends` with the process's, or -1 where it gets none. The caller closes them, also after a
 * failure, which sets errno. */
bool streams_open(Streams *streams, const LinkMessage *start, OutputQueue *queue, int ends[3]);
/* As LINK_TERMINAL. */
void streams_set_terminal(Streams *streams, uint64_t size);
/* Call before each wait. Gives whether there is no more output to come. */
bool streams_tend(Streams *streams);
/* The process is over. */
void streams_end(Streams *streams);
void streams_close(Streams *streams);
/* Of LINK_START_LOG, until the next call. */
Bytes streams_end_of_log(void);
