/* Paths and directories, as the verbs share them. Failures leave their cause in errno. */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"

/* Absolute, without "." and spare slashes, for the caller to free. It asks no file system. */
char *path_absolute(const char *home, const char *path);
/* What follows the last slash. */
const char *path_name(const char *path);
/* What precedes it, "/" or ".", for the caller to free. */
char *path_parent(const char *path);
/* Appends a name, after a slash if need be. Returns the length to truncate to afterwards. */
size_t path_push(Buffer *path, const char *name);
/* For the caller to free, or NULL. */
char *path_read_link(int dir, const char *name);
/* A directory that is there is fine. EEXIST means that something else is. */
bool path_make_directory(const char *path, bool with_parents);
/* Whether it is in /proc, /sys or the like, where sizes mean nothing and no file can be made. */
bool is_kernel_file(int fd);

/* A directory's entries in byte order, without "." and "..". */
typedef struct {
    int fd;
    struct dirent **items;
    int count;
} Listing;

bool listing_open(Listing *listing, int dir, const char *name, bool follow);
void listing_close(Listing *listing);
#define AUTO_LISTING __attribute__((cleanup(listing_close)))
#define LISTING_INIT                                                                               \
    {                                                                                              \
        .fd = -1                                                                                   \
    }
