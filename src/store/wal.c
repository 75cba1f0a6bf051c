#include "store/wal.h"

#include <fcntl.h>
#include <stdatomic.h>

#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "store/connection.h"

enum { CHECKPOINT_PAGES = 2000, CATCH_UP_PAGES = 64, CATCH_UP_ROUNDS = 4 };

struct Wal {
    int fd;
    sqlite3 *writer;
    pthread_mutex_t *writer_mutex;
    sqlite3 *copier;
    atomic_uint_fast64_t commits;

    pthread_mutex_t sync_mutex;
    atomic_uint_fast64_t synced_commits;

    pthread_t thread;
    bool has_thread;
    pthread_mutex_t mutex; /* guards all that follows */
    pthread_cond_t changed;
    bool wants_checkpoint;
    bool closing;
};

void wal_recycle(Wal *wal)
{
    LOCK_SCOPE(&wal->mutex);
    wal->wants_checkpoint = true;
    pthread_cond_signal(&wal->changed);
}

static int on_commit(void *argument, sqlite3 *sqlite, const char *name, int pages)
{
    Wal *wal = argument;

    (void)sqlite;
    (void)name;
    wal->commits++;
    if (pages >= CHECKPOINT_PAGES)
        wal_recycle(wal);
    return SQLITE_OK;
}

uint64_t wal_commits(const Wal *wal)
{
    return wal ? wal->commits : 0;
}

void wal_sync(Wal *wal)
{
    uint64_t wanted = wal->commits;
    if (wal->synced_commits >= wanted)
        return;

    LOCK_SCOPE(&wal->sync_mutex);
    if (wal->synced_commits >= wanted)
        return;
    uint64_t covered = wal->commits;
    if (fdatasync(wal->fd) < 0) {
        /* The commit is visible, so a caller that undid its work would remove what the records
         * now name. Ending here is a crash like any other, which the next start mends. */
        log_error("sync the records: %m; the server stops, and sandboxes keep running");
        _exit(EXIT_FAILURE);
    }
    wal->synced_commits = covered;
}

/* The length of the log that was copied, in pages, or -1. */
static int copy_log(Wal *wal)
{
    int pages;
    int code =
        sqlite3_wal_checkpoint_v2(wal->copier, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, &pages);
    if (code == SQLITE_OK)
        return pages;
    log_debug("checkpoint the records: %s", sqlite3_errmsg(wal->copier));
    return -1;
}

/* The log starts over only when all of it has been copied, which a busy writer never allows. So
 * the bulk is copied beside the writer, and only the last few pages with the writer held. */
static bool checkpoint(Wal *wal)
{
    for (int round = 0, before = 0; round < CATCH_UP_ROUNDS; round++) {
        int copied = copy_log(wal);
        if (copied < 0)
            return false;
        if (round > 0 && copied - before <= CATCH_UP_PAGES)
            break;
        before = copied;
    }
    LOCK_SCOPE(wal->writer_mutex);
    return copy_log(wal) >= 0;
}

static bool await_work(Wal *wal, int64_t not_before)
{
    LOCK_SCOPE(&wal->mutex);
    wal->wants_checkpoint = false;
    while (!wal->closing && cond_wait_until(&wal->changed, &wal->mutex, not_before))
        continue;
    while (!wal->closing && !wal->wants_checkpoint)
        pthread_cond_wait(&wal->changed, &wal->mutex);
    return !wal->closing;
}

static void *run_checkpoints(void *argument)
{
    Wal *wal = argument;

    for (int64_t not_before = 0; await_work(wal, not_before);)
        not_before = checkpoint(wal) ? 0 : deadline_in(SECOND);
    return NULL;
}

static bool start(Wal *wal, int dir, const char *name, Error **err)
{
    AUTO_FREE char *log_name = xasprintf("%s-wal", name);
    AUTO_CLOSE int listing = file_open(dir, ".", O_RDONLY | O_DIRECTORY, err);
    if (listing < 0)
        return false;
    wal->fd = file_open(dir, log_name, O_RDONLY, err);
    if (wal->fd < 0)
        return false;
    /* A process that crashed may have left commits that are visible and not yet synced. */
    if (fdatasync(wal->fd) < 0 || fsync(listing) < 0)
        return error_errno(err, "sync");

    wal->copier = sqlite_open_at(dir, name, err);
    wal->has_thread =
        wal->copier && thread_start("checkpoint", run_checkpoints, wal, &wal->thread, err);
    return wal->has_thread;
}

Wal *wal_open(int dir, const char *name, sqlite3 *writer, pthread_mutex_t *writer_mutex,
              Error **err)
{
    Wal *wal = xcalloc(1, sizeof *wal);
    *wal = (Wal){
        .fd = -1,
        .writer = writer,
        .writer_mutex = writer_mutex,
        .sync_mutex = PTHREAD_MUTEX_INITIALIZER,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    if (!start(wal, dir, name, err)) {
        wal_close(wal);
        return NULL;
    }
    sqlite3_wal_hook(writer, on_commit, wal);
    return wal;
}

void wal_close(Wal *wal)
{
    if (!wal)
        return;
    if (wal->has_thread) {
        pthread_mutex_lock(&wal->mutex);
        wal->closing = true;
        pthread_cond_signal(&wal->changed);
        pthread_mutex_unlock(&wal->mutex);
        pthread_join(wal->thread, NULL);
    }
    sqlite3_wal_hook(wal->writer, NULL, NULL);
    sqlite3_close(wal->copier);
    fd_close(&wal->fd);
    free(wal);
}
