/* Reads one of a process's pipes, or its terminal, into its output queue. */
#pragma once

#include "agent/loop.h"
#include "agent/output.h"

typedef struct {
    Watch pipe;
    OutputQueue *queue;
    OutputStream stream;
    int64_t tail_deadline;
    bool is_terminal;
    bool widened;
    bool ending;
    size_t owed; /* when ending: bytes in the pipe that still count as output */
} Capture;

/* Makes the pipe and returns its writing end, or -1 with errno set. */
int capture_open(Capture *capture, OutputQueue *queue, int stream);
/* Reads a copy of that non-blocking master. False with errno set. */
bool capture_open_terminal(Capture *capture, OutputQueue *queue, int master);
/* Call before each wait: pauses or resumes reading, and keeps the tail's deadline. */
void capture_tend(Capture *capture);
/* The process is over: what the pipe holds now is the last of its output. */
void capture_end(Capture *capture);
bool capture_is_done(const Capture *capture);
void capture_close(Capture *capture);
