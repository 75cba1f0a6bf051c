#include "cli/copy/place.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/id.h"

void new_file_free(NewFile *file)
{
    fd_close(&file->fd);
    if (*file->aside)
        unlinkat(file->dir, file->aside, 0);
    *file->aside = '\0';
}

static bool prepare(NewFile *file, Error **err)
{
    struct stat old;
    uint64_t random;

    if (fstatat(file->dir, file->name, &old, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(old.st_mode) &&
        !S_ISLNK(old.st_mode))
        return error_set(err, ERR_CONFLICT, "a %s is in the way",
                         S_ISDIR(old.st_mode) ? "directory" : "device, pipe or socket");
    random_fill(&random, sizeof random);
    snprintf(file->aside, sizeof file->aside, ".berth-%016" PRIx64, random);
    return true;
}

static bool set_time(const NewFile *file, struct timespec modified, Error **err)
{
    const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, modified };

    return utimensat(file->dir, file->aside, times, AT_SYMLINK_NOFOLLOW) == 0 ||
           error_errno(err, "set the time");
}

static bool move_in(NewFile *file, Error **err)
{
    if (renameat(file->dir, file->aside, file->dir, file->name) < 0)
        return error_errno(err, "replace");
    *file->aside = '\0';
    return true;
}

bool new_file_open(NewFile *file, Error **err)
{
    if (!prepare(file, err))
        return false;
    file->fd = openat(file->dir, file->aside, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return file->fd >= 0 || error_errno(err, "create");
}

bool new_file_finish(NewFile *file, mode_t mode, struct timespec modified, Error **err)
{
    /* Some file systems have no modes. */
    if (fchmod(file->fd, mode & ACCESSPERMS) < 0 && errno != EPERM && errno != ENOTSUP)
        return error_errno(err, "set the mode");
    if (close(fd_take(&file->fd)) < 0)
        return error_errno(err, "write");
    return set_time(file, modified, err) && move_in(file, err);
}

bool place_symlink(int dir, const char *name, const char *target, struct timespec modified,
                   Error **err)
{
    AUTO_NEW_FILE NewFile link = NEW_FILE(dir, name);

    return prepare(&link, err) &&
           (symlinkat(target, dir, link.aside) == 0 || error_errno(err, "make the link")) &&
           set_time(&link, modified, err) && move_in(&link, err);
}

bool place_hard_link(int dir, const char *name, int from_dir, const char *from_name, Error **err)
{
    AUTO_NEW_FILE NewFile link = NEW_FILE(dir, name);

    /* The name aside is left to the clean-up, since a rename onto the same file keeps both. */
    return prepare(&link, err) &&
           (linkat(from_dir, from_name, dir, link.aside, 0) == 0 ||
            error_errno(err, "make the link")) &&
           (renameat(dir, link.aside, dir, name) == 0 || error_errno(err, "replace"));
}
