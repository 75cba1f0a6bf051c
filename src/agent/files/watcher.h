/* Changes below some directories, from inotify. */
#pragma once

#include "base/error.h"
#include "link/files.h"

enum { WATCHED_DIRECTORIES_MAX = 32768 };

typedef struct Watcher Watcher;

/* `root` counts those that were added, and `path` is below it, or "" for the root itself. */
typedef struct {
    void (*changed)(void *context, size_t root, const char *path, FileChangeKind kind);
    /* Whether a directory is left unwatched. May be NULL. */
    bool (*skips)(void *context, const char *path);
    /* For each directory that it scans. May be NULL. */
    void (*scanned)(void *context);
    void *context;
    bool is_recursive;
} WatcherConfig;

/* Failures are in errno. ENOSPC is too many directories, for this limit or the kernel's. */
Watcher *watcher_new(const WatcherConfig *config);
void watcher_free(Watcher **watcher);
#define AUTO_WATCHER __attribute__((cleanup(watcher_free)))
/* An absolute path, which may be a file's. It is watched even after ENOSPC, but not all of it. */
bool watcher_add_root(Watcher *watcher, const char *path);

/* Readable when watcher_read has something to report. */
int watcher_descriptor(const Watcher *watcher);
/* Reports what has happened until now, without waiting. */
void watcher_read(Watcher *watcher);
/* Whether a root was removed, moved or unmounted, and so is watched no more. */
bool watcher_lost_root(const Watcher *watcher);
/* Whether directories have appeared that it could not watch. */
bool watcher_is_partial(const Watcher *watcher);
