#include "agent/files/tracker.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "agent/account_files.h"
#include "agent/files/change_log.h"
#include "agent/files/verbs.h"
#include "agent/files/watcher.h"
#include "base/clock.h"
#include "base/id.h"

enum { CALL_MAX = FILE_RECORD_MAX };

typedef struct {
    Buffer roots; /* these three are strings that each end in a NUL; the roots are absolute */
    Buffer includes;
    Buffer excludes;
    Watcher *watcher;
    Job *starter; /* during the first scan */
    ChangeLog log;
    uint64_t epoch;
    int64_t since;
} Tracker;

typedef union {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
} PassedSocket;

int tracker_submit(int control, Bytes user, Bytes request, int socket)
{
    struct iovec parts[] = { { (void *)user.data, user.len },
                             { (char[]){ 0 }, 1 },
                             { (void *)request.data, request.len } };
    PassedSocket passed = { .header = { CMSG_LEN(sizeof socket), SOL_SOCKET, SCM_RIGHTS } };
    struct msghdr message = { .msg_iov = parts,
                              .msg_iovlen = COUNT_OF(parts),
                              .msg_control = &passed,
                              .msg_controllen = sizeof passed };

    memcpy(CMSG_DATA(&passed.header), &socket, sizeof socket);
    return sendmsg(control, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static void tracker_free(Tracker **tracker)
{
    Tracker *freed = TAKE(*tracker);
    if (!freed)
        return;
    watcher_free(&freed->watcher);
    change_log_free(&freed->log);
    buffer_free(&freed->roots);
    buffer_free(&freed->includes);
    buffer_free(&freed->excludes);
    free(freed);
}

static bool is_excluded(void *context, const char *path)
{
    return globs_match(buffer_bytes(&((Tracker *)context)->excludes), path);
}

static void note_change(void *context, size_t root, const char *path, FileChangeKind kind)
{
    Tracker *tracker = context;
    Bytes includes = buffer_bytes(&tracker->includes);

    if (kind == FILE_OVERFLOW ||
        (*path && !is_excluded(tracker, path) && (!includes.len || globs_match(includes, path))))
        change_log_note(&tracker->log, root, path, kind, clock_wall());
}

static void beat(void *context)
{
    const Tracker *tracker = context;

    if (tracker->starter)
        job_beat(tracker->starter);
}

static bool resolve_roots(Job *job, const char *user, Buffer *out)
{
    Bytes roots = job->request.roots.len ? job->request.roots : (Bytes){ (const uint8_t *)".", 2 };
    AUTO_ERROR Error *err = NULL;
    Account account;
    struct stat status;

    if (!account_look_up(user, &account, &err))
        return job_fail(job, EINVAL, "%s", err->text);
    for (const char *asked; (asked = file_take_text(&roots));) {
        AUTO_FREE char *root = path_absolute(account.home, asked);
        if (stat(root, &status) < 0)
            fail_to_watch(job, root);
        else if (!S_ISDIR(status.st_mode))
            job_set_failure(job, EINVAL, "\"%s\" is not a directory", root);
        buffer_add(out, root, strlen(root) + 1);
    }
    account_free(&account);
    return !job->cause;
}

static bool is_same(const Buffer *a, const Buffer *b)
{
    return a->len == b->len && (!a->len || memcmp(a->data, b->data, a->len) == 0);
}

static bool start_watching(Job *job, Tracker *tracker)
{
    Bytes roots = buffer_bytes(&tracker->roots);

    tracker->watcher = watcher_new(&(WatcherConfig){ .changed = note_change,
                                                     .skips = is_excluded,
                                                     .scanned = beat,
                                                     .context = tracker,
                                                     .is_recursive = true });
    tracker->starter = job;
    for (const char *root; (root = file_take_text(&roots));) {
        if (!tracker->watcher || !watcher_add_root(tracker->watcher, root))
            return fail_to_watch(job, root);
    }
    tracker->starter = NULL;
    tracker->since = clock_wall();
    random_fill(&tracker->epoch, sizeof tracker->epoch);
    return true;
}

/* The same settings again keep the log, and a failure keeps the earlier ones. */
static bool enable(Job *job, const char *user, Tracker **current)
{
    __attribute__((cleanup(tracker_free))) Tracker *tracker = xcalloc(1, sizeof *tracker);
    const Tracker *old = *current;

    change_log_init(&tracker->log);
    buffer_add(&tracker->includes, job->request.includes.data, job->request.includes.len);
    buffer_add(&tracker->excludes, job->request.excludes.data, job->request.excludes.len);
    if (!resolve_roots(job, user, &tracker->roots))
        return false;
    if (old && !watcher_lost_root(old->watcher) && !watcher_is_partial(old->watcher) &&
        is_same(&old->roots, &tracker->roots) && is_same(&old->includes, &tracker->includes) &&
        is_same(&old->excludes, &tracker->excludes))
        return true;
    if (!start_watching(job, tracker))
        return false;
    tracker_free(current);
    *current = TAKE(tracker);
    return true;
}

static bool send_changes(Job *job, const Tracker *tracker, uint64_t position, int64_t time)
{
    const char *roots[FILE_ROOTS_MAX];
    Bytes rest = buffer_bytes(&tracker->roots);
    const LoggedChange *change;

    for (size_t i = 0; i < COUNT_OF(roots); i++)
        roots[i] = file_take_text(&rest);
    TAILQ_FOREACH(change, &tracker->log.changes, in_order)
    {
        FileChange sent = { change_kinds_since(change, position, time), (uint64_t)change->time,
                            roots[change->root], change->path };
        if (sent.kinds && !job_send(job, &(FileRecord){ .type = FILE_CHANGE, .change = sent }))
            return false;
    }
    return true;
}

static bool answer(Job *job, const Tracker *tracker)
{
    const FileRequest *request = &job->request;
    const ChangeLog *log = &tracker->log;
    int64_t given = (int64_t)MIN_OF(request->offset, INT64_MAX);
    int64_t time = request->flags & FILE_BY_AGE    ? clock_wall() - given
                   : request->flags & FILE_BY_TIME ? given
                                                   : 0;
    /* It is from before a restart or a rollback, so what came since is unknown. */
    bool is_stale = request->flags & FILE_BY_CURSOR &&
                    (request->length != tracker->epoch || request->offset > log->position);
    uint64_t position = request->flags & FILE_BY_CURSOR && !is_stale ? request->offset : 0;
    FileTracking tracking = {
        .observed_since = (uint64_t)tracker->since,
        .retained_since = (uint64_t)MAX_OF(tracker->since, log->lost_time),
        .epoch = tracker->epoch,
        .position = log->position,
        .overflowed = is_stale || watcher_lost_root(tracker->watcher) ||
                      watcher_is_partial(tracker->watcher) ||
                      (log->lost_position > position && log->lost_time >= time),
    };

    return job_send(job, &(FileRecord){ .type = FILE_TRACKING, .tracking = tracking }) &&
           (request->verb != FILE_CHANGES_QUERY || send_changes(job, tracker, position, time));
}

bool verb_untracked(Job *job)
{
    return job_send(job, &(FileRecord){ .type = FILE_TRACKING });
}

static bool serve_call(int control, Tracker **tracker)
{
    AUTO_FREE uint8_t *data = xrealloc(NULL, CALL_MAX, 1);
    PassedSocket passed = { 0 };
    struct msghdr message = { .msg_iov = &(struct iovec){ data, CALL_MAX },
                              .msg_iovlen = 1,
                              .msg_control = &passed,
                              .msg_controllen = sizeof passed };
    ssize_t got = recvmsg(control, &message, 0);
    AUTO_CLOSE int socket = -1;

    if (got <= 0 || !CMSG_FIRSTHDR(&message))
        return false;
    memcpy(&socket, CMSG_DATA(&passed.header), sizeof socket);
    Bytes call = { data, (size_t)got };
    const char *user = file_take_text(&call);
    Job job = { .socket = socket };
    if (!user || !file_request_decode(call, &job.request))
        job_set_failure(&job, EPROTO, "the host sent a damaged request");
    else if (job.request.verb != FILE_CHANGES_ENABLE || enable(&job, user, tracker))
        *tracker ? answer(&job, *tracker) : verb_untracked(&job);
    job_finish(&job);
    return true;
}

/* Events go first, so that an answer has every change that was made before its call. */
void tracker_run(int control)
{
    __attribute__((cleanup(tracker_free))) Tracker *tracker = NULL;

    for (;;) {
        struct pollfd fds[] = { { control, POLLIN, 0 },
                                { tracker ? watcher_descriptor(tracker->watcher) : -1, POLLIN,
                                  0 } };
        poll(fds, COUNT_OF(fds), -1);
        if (tracker)
            watcher_read(tracker->watcher);
        if (fds[0].revents && !serve_call(control, &tracker))
            return;
    }
}
