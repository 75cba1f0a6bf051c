#include <poll.h>

#include "agent/files/verbs.h"
#include "agent/files/watcher.h"

typedef struct {
    Job *job;
    char *root;
} WatchJob;

bool fail_to_watch(Job *job, const char *path)
{
    if (errno == ENOSPC)
        return job_fail(
            job, E2BIG,
            "\"%s\" has more directories than can be watched: %d, or the kernel's limit", path,
            WATCHED_DIRECTORIES_MAX);
    return job_errno(job, "watch", path);
}

static void send_change(void *context, size_t root, const char *path, FileChangeKind kind)
{
    const WatchJob *watch = context;

    (void)root;
    job_send(watch->job,
             &(FileRecord){ .type = FILE_CHANGE, .change = { 1U << kind, 0, watch->root, path } });
}

static void beat(void *context)
{
    job_beat(((WatchJob *)context)->job);
}

/* While the host does not read, events wait in the kernel's queue, which reports its overflow. */
bool verb_watch(Job *job)
{
    AUTO_FREE char *root = path_absolute(job->home, job->request.path);
    WatchJob watch = { job, root };
    AUTO_WATCHER Watcher *watcher =
        watcher_new(&(WatcherConfig){ .changed = send_change,
                                      .scanned = beat,
                                      .context = &watch,
                                      .is_recursive = job->request.flags & FILE_RECURSIVE });

    if (!watcher || !watcher_add_root(watcher, root))
        return fail_to_watch(job, job->request.path);
    job_send(job, &(FileRecord){ .type = FILE_READY });
    while (job_flush(job) && !watcher_lost_root(watcher)) {
        struct pollfd fds[] = { { watcher_descriptor(watcher), POLLIN, 0 },
                                { job->socket, POLLIN, 0 } };
        poll(fds, COUNT_OF(fds), -1);
        FileRecord asked;
        if (fds[1].revents && !job_receive(job, &asked))
            break;
        watcher_read(watcher);
        if (fds[1].revents)
            job_send(job, &(FileRecord){ .type = FILE_CHANGE });
    }
    return !job->cause;
}
