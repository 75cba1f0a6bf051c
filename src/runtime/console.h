/* A guest's console through a FIFO, which outlasts the server. What finds it full is dropped, and
 * only the latest output is kept. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

typedef struct {
    int fifo;
    Buffer tail;
} Console;

/* Makes the FIFO in `dir`, and gives the VMM's end or -1. */
int console_create(int dir, Error **err);
bool console_open(Console *console, int dir, Error **err);
void console_close(Console *console);
/* Takes what has been written since the last call. Does not block. */
void console_drain(Console *console);
/* Appends the latest output, but for the lines that contain `noise`. */
void console_read(Console *console, const char *noise, Buffer *out);
