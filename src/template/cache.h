/* The cache directory, which several versions of Berth may share at once. Whatever has its final
 * name is complete and never changes, so only builders lock. docs/architecture.md lists it. */
#pragma once

#include "base/error.h"

enum { CACHE_FORMAT = 1 };

typedef struct {
    const char *path;
    int dir;
    int images;
    int templates;
    int kernels;
    int initramfs;
    int lock; /* -1 until cache_lock */
} Cache;

/* Makes what is missing. NULL on failure. */
Cache *cache_open(const char *path, Error **err);
void cache_close(Cache **cache);
#define AUTO_CACHE __attribute__((cleanup(cache_close)))

/* Makes a directory whatever the umask, or opens one that only root can change: every sandbox runs
 * what is in it. -1 on failure. */
int cache_dir_make(int parent, const char *name, Error **err);

/* Waits for other builders, then holds them off until cache_close. */
bool cache_lock(Cache *cache, Error **err);

/* Under the lock: an empty directory to build in, out of other users' reach. -1 on failure. */
int cache_scratch_make(const Cache *cache, Error **err);
bool cache_scratch_remove(const Cache *cache, Error **err);

/* Makes a finished file read-only and durable under its final name. */
bool cache_publish(int from, const char *name, int to, const char *final_name, Error **err);
