/* Where a backup goes: standard output, or a private file that gets its name once it is whole. */
#pragma once

#include "base/error.h"

typedef struct {
    int fd;
    int dir; /* -1 for standard output */
    char *name;
    char *aside;
    bool is_aside; /* the file has that name for now */
} Output;

#define OUTPUT_NONE ((Output){ .fd = -1, .dir = -1 })

/* "-" is standard output. */
bool output_open(Output *output, const char *path, Error **err);
bool output_publish(Output *output, Error **err);
void output_free(Output *output);
#define AUTO_OUTPUT __attribute__((cleanup(output_free)))
