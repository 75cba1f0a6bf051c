/* What the spelling of a path says, and what a guest says is there. */
#pragma once

#include <sys/stat.h>

#include "cli/copy/copy.h"

/* Trailing slashes aside. The caller frees these. */
char *path_last(const char *path);
char *path_parent(const char *path);
char *path_join(const char *directory, const char *name);
/* It ends in ".", ".." or is the root, so it has no name to be copied under. */
bool path_means_contents(const char *path);
/* That, or it ends in a slash. */
bool path_means_directory(const char *path);

typedef struct {
    char *path;         /* after the links that were followed */
    struct stat status; /* the mode, size and time */
    char *link;
} GuestFile;

/* ERR_NOT_FOUND if there is nothing. Free the result either way. */
bool guest_stat(const Copy *copy, const char *path, bool follows, GuestFile *out, Error **err);
void guest_file_free(GuestFile *file);
#define AUTO_GUEST_FILE __attribute__((cleanup(guest_file_free)))
/* `route` is "content" or "archive". The caller frees. */
char *guest_url(const Copy *copy, const char *route, const char *path);
