/* Everything is made through a descriptor of its parent, which the kernel resolves without leaving
 * the top directory. So no name or link in an archive can reach outside. */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "agent/account_files.h"
#include "agent/files/draft.h"
#include "agent/files/exact.h"
#include "agent/files/verbs.h"
#include "link/tar.h"

enum { RESOLVE_TRIES = 16 };

/* A directory gets its mode and time last, since filling it needs the one and changes the other. */
typedef struct Unfinished {
    struct Unfinished *next;
    char *path;
    mode_t mode;
    struct timespec modified;
} Unfinished;

typedef struct {
    Job *job;
    TarReader reader;
    int top;
    bool top_is_new;
    bool top_is_root;
    char *path; /* of the entry at hand, below the top */
    char *parent_path;
    int parent;
    Draft draft;
    Unfinished *unfinished;
    bool is_exact;
    bool passes_over; /* the entry at hand */
    Account owner;    /* of everything, if it has a name */
} Unpacker;

static bool fail(Unpacker *unpacker)
{
    const char *name = unpacker->reader.entry.name;

    if (errno == EXDEV)
        return job_fail(unpacker->job, EINVAL, "\"%s\" leads out of the directory", name);
    return job_fail(unpacker->job, errno == EISDIR || errno == ENOTDIR ? EEXIST : errno,
                    "unpack \"%s\": %m", name);
}

/* Without a leading slash, and "." for the top. NULL, with EXDEV, if it has "..". */
static char *clean_name(const char *name)
{
    AUTO_FREE char *path = path_absolute("", name);

    errno = EXDEV;
    if (strstr(path, "/../") || text_equal(path_name(path), ".."))
        return NULL;
    return xstrdup(path[1] ? path + 1 : ".");
}

static int open_directory(const Unpacker *unpacker, const char *path, int flags)
{
    struct open_how how = {
        .flags = (uint64_t)flags | O_DIRECTORY | O_CLOEXEC,
        .resolve = unpacker->top_is_root ? RESOLVE_IN_ROOT : RESOLVE_BENEATH,
    };
    int fd = -1;

    /* EAGAIN: a rename somewhere raced with a link that holds "..". */
    errno = EAGAIN;
    for (int i = 0; fd < 0 && errno == EAGAIN && i < RESOLVE_TRIES; i++)
        fd = (int)syscall(SYS_openat2, unpacker->top, path, &how, sizeof how);
    return fd;
}

/* Without an entry, only the asked owner counts. An empty name is `dir` itself. */
static bool set_owner(const Unpacker *unpacker, int dir, const char *name, const TarEntry *entry)
{
    const Account *owner = &unpacker->owner;

    if (!unpacker->is_exact || (!owner->name && !entry))
        return true;
    return fchownat(dir, name, owner->name ? owner->uid : (uid_t)entry->uid,
                    owner->name ? owner->gid : (gid_t)entry->gid,
                    AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) == 0;
}

static int open_or_make_directory(const Unpacker *unpacker, const char *path, mode_t mode)
{
    int fd = open_directory(unpacker, path, O_PATH);
    if (fd >= 0 || errno != ENOENT || text_equal(path, "."))
        return fd;

    AUTO_FREE char *above = path_parent(path);
    AUTO_CLOSE int parent = open_or_make_directory(unpacker, above, 0777);
    if (parent < 0 || (mkdirat(parent, path_name(path), mode) < 0
                           ? errno != EEXIST
                           : !set_owner(unpacker, parent, path_name(path), NULL)))
        return -1;

    /* A build makes what a dangling link names. A loop of links is no ENOENT, so this ends. */
    AUTO_FREE char *link = unpacker->is_exact ? path_read_link(parent, path_name(path)) : NULL;
    if (link) {
        AUTO_FREE char *place = path_absolute("", above);
        AUTO_FREE char *target = path_absolute(place, link);
        return open_or_make_directory(unpacker, target, mode);
    }
    return open_directory(unpacker, path, O_PATH);
}

/* Entries mostly come a directory at a time. */
static bool enter_parent(Unpacker *unpacker)
{
    AUTO_FREE char *path = path_parent(unpacker->path);

    if (!text_equal(path, unpacker->parent_path)) {
        fd_close(&unpacker->parent);
        free(unpacker->parent_path);
        unpacker->parent_path = TAKE(path);
        unpacker->parent = open_or_make_directory(unpacker, unpacker->parent_path, 0777);
    }
    return unpacker->parent >= 0;
}

static bool make_directory(Unpacker *unpacker, const TarEntry *entry)
{
    if (text_equal(unpacker->path, ".") && !unpacker->top_is_new)
        return true;
    AUTO_CLOSE int fd = open_or_make_directory(unpacker, unpacker->path, entry->mode | S_IRWXU);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return false;
    if (unpacker->is_exact) {
        AUTO_CLOSE int opened = openat(fd, ".", O_RDONLY | O_CLOEXEC);
        if (exact_is_covered(fd, ""))
            return true;
        if (!set_owner(unpacker, fd, "", entry) ||
            !exact_write_attributes(opened, entry->attributes))
            return false;
    }
    /* An earlier upload of the same tree may have left it read-only. */
    if (!(status.st_mode & S_IWUSR) && status.st_uid == geteuid() &&
        fchmodat(fd, ".", (status.st_mode & ALLPERMS) | S_IWUSR, 0) < 0)
        return false;
    Unfinished *directory = xcalloc(1, sizeof *directory);
    *directory =
        (Unfinished){ unpacker->unfinished, xstrdup(unpacker->path), entry->mode, entry->modified };
    unpacker->unfinished = directory;
    return true;
}

/* One that was there before may be another user's, and then stays as it is. */
static void finish_directories(Unpacker *unpacker)
{
    while (unpacker->unfinished) {
        AUTO_FREE Unfinished *directory = unpacker->unfinished;
        AUTO_FREE char *path = directory->path;
        AUTO_CLOSE int fd = open_directory(unpacker, path, O_RDONLY);
        unpacker->unfinished = directory->next;
        futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, directory->modified });
        fchmod(fd, directory->mode);
        job_beat(unpacker->job);
    }
}

static bool make_hard_link(Unpacker *unpacker, const char *link, const char *name)
{
    AUTO_FREE char *path = clean_name(link);
    if (!path)
        return false;
    AUTO_FREE char *above = path_parent(path);
    AUTO_CLOSE int dir = open_directory(unpacker, above, O_PATH);
    struct stat old;
    struct stat new;

    if (dir < 0 || fstatat(dir, path_name(path), &old, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    return linkat(dir, path_name(path), unpacker->parent, name, 0) == 0 ||
           (errno == EEXIST && fstatat(unpacker->parent, name, &new, AT_SYMLINK_NOFOLLOW) == 0 &&
            old.st_dev == new.st_dev &&old.st_ino == new.st_ino);
}

static bool make_node(Unpacker *unpacker, const TarEntry *entry, const char *name)
{
    if (entry->type == TAR_HARD_LINK)
        return make_hard_link(unpacker, entry->link, name);

    mode_t type = entry->type == TAR_FIFO           ? S_IFIFO
                  : entry->type == TAR_BLOCK_DEVICE ? S_IFBLK
                                                    : S_IFCHR;
    mode_t mask = umask(0);
    int result = entry->type == TAR_SYMLINK
                     ? symlinkat(entry->link, unpacker->parent, name)
                     : mknodat(unpacker->parent, name, type | (entry->mode & ACCESSPERMS),
                               makedev((unsigned)entry->major, (unsigned)entry->minor));
    umask(mask);
    return result == 0 && set_owner(unpacker, unpacker->parent, name, entry) &&
           utimensat(unpacker->parent, name,
                     (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, entry->modified },
                     AT_SYMLINK_NOFOLLOW) == 0;
}

static bool begin_entry(Unpacker *unpacker, const TarEntry *entry)
{
    free(unpacker->path);
    unpacker->passes_over = false;
    unpacker->path = clean_name(entry->name);
    if (!unpacker->path)
        return false;
    if (entry->type == TAR_DIRECTORY)
        return make_directory(unpacker, entry);
    errno = EISDIR;
    if (text_equal(unpacker->path, ".") || !enter_parent(unpacker))
        return false;

    const char *name = path_name(unpacker->path);
    bool is_device = entry->type == TAR_CHARACTER_DEVICE || entry->type == TAR_BLOCK_DEVICE;
    unpacker->passes_over =
        unpacker->is_exact && (is_device || exact_is_covered(unpacker->parent, name));
    if (unpacker->passes_over)
        return true;
    if (entry->type == TAR_FILE)
        return draft_open(&unpacker->draft, unpacker->parent, 0600);
    return make_node(unpacker, entry, name) ||
           (errno == EEXIST && unlinkat(unpacker->parent, name, 0) == 0 &&
            make_node(unpacker, entry, name));
}

/* The file is the user's, or stays its owner's if it replaces one. Like cp -p, it loses the set-id
 * bits if that is not whose it was in the archive. */
static bool choose_owner(Unpacker *unpacker, const TarEntry *entry, mode_t *mode)
{
    int fd = unpacker->draft.fd;
    struct stat status;

    if (unpacker->is_exact)
        return set_owner(unpacker, fd, "", entry) && exact_write_attributes(fd, entry->attributes);
    if (fstatat(unpacker->parent, path_name(unpacker->path), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(status.st_mode) && fchown(fd, status.st_uid, status.st_gid) < 0 && errno != EPERM)
        return false;
    if (*mode & (S_ISUID | S_ISGID) &&
        (fstat(fd, &status) < 0 || status.st_uid != entry->uid || status.st_gid != entry->gid))
        *mode &= ~(mode_t)(S_ISUID | S_ISGID);
    return true;
}

static bool finish_file(Unpacker *unpacker, const TarEntry *entry)
{
    const char *name = path_name(unpacker->path);
    Draft *draft = &unpacker->draft;
    mode_t mode = entry->mode;

    if (!choose_owner(unpacker, entry, &mode) || fchmod(draft->fd, mode) < 0 ||
        futimens(draft->fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, entry->modified }) <
            0 ||
        !draft_publish(draft, name))
        return false;
    draft_close(draft);
    return true;
}

static bool finish_entry(Unpacker *unpacker, const TarEntry *entry)
{
    if (entry->type == TAR_FILE && !unpacker->passes_over && !finish_file(unpacker, entry))
        return false;
    unpacker->job->totals.files += entry->type != TAR_DIRECTORY;
    unpacker->job->totals.bytes += (uint64_t)entry->size;
    return true;
}

static bool refuse_archive(Unpacker *unpacker, const char *problem)
{
    return job_fail(unpacker->job, EINVAL, "the archive cannot be read at byte %" PRIu64 ": %s",
                    unpacker->reader.offset, problem);
}

static bool unpack_some(Unpacker *unpacker, Bytes data)
{
    TarReader *reader = &unpacker->reader;

    for (TarEvent event; (event = tar_read(reader, &data)) != TAR_NEED_MORE;) {
        if (event == TAR_DAMAGED)
            return refuse_archive(unpacker, reader->problem);
        if (!(event == TAR_GOT_ENTRY ? begin_entry(unpacker, &reader->entry)
              : event == TAR_GOT_DATA
                  ? unpacker->passes_over || write_fully(unpacker->draft.fd, &reader->data)
                  : finish_entry(unpacker, &reader->entry)))
            return fail(unpacker);
        if (event == TAR_ENTRY_DONE && !job_beat(unpacker->job))
            return false;
    }
    return true;
}

static bool unpack_all(Unpacker *unpacker)
{
    Job *job = unpacker->job;
    FileRecord record;

    if (!job_send(job, &(FileRecord){ .type = FILE_READY }) || !job_flush(job))
        return false;
    while (job_receive(job, &record)) {
        if (record.type != FILE_DATA) {
            const char *problem = tar_explain_end(&unpacker->reader);
            return !problem || refuse_archive(unpacker, problem);
        }
        if (!unpack_some(unpacker, record.data))
            return false;
    }
    return false;
}

static bool is_root(int dir)
{
    struct stat status;
    struct stat root;

    return fstat(dir, &status) == 0 && stat("/", &root) == 0 && status.st_dev == root.st_dev &&
           status.st_ino == root.st_ino;
}

static bool prepare_exact(Unpacker *unpacker)
{
    Job *job = unpacker->job;
    AUTO_FREE char *path = clean_name(job->request.path);
    AUTO_ERROR Error *err = NULL;

    if (*job->request.new_path && !account_look_up(job->request.new_path, &unpacker->owner, &err))
        return job_fail(job, EINVAL, "%s", err->text);
    AUTO_CLOSE int made = path ? open_or_make_directory(unpacker, path, 0777) : -1;
    return made >= 0 || job_errno(job, "make the directory", job->request.path);
}

bool verb_unpack(Job *job)
{
    bool is_exact = job->request.flags & FILE_EXACT;
    const char *path = is_exact ? "/" : job->request.path;
    bool is_new = access(path, F_OK) < 0;

    AUTO_CLOSE int top =
        path_make_directory(path, true) ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (top < 0)
        return job_errno(job, "make the directory", path);
    Unpacker unpacker = { .job = job,
                          .top = top,
                          .top_is_new = is_new,
                          .top_is_root = is_root(top),
                          .parent = -1,
                          .draft = DRAFT_INIT,
                          .is_exact = is_exact };
    bool is_unpacked = (!is_exact || prepare_exact(&unpacker)) && unpack_all(&unpacker);

    account_free(&unpacker.owner);
    draft_close(&unpacker.draft);
    finish_directories(&unpacker);
    fd_close(&unpacker.parent);
    free(unpacker.parent_path);
    free(unpacker.path);
    tar_reader_free(&unpacker.reader);
    return is_unpacked;
}
