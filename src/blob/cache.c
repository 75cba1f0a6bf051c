#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/thread.h"
#include "blob/inside.h"

struct ChunkCache {
    int dir;
    int64_t limit;
    pthread_mutex_t lock; /* guards the size, and the names in the directory */
    int64_t size;
};

typedef struct {
    const char *name;
    int64_t size;
    int64_t used_at;
} Entry;

static int64_t room_for(int64_t len)
{
    return (len + PIECE_BYTES - 1) / PIECE_BYTES * PIECE_BYTES;
}

static int by_use(const void *a, const void *b)
{
    int64_t first = ((const Entry *)a)->used_at;
    int64_t second = ((const Entry *)b)->used_at;
    return (first > second) - (first < second);
}

/* With the lock. Counts the files anew, and removes the least recently used. */
static void shrink(ChunkCache *cache, int64_t goal)
{
    AUTO_NAMES char **names = dir_list(cache->dir, ".", NULL);
    AUTO_BUFFER Buffer list = { 0 };
    struct stat status;

    if (!names)
        return;
    cache->size = 0;
    for (char **name = names; *name; name++) {
        if (fstatat(cache->dir, *name, &status, 0) < 0)
            continue;
        Entry entry = { *name, room_for(status.st_size),
                        status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec };
        buffer_add(&list, &entry, sizeof entry);
        cache->size += entry.size;
    }
    Entry *entries = (Entry *)list.data;
    size_t count = list.len / sizeof *entries;
    if (count)
        qsort(entries, count, sizeof *entries, by_use);
    for (size_t i = 0; i < count && cache->size > goal; i++)
        cache->size -= unlinkat(cache->dir, entries[i].name, 0) == 0 ? entries[i].size : 0;
}

ChunkCache *chunk_cache_open(int dir, int64_t limit, Error **err)
{
    int own = file_open(dir, ".", O_RDONLY | O_DIRECTORY, err);
    if (own < 0)
        return NULL;

    ChunkCache *cache = xcalloc(1, sizeof *cache);
    *cache = (ChunkCache){ own, limit, PTHREAD_MUTEX_INITIALIZER, 0 };
    shrink(cache, limit);
    return cache;
}

void chunk_cache_close(ChunkCache *cache)
{
    if (cache)
        close(cache->dir);
    free(cache);
}

bool chunk_cache_read(ChunkCache *cache, const char *name, size_t max, Buffer *out)
{
    if (!file_read(cache->dir, name, max, out, NULL))
        return false;
    utimensat(cache->dir, name, NULL, 0);
    return true;
}

/* Nothing is synced or written aside: a torn copy fails to open, like any damaged one. */
void chunk_cache_write(ChunkCache *cache, const char *name, Bytes content)
{
    int64_t room = room_for((int64_t)content.len);
    LOCK_SCOPE(&cache->lock);

    if (room > cache->limit / 2)
        return;
    if (cache->size + room > cache->limit)
        shrink(cache, cache->limit / 4 * 3 - room);
    AUTO_CLOSE int file = file_open(cache->dir, name, O_WRONLY | O_CREAT | O_EXCL, NULL);
    if (file >= 0 && fd_write_all(file, content.data, content.len, NULL))
        cache->size += room;
    else if (file >= 0)
        unlinkat(cache->dir, name, 0);
}

void chunk_cache_forget(ChunkCache *cache, const char *name)
{
    struct stat status;
    LOCK_SCOPE(&cache->lock);

    if (fstatat(cache->dir, name, &status, 0) == 0 && unlinkat(cache->dir, name, 0) == 0)
        cache->size -= room_for(status.st_size);
}

int64_t chunk_cache_size(ChunkCache *cache)
{
    LOCK_SCOPE(&cache->lock);
    return cache->size;
}
