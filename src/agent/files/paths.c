#include "agent/files/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>

char *path_absolute(const char *home, const char *path)
{
    AUTO_FREE char *whole = xasprintf("%s/%s", *path == '/' ? "" : home, path);
    AUTO_BUFFER Buffer clean = { 0 };

    buffer_add_text(&clean, "/");
    for (char *rest = whole, *name; (name = strsep(&rest, "/"));) {
        if (*name && !text_equal(name, "."))
            path_push(&clean, name);
    }
    return buffer_take_text(&clean);
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? xstrndup(path, slash == path ? 1 : (size_t)(slash - path)) : xstrdup(".");
}

size_t path_push(Buffer *path, const char *name)
{
    size_t before = path->len;

    if (before && *name && path->data[before - 1] != '/')
        buffer_add_text(path, "/");
    buffer_add_text(path, name);
    return before;
}

char *path_read_link(int dir, const char *name)
{
    char target[PATH_MAX];
    ssize_t len = readlinkat(dir, name, target, sizeof target);

    return len < 0 ? NULL : xstrndup(target, (size_t)len);
}

static bool make_one(const char *path)
{
    struct stat status;

    if (mkdir(path, 0777) == 0)
        return true;
    int cause = errno;
    bool is_there = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    errno = cause == ENOTDIR ? EEXIST : cause;
    return is_there;
}

bool path_make_directory(const char *path, bool with_parents)
{
    if (make_one(path))
        return true;
    if (errno != ENOENT || !with_parents || !*path)
        return false;

    AUTO_FREE char *prefix = xstrdup(path);
    for (char *slash = prefix; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (!make_one(prefix))
            return false;
        *slash = '/';
    }
    return make_one(path);
}

bool is_kernel_file(int fd)
{
    static const long types[] = { PROC_SUPER_MAGIC, SYSFS_MAGIC,   CGROUP2_SUPER_MAGIC,
                                  DEBUGFS_MAGIC,    TRACEFS_MAGIC, SECURITYFS_MAGIC };
    struct statfs status = { 0 };

    fstatfs(fd, &status);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (status.f_type == types[i])
            return true;
    }
    return false;
}

static int is_child(const struct dirent *entry)
{
    return !text_equal(entry->d_name, ".") && !text_equal(entry->d_name, "..");
}

static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

bool listing_open(Listing *listing, int dir, const char *name, bool follow)
{
    listing->fd = openat(dir, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW));
    listing->count =
        listing->fd < 0 ? -1 : scandirat(listing->fd, ".", &listing->items, is_child, by_name);
    return listing->count >= 0;
}

void listing_close(Listing *listing)
{
    for (int i = 0; i < listing->count; i++)
        free(listing->items[i]);
    free(listing->items);
    fd_close(&listing->fd);
}
