#include "agent/files/watcher.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "agent/files/draft.h"
#include "agent/files/paths.h"

enum {
    EVENTS = IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_DELETE_SELF |
             IN_MOVE_SELF | IN_EXCL_UNLINK,
};

typedef struct {
    int watch;
    size_t root;
    char *path;
} Directory;

struct Watcher {
    WatcherConfig config;
    int fd;
    char *roots[FILE_ROOTS_MAX];
    size_t root_count;
    bool lost_root;
    bool is_partial;
    uint32_t draft_cookie; /* of the last draft that took a file's place */
    /* In the order of `watch`, which the kernel counts up. Those that ended have no path. */
    Directory *directories;
    size_t len;
    size_t live;
};

Watcher *watcher_new(const WatcherConfig *config)
{
    int fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    if (fd < 0)
        return NULL;
    Watcher *watcher = xcalloc(1, sizeof *watcher);
    *watcher = (Watcher){ .config = *config, .fd = fd };
    return watcher;
}

void watcher_free(Watcher **watcher)
{
    Watcher *freed = TAKE(*watcher);
    if (!freed)
        return;
    for (size_t i = 0; i < freed->len; i++)
        free(freed->directories[i].path);
    for (size_t i = 0; i < freed->root_count; i++)
        free(freed->roots[i]);
    free(freed->directories);
    close(freed->fd);
    free(freed);
}

int watcher_descriptor(const Watcher *watcher)
{
    return watcher->fd;
}

bool watcher_lost_root(const Watcher *watcher)
{
    return watcher->lost_root;
}

bool watcher_is_partial(const Watcher *watcher)
{
    return watcher->is_partial;
}

static int by_watch(const void *watch, const void *directory)
{
    return *(const int *)watch - ((const Directory *)directory)->watch;
}

static Directory *find(const Watcher *watcher, int watch)
{
    Directory *found =
        watcher->len ? bsearch(&watch, watcher->directories, watcher->len, sizeof *found, by_watch)
                     : NULL;
    return found && found->path ? found : NULL;
}

static void remember(Watcher *watcher, int watch, size_t root, const char *path)
{
    if (watcher->len > 2 * watcher->live) {
        size_t kept = 0;
        for (size_t i = 0; i < watcher->len; i++) {
            if (watcher->directories[i].path)
                watcher->directories[kept++] = watcher->directories[i];
        }
        watcher->len = kept;
    }
    watcher->directories = xrealloc(watcher->directories, watcher->len + 1, sizeof(Directory));
    watcher->directories[watcher->len++] = (Directory){ watch, root, xstrdup(path) };
    watcher->live++;
}

static void forget(Watcher *watcher, Directory *directory)
{
    inotify_rm_watch(watcher->fd, directory->watch);
    watcher->lost_root |= !*directory->path;
    free(TAKE(directory->path));
    watcher->live--;
}

static void forget_tree(Watcher *watcher, size_t root, const char *path)
{
    for (size_t i = 0; i < watcher->len; i++) {
        Directory *directory = &watcher->directories[i];
        const char *rest = directory->path ? text_after(directory->path, path) : NULL;
        if (rest && directory->root == root && (!*path || !*rest || *rest == '/'))
            forget(watcher, directory);
    }
}

static void report(const Watcher *watcher, size_t root, const char *path, FileChangeKind kind)
{
    watcher->config.changed(watcher->config.context, root, path, kind);
}

static bool is_directory(const Listing *listing, const struct dirent *item)
{
    struct stat status;

    if (item->d_type != DT_UNKNOWN)
        return item->d_type == DT_DIR;
    return fstatat(listing->fd, item->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(status.st_mode);
}

static bool add_tree(Watcher *watcher, size_t root, Buffer *path, bool is_new);

static bool add_children(Watcher *watcher, size_t root, Buffer *path, const Listing *listing,
                         bool is_new)
{
    for (int i = 0; i < listing->count; i++) {
        size_t before = path_push(path, listing->items[i]->d_name);
        if (is_new)
            report(watcher, root, buffer_text(path), FILE_CREATED);
        if (is_directory(listing, listing->items[i]) && !add_tree(watcher, root, path, is_new))
            return false;
        buffer_truncate(path, before);
    }
    return true;
}

/* A new directory may have been filled before its watch began, so what it holds is reported too.
 * One that has gone again, or that the user may not read, is left out. */
static bool add_tree(Watcher *watcher, size_t root, Buffer *path, bool is_new)
{
    const WatcherConfig *config = &watcher->config;
    AUTO_FREE char *whole =
        xasprintf("%s%s%s", watcher->roots[root], path->len ? "/" : "", buffer_text(path));
    AUTO_LISTING Listing listing = LISTING_INIT;

    if (path->len && config->skips && config->skips(config->context, buffer_text(path)))
        return true;
    if (watcher->live == WATCHED_DIRECTORIES_MAX) {
        errno = ENOSPC;
        return false;
    }
    int watch = inotify_add_watch(watcher->fd, whole,
                                  EVENTS | (path->len ? IN_ONLYDIR | IN_DONT_FOLLOW : 0));
    if (watch < 0)
        return path->len && (errno == ENOENT || errno == ENOTDIR || errno == EACCES);
    if (!find(watcher, watch))
        remember(watcher, watch, root, buffer_text(path));
    else if (!is_new)
        return true;
    if (config->scanned)
        config->scanned(config->context);
    return !config->is_recursive || !listing_open(&listing, AT_FDCWD, whole, !path->len) ||
           is_kernel_file(listing.fd) || add_children(watcher, root, path, &listing, is_new);
}

bool watcher_add_root(Watcher *watcher, const char *path)
{
    AUTO_BUFFER Buffer below = { 0 };

    if (watcher->root_count == FILE_ROOTS_MAX) {
        errno = E2BIG;
        return false;
    }
    watcher->roots[watcher->root_count++] = xstrdup(path);
    return add_tree(watcher, watcher->root_count - 1, &below, false);
}

/* Directories that were made meanwhile are found by looking again. */
static void recover(Watcher *watcher)
{
    bool lost_root = watcher->lost_root;

    report(watcher, 0, "", FILE_OVERFLOW);
    for (size_t root = 0; root < watcher->root_count; root++) {
        AUTO_BUFFER Buffer below = { 0 };
        forget_tree(watcher, root, "");
        if (!add_tree(watcher, root, &below, false))
            *(errno == ENOSPC ? &watcher->is_partial : &lost_root) = true;
    }
    watcher->lost_root = lost_root;
}

static FileChangeKind kind_of(uint32_t mask)
{
    return mask & IN_CREATE                  ? FILE_CREATED
           : mask & IN_MODIFY                ? FILE_MODIFIED
           : mask & IN_ATTRIB                ? FILE_CHMOD
           : mask & (IN_MOVE | IN_MOVE_SELF) ? FILE_RENAMED
                                             : FILE_REMOVED;
}

/* The kernel calls a file without a name "#INODE". */
static bool is_of_draft(const Watcher *watcher, const Directory *directory,
                        const struct inotify_event *event)
{
    const char *name = event->name;

    if (*name != '#' || !(event->mask & (IN_ATTRIB | IN_MODIFY)) ||
        name[1 + strspn(name + 1, "0123456789")])
        return is_draft_name(name);
    AUTO_FREE char *path =
        xasprintf("%s/%s/%s", watcher->roots[directory->root], directory->path, name);
    return access(path, F_OK) < 0;
}

static void handle(Watcher *watcher, const struct inotify_event *event)
{
    Directory *directory = find(watcher, event->wd);
    AUTO_BUFFER Buffer path = { 0 };

    if (event->mask & IN_Q_OVERFLOW)
        recover(watcher);
    if (!directory)
        return;
    if (event->mask & IN_IGNORED) {
        forget(watcher, directory);
        return;
    }
    /* What happens to a directory itself is heard from its parent as well. */
    if (!event->len && *directory->path)
        return;
    if (event->len && is_of_draft(watcher, directory, event)) {
        watcher->draft_cookie = event->cookie ?: watcher->draft_cookie;
        return;
    }

    size_t root = directory->root;
    buffer_add_text(&path, directory->path);
    path_push(&path, event->len ? event->name : "");
    report(watcher, root, buffer_text(&path),
           event->cookie && event->cookie == watcher->draft_cookie ? FILE_MODIFIED
                                                                   : kind_of(event->mask));
    if (event->mask & IN_MOVE_SELF || (event->mask & IN_ISDIR && event->mask & IN_MOVED_FROM))
        forget_tree(watcher, root, buffer_text(&path));
    if (watcher->config.is_recursive && event->mask & IN_ISDIR &&
        event->mask & (IN_CREATE | IN_MOVED_TO) && !add_tree(watcher, root, &path, true)) {
        watcher->is_partial = true;
        report(watcher, root, "", FILE_OVERFLOW);
    }
}

/* No more than was waiting at the start, however fast it comes. */
void watcher_read(Watcher *watcher)
{
    _Alignas(struct inotify_event) char events[16 << 10];
    int waiting = 0;

    ioctl(watcher->fd, FIONREAD, &waiting);
    for (ssize_t got; waiting > 0 && (got = read(watcher->fd, events, sizeof events)) > 0;) {
        waiting -= (int)got;
        for (const char *next = events; next < events + got;) {
            const struct inotify_event *event = (const struct inotify_event *)next;
            handle(watcher, event);
            next += sizeof *event + event->len;
        }
    }
}
