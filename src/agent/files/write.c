#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/xattr.h>

#include "agent/files/describe.h"
#include "agent/files/draft.h"
#include "agent/files/paths.h"
#include "agent/files/verbs.h"

enum { LINKS_MAX = 40, OPEN_FLAGS = O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC };

typedef struct {
    const char *path; /* as it was asked for */
    uint64_t flags;
    mode_t mode;
    int dir; /* with `name`, where the links lead */
    const char *name;
    bool exists;
    struct stat old;
} Target;

static bool fail(Job *job, const Target *target)
{
    return job_errno(job, "write", target->path);
}

/* Up to the FILE_COMMIT. */
static bool receive_content(Job *job, const Target *target, int fd, uint64_t *len)
{
    FileRecord record;

    AUTO_FREE char *path = path_absolute(job->home, target->path);
    if (target->flags & FILE_ANNOUNCE &&
        !(job_send(job, &(FileRecord){ .type = FILE_READY, .extent.path = path }) &&
          job_flush(job)))
        return false;
    while (job_receive(job, &record)) {
        if (record.type != FILE_DATA)
            return record.type == FILE_COMMIT || job_fail(job, EPROTO, "a file was left open");
        *len += record.data.len;
        if (!write_fully(fd, &record.data)) {
            *len -= record.data.len;
            return fail(job, target);
        }
        if (!job_beat(job))
            return false;
    }
    return false;
}

/* The agent ends a worker whose client has gone, and that must not leave half a change in place.
 * The socket is closed too, so a wait for the host still ends. */
static bool mask_termination(int how)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    return sigprocmask(how, &signals, NULL) == 0;
}

static void allow_termination(const bool *was_deferred)
{
    if (*was_deferred)
        mask_termination(SIG_UNBLOCK);
}
#define DEFER_TERMINATION                                                                          \
    __attribute__((cleanup(allow_termination), unused)) const bool is_deferred =                   \
        mask_termination(SIG_BLOCK)

static bool apply_mode(Job *job, const Target *target, int fd)
{
    return !(target->flags & FILE_HAS_MODE) || fchmod(fd, target->mode) == 0 || fail(job, target);
}

static bool append(Job *job, const Target *target, uint64_t *len)
{
    AUTO_CLOSE int fd = openat(target->dir, target->name, OPEN_FLAGS | O_APPEND | O_CREAT, 0666);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return fail(job, target);
    DEFER_TERMINATION;
    if (require_regular(job, target->path, status.st_mode) && receive_content(job, target, fd, len))
        return apply_mode(job, target, fd);
    /* Half an append is taken back, unless somebody else has written too. */
    if (*len && lseek(fd, 0, SEEK_END) == status.st_size + (off_t)*len &&
        ftruncate(fd, status.st_size) < 0)
        return fail(job, target);
    return false;
}

/* The space is claimed first, so that a full disk still leaves the old content. */
static bool copy_over(Job *job, const Target *target, int from, int to, uint64_t len)
{
    AUTO_FREE uint8_t *block = xrealloc(NULL, FILE_RECORD_MAX, 1);
    bool is_stored = !is_kernel_file(to);

    if (is_stored && len && fallocate(to, FALLOC_FL_KEEP_SIZE, 0, (off_t)len) < 0 &&
        errno != EOPNOTSUPP)
        return fail(job, target);
    DEFER_TERMINATION;
    for (uint64_t done = 0; done < len;) {
        ssize_t got = pread(from, block, FILE_RECORD_MAX, (off_t)done);
        if (got <= 0 || !write_fully(to, &(Bytes){ block, (size_t)got }))
            return fail(job, target);
        done += (uint64_t)got;
        job_beat(job); /* with or without the host, stopping now would be the worst outcome */
    }
    return !is_stored || ftruncate(to, (off_t)len) == 0 || fail(job, target);
}

/* For a file that the user may write but not replace. It is touched only once all has arrived. */
static bool overwrite(Job *job, const Target *target, uint64_t *len)
{
    AUTO_CLOSE int fd = openat(target->dir, target->name, OPEN_FLAGS);
    if (fd < 0)
        return fail(job, target);
    AUTO_CLOSE int tmp = open("/tmp", O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_DRAFT Draft spool = DRAFT_INIT;
    if (!draft_open(&spool, tmp, 0600))
        return job_errno(job, "use /tmp to write", target->path);
    return receive_content(job, target, spool.fd, len) && apply_mode(job, target, fd) &&
           copy_over(job, target, spool.fd, fd, *len);
}

/* ACLs are among them. Capabilities are not kept, as after any write. */
static void copy_attributes(const Target *target, int to)
{
    AUTO_CLOSE int from =
        openat(target->dir, target->name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    static char names[XATTR_LIST_MAX];
    static char value[XATTR_SIZE_MAX];
    ssize_t len = flistxattr(from, names, sizeof names);
    Bytes list = { (const uint8_t *)names, (size_t)MAX_OF(len, 0) };

    for (const char *name; (name = file_take_text(&list));) {
        ssize_t size = fgetxattr(from, name, value, sizeof value);
        if (size >= 0 && !text_equal(name, "security.capability"))
            fsetxattr(to, name, value, (size_t)size, 0);
    }
}

static bool is_mount_point(const Target *target)
{
    struct statx status;
    return statx(target->dir, target->name, 0, 0, &status) == 0 &&
           status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static bool create(Job *job, const Target *target, uint64_t *len)
{
    AUTO_DRAFT Draft draft = DRAFT_INIT;

    if (!draft_open(&draft, target->dir, target->flags & FILE_HAS_MODE ? 0600 : 0666))
        return fail(job, target);
    return receive_content(job, target, draft.fd, len) && apply_mode(job, target, draft.fd) &&
           (draft_publish(&draft, target->name) || fail(job, target));
}

static bool replace(Job *job, const Target *target, uint64_t *len)
{
    AUTO_DRAFT Draft draft = DRAFT_INIT;
    mode_t mode = target->flags & FILE_HAS_MODE ? target->mode : target->old.st_mode & ALLPERMS;

    if (faccessat(target->dir, target->name, W_OK, AT_EACCESS) < 0)
        return fail(job, target);
    if (is_kernel_file(target->dir) || is_mount_point(target))
        return overwrite(job, target, len);
    if (!draft_open(&draft, target->dir, 0600) ||
        fchown(draft.fd, target->old.st_uid, target->old.st_gid) < 0) {
        if (errno != EACCES && errno != EPERM)
            return fail(job, target);
        draft_close(&draft);
        return overwrite(job, target, len);
    }
    if (!receive_content(job, target, draft.fd, len))
        return false;
    copy_attributes(target, draft.fd);
    return (fchmod(draft.fd, mode) == 0 && draft_publish(&draft, target->name)) ||
           fail(job, target);
}

/* Where a chain of symbolic links ends, even if nothing is there. */
static char *follow_links(const char *asked)
{
    char *path = xstrdup(asked);

    for (int i = 0; i < LINKS_MAX; i++) {
        AUTO_FREE char *link = path_read_link(AT_FDCWD, path);
        if (!link)
            break;
        AUTO_FREE char *parent = path_parent(path);
        free(path);
        path = *link == '/' ? TAKE(link) : xasprintf("%s/%s", parent, link);
    }
    return path;
}

/* A file appears whole, so only this tells a watch that it was written. */
static bool hand_over(Job *job, const Target *target, Bytes labels)
{
    const struct timespec only_modified[] = { { .tv_nsec = UTIME_OMIT }, { .tv_nsec = UTIME_NOW } };

    if (!(job->request.flags & FILE_UNCHECKED) || is_kernel_file(target->dir))
        return true;
    AUTO_CLOSE int fd =
        openat(target->dir, target->name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    /* Whoever waited for it may have taken it away already. */
    if (fd < 0 && errno == ENOENT)
        return true;
    return (fd >= 0 && labels_set(fd, labels) && fchown(fd, getuid(), getgid()) == 0 &&
            futimens(fd, only_modified) == 0) ||
           fail(job, target);
}

static bool write_target(Job *job, const FileRequest *request)
{
    AUTO_FREE char *asked = xstrdup(request->path); /* the next record replaces the request */
    Target target = { .path = asked, .flags = request->flags, .mode = request->mode & ALLPERMS };
    AUTO_BUFFER Buffer labels = { 0 };
    uint64_t len = 0;

    buffer_add(&labels, request->includes.data, request->includes.len);
    /* This also lets the kernel refuse a link that it would not follow. */
    target.exists = stat(asked, &target.old) == 0;
    if (!target.exists && errno != ENOENT)
        return fail(job, &target);
    if (target.exists && !require_regular(job, asked, target.old.st_mode))
        return false;

    AUTO_FREE char *path = follow_links(asked);
    AUTO_FREE char *parent = path_parent(path);
    target.name = path_name(path);
    if (!*target.name || text_equal(target.name, ".") || text_equal(target.name, ".."))
        return require_regular(job, asked, S_IFDIR);
    if (!target.exists && target.flags & FILE_PARENTS && !path_make_directory(parent, true))
        return job_errno(job, "make the directory", parent);
    AUTO_CLOSE int dir = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return fail(job, &target);
    target.dir = dir;

    if (!(target.flags & FILE_APPEND ? append
          : target.exists            ? replace
                                     : create)(job, &target, &len) ||
        !hand_over(job, &target, buffer_bytes(&labels)))
        return false;
    job->totals.files++;
    job->totals.bytes += len;
    return true;
}

bool verb_write(Job *job)
{
    FileRecord record;

    while (job_receive(job, &record)) {
        if (record.type != FILE_TARGET)
            return record.type == FILE_END || job_fail(job, EPROTO, "data came without a file");
        if (!write_target(job, &record.target))
            return false;
    }
    return false;
}
