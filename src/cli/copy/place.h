/* Puts a file or a link at a name in a directory. It is made aside and renamed, so that nothing is
 * ever written through what was there, and a failure leaves that as it was. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"

typedef struct {
    int dir; /* borrowed, like the name */
    const char *name;
    int fd;
    char aside[32]; /* empty while there is nothing to remove */
} NewFile;

#define NEW_FILE(directory, file_name)                                                             \
    {                                                                                              \
        .dir = (directory), .name = (file_name), .fd = -1                                          \
    }
/* Takes back a file that was not finished. */
void new_file_free(NewFile *file);
#define AUTO_NEW_FILE __attribute__((cleanup(new_file_free)))

/* Only a regular file or a symbolic link is replaced. */
bool new_file_open(NewFile *file, Error **err);
/* Of the mode, only the permissions are taken. */
bool new_file_finish(NewFile *file, mode_t mode, struct timespec modified, Error **err);
bool place_symlink(int dir, const char *name, const char *target, struct timespec modified,
                   Error **err);
bool place_hard_link(int dir, const char *name, int from_dir, const char *from_name, Error **err);
