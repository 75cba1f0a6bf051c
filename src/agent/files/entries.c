#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "agent/files/describe.h"
#include "agent/files/paths.h"
#include "agent/files/verbs.h"
#include "base/clock.h"

/* Each level holds a descriptor. */
enum { REMOVAL_DEPTH_MAX = 4096 };

static bool send_entry(Job *job, int dir, const char *name, const char *path,
                       const struct stat *status)
{
    AUTO_FREE char *target = S_ISLNK(status->st_mode) ? path_read_link(dir, name) : NULL;
    struct timespec time = status->st_mtim;
    bool time_fits = llabs(time.tv_sec) < INT64_MAX / SECOND;
    AUTO_BUFFER Buffer room = { 0 };
    FileEntry entry = { .mode = status->st_mode,
                        .size = (uint64_t)status->st_size,
                        .modified = time_fits ? (uint64_t)(time.tv_sec * SECOND + time.tv_nsec) : 0,
                        .uid = status->st_uid,
                        .gid = status->st_gid,
                        .links = status->st_nlink,
                        .path = path,
                        .target = target };

    if (job->request.flags & FILE_DESCRIBE)
        describe_entry(&entry, &room);
    return job_send(job, &(FileRecord){ .type = FILE_ENTRY, .entry = entry });
}

static bool send_status(Job *job, const char *asked)
{
    AUTO_FREE char *path = path_absolute(job->home, asked);
    struct stat status;

    if (lstat(asked, &status) < 0)
        return job_errno(job, "stat", asked);
    return send_entry(job, AT_FDCWD, asked, path, &status);
}

bool verb_stat(Job *job)
{
    return send_status(job, job->request.path);
}

static bool describe_result(Job *job, const char *path)
{
    return !(job->request.flags & FILE_DESCRIBE) || send_status(job, path);
}

static bool list_entries(Job *job, const Listing *listing, Buffer *path, uint64_t depth);

/* A directory that has gone, or that is closed to the user, is listed without its content. */
static bool list_entry(Job *job, int dir, const char *name, Buffer *path, uint64_t depth)
{
    AUTO_LISTING Listing below = LISTING_INIT;
    struct stat status;

    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT || job_errno(job, "stat", buffer_text(path));
    if (++job->totals.files > FILE_ENTRIES_MAX)
        return job_fail(job, E2BIG, "\"%s\" has more than %d entries at that depth",
                        job->request.path, FILE_ENTRIES_MAX);
    if (path->len > 2 * (size_t)FILE_PATH_MAX)
        return job_fail(job, ENAMETOOLONG, "\"%s\" holds a path of more than %d bytes",
                        job->request.path, 2 * FILE_PATH_MAX);
    if (!send_entry(job, dir, name, buffer_text(path), &status) || !job_beat(job))
        return false;
    if (depth == 1 || !S_ISDIR(status.st_mode))
        return true;
    if (listing_open(&below, dir, name, false))
        return list_entries(job, &below, path, depth - 1);
    return errno == ENOENT || errno == EACCES || job_errno(job, "list", buffer_text(path));
}

static bool list_entries(Job *job, const Listing *listing, Buffer *path, uint64_t depth)
{
    for (int i = 0; i < listing->count; i++) {
        const char *name = listing->items[i]->d_name;
        size_t before = path_push(path, name);
        if (!list_entry(job, listing->fd, name, path, depth))
            return false;
        buffer_truncate(path, before);
    }
    return true;
}

bool open_asked_directory(Job *job, Listing *out)
{
    const char *asked = job->request.path;

    if (listing_open(out, AT_FDCWD, asked, true))
        return true;
    if (errno == ENOTDIR && access(asked, F_OK) == 0)
        return job_fail(job, EINVAL, "\"%s\" is not a directory", asked);
    return job_errno(job, "list", asked);
}

bool verb_list(Job *job)
{
    AUTO_FREE char *absolute = path_absolute(job->home, job->request.path);
    AUTO_LISTING Listing listing = LISTING_INIT;
    AUTO_BUFFER Buffer path = { 0 };

    if (!open_asked_directory(job, &listing))
        return false;
    buffer_add_text(&path, absolute);
    return list_entries(job, &listing, &path, job->request.length);
}

bool verb_make_directory(Job *job)
{
    const char *path = job->request.path;
    struct stat status;

    if (job->request.flags & FILE_NEW && stat(path, &status) == 0)
        return S_ISDIR(status.st_mode) ? job_fail(job, EEXIST, "\"%s\" exists already", path)
                                       : job_fail(job, EINVAL, "\"%s\" is not a directory", path);
    if (!path_make_directory(path, job->request.flags & FILE_PARENTS))
        return job_errno(job, "make the directory", path);
    return describe_result(job, path);
}

static bool is_removed(int result)
{
    return result == 0 || errno == ENOENT || errno == ENOTDIR;
}

/* rmdir goes first: it refuses a mount point, and what the user may not remove, while that is
 * still whole. */
static bool remove_entry(Job *job, int dir, const char *name, Buffer *path, int depth)
{
    AUTO_LISTING Listing listing = LISTING_INIT;

    if (is_removed(unlinkat(dir, name, 0)) ||
        (errno == EISDIR && is_removed(unlinkat(dir, name, AT_REMOVEDIR))))
        return true;
    if (errno != ENOTEMPTY || !(job->request.flags & FILE_RECURSIVE) ||
        !listing_open(&listing, dir, name, false))
        return job_errno(job, "remove", buffer_text(path));
    if (depth == REMOVAL_DEPTH_MAX)
        return job_fail(job, ELOOP, "\"%s\" is more than %d directories deep", job->request.path,
                        REMOVAL_DEPTH_MAX);

    for (int i = 0; i < listing.count; i++) {
        const char *child = listing.items[i]->d_name;
        size_t before = path_push(path, child);
        if (!remove_entry(job, listing.fd, child, path, depth + 1) || !job_beat(job))
            return false;
        buffer_truncate(path, before);
    }
    return is_removed(unlinkat(dir, name, AT_REMOVEDIR)) ||
           job_errno(job, "remove", buffer_text(path));
}

bool verb_remove(Job *job)
{
    AUTO_BUFFER Buffer path = { 0 };

    buffer_add_text(&path, job->request.path);
    while (path.len && path.data[path.len - 1] == '/')
        buffer_truncate(&path, path.len - 1);
    AUTO_FREE char *top = xstrdup(buffer_text(&path));
    const char *name = path_name(top);
    if (!*name || text_equal(name, ".") || text_equal(name, ".."))
        return job_fail(job, EINVAL, "\"/\", \".\" and \"..\" cannot be removed");
    return remove_entry(job, AT_FDCWD, top, &path, 0);
}

bool verb_rename(Job *job)
{
    const FileRequest *request = &job->request;
    struct stat status;

    if (lstat(request->path, &status) < 0)
        return job_errno(job, "rename", request->path);
    AUTO_FREE char *parent = path_parent(request->new_path);
    if (request->flags & FILE_PARENTS && !path_make_directory(parent, true))
        return job_errno(job, "make the directory", parent);
    if (rename(request->path, request->new_path) == 0)
        return describe_result(job, request->new_path);
    return job_fail(job, errno == EISDIR || errno == ENOTDIR ? EEXIST : errno,
                    "rename \"%s\" to \"%s\": %m", request->path, request->new_path);
}
