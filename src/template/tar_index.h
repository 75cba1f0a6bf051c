/* The entries of a tar in a file, to pick from: a build's context, or what a stage handed over. */
#pragma once

#include "link/tar.h"
#include "template/digest.h"

enum { INDEX_ENTRIES_MAX = 1000000 };

typedef struct {
    TarEntry entry; /* its name is as path_clean leaves it, so "" for the top */
    int64_t offset; /* of a file's content; a hard link is a file with the same offset */
    Digest digest;
    bool is_linked; /* it has several names */
} IndexEntry;

/* Sorted so that a directory's entries follow it. Every directory on the way has one. */
typedef struct {
    IndexEntry *entries;
    size_t count;
} TarIndex;

/* Free it even after a failure. */
bool tar_index_read(int fd, TarIndex *out, Error **err);
void tar_index_free(TarIndex *index);
#define AUTO_TAR_INDEX __attribute__((cleanup(tar_index_free)))

/* Follows symbolic links, as if the top were the root. NULL if nothing is there. */
const IndexEntry *tar_index_resolve(const TarIndex *index, const char *path);
/* The entry after all that lie beneath this one. */
const IndexEntry *tar_index_after(const TarIndex *index, const IndexEntry *top);
/* Whether the file starts as a tar does. */
bool tar_is_at(int fd, int64_t offset);
