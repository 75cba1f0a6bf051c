/* A file that is being written and has not yet taken its place. It has no name where the file
 * system allows that, so nothing is left however the worker ends. Otherwise it has a hidden one,
 * which SIGTERM removes. A worker has one draft at a time. Failures are in errno. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "base/bytes.h"

typedef struct {
    int fd;
    int dir; /* borrowed */
    char name[32];
} Draft;

#define DRAFT_INIT                                                                                 \
    {                                                                                              \
        .fd = -1                                                                                   \
    }
#define AUTO_DRAFT __attribute__((cleanup(draft_close)))

/* `mode` is as for open. */
bool draft_open(Draft *draft, int dir, mode_t mode);
/* Replaces whatever has that name in the draft's directory, in one step. */
bool draft_publish(Draft *draft, const char *name);
/* One that was not published is gone. */
void draft_close(Draft *draft);

bool is_draft_name(const char *name);

/* As fd_write_all, with the cause in errno. It consumes what was written. */
bool write_fully(int fd, Bytes *data);
