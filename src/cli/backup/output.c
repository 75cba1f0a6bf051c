#include "cli/backup/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/file.h"

/* A backup locks its file, so one that is not locked was left by a killed one. */
static bool clear_aside(const Output *output, Error **err)
{
    AUTO_CLOSE int old =
        file_open(output->dir, output->aside, O_RDWR | O_NOFOLLOW | O_NONBLOCK, NULL);

    if (old >= 0 && flock(old, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_set(err, ERR_CONFLICT, "another backup is writing %s", output->name);
    unlinkat(output->dir, output->aside, 0);
    return true;
}

/* Nameless where the file system allows that, as network ones do not. */
static bool create(Output *output, Error **err)
{
    if (!clear_aside(output, err))
        return false;
    output->fd = file_open(output->dir, ".", O_TMPFILE | O_WRONLY, NULL);
    if (output->fd < 0) {
        output->fd = file_open(output->dir, output->aside, O_WRONLY | O_CREAT | O_EXCL, err);
        output->is_aside = output->fd >= 0;
    }
    if (output->fd >= 0)
        flock(output->fd, LOCK_EX | LOCK_NB);
    return output->fd >= 0;
}

bool output_open(Output *output, const char *path, Error **err)
{
    const char *slash = strrchr(path, '/');
    struct stat old;

    if (text_equal(path, "-")) {
        output->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
        return output->fd >= 0 || error_errno(err, "use standard output");
    }
    AUTO_FREE char *dir = slash ? xstrndup(path, (size_t)(slash - path) + 1) : xstrdup(".");
    output->name = xstrdup(slash ? slash + 1 : path);
    output->aside = xasprintf(".%s.new", output->name);
    output->dir = file_open(AT_FDCWD, dir, O_RDONLY | O_DIRECTORY, err);
    if (output->dir < 0)
        return false;
    if (fstatat(output->dir, output->name, &old, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0 &&
        !S_ISREG(old.st_mode))
        return error_set(err, ERR_INVALID,
                         "%s is not a regular file; name one, or - for standard output", path);
    return create(output, err) || error_wrap(err, "%s", path);
}

bool output_publish(Output *output, Error **err)
{
    AUTO_FREE char *nameless = xasprintf("/proc/self/fd/%d", output->fd);

    if (fsync(output->fd) < 0 && errno != EINVAL)
        return error_errno(err, "sync the backup");
    if (output->dir < 0)
        return true;
    if (!output->is_aside &&
        linkat(AT_FDCWD, nameless, output->dir, output->aside, AT_SYMLINK_FOLLOW) < 0)
        return error_errno(err, "name the backup %s", output->aside);
    output->is_aside = renameat(output->dir, output->aside, output->dir, output->name) < 0;
    return (!output->is_aside && fsync(output->dir) == 0) ||
           error_errno(err, "name the backup %s", output->name);
}

void output_free(Output *output)
{
    if (output->is_aside)
        unlinkat(output->dir, output->aside, 0);
    fd_close(&output->fd);
    fd_close(&output->dir);
    free(output->name);
    free(output->aside);
}
