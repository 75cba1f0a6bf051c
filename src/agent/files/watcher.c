#include "agent/files/watcher.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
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
    void *by_watch;        /* two search trees of the same Directory objects */
    void *by_place;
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

static void directory_free(void *directory)
{
    free(((Directory *)directory)->path);
    free(directory);
}

static void keep(void *directory)
{
    (void)directory;
}

void watcher_free(Watcher **watcher)
{
    Watcher *freed = TAKE(*watcher);
    if (!freed)
        return;
    tdestroy(freed->by_place, keep);
    tdestroy(freed->by_watch, directory_free);
    for (size_t i = 0; i < freed->root_count; i++)
        free(freed->roots[i]);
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

static int by_watch(const void *first, const void *second)
{
    return ((const Directory *)first)->watch - ((const Directory *)second)->watch;
}

/* A slash sorts before all else in a name, so that what a directory holds follows it at once. */
static int rank(char letter)
{
    return letter == '/' ? 1 : letter ? (uint8_t)letter + 1 : 0;
}

/* 0 for the top itself and for whatever is below it. */
static int by_tree(const void *first, const void *second)
{
    const Directory *top = first;
    const Directory *other = second;
    size_t same = 0;

    if (top->root != other->root)
        return top->root < other->root ? -1 : 1;
    while (top->path[same] && top->path[same] == other->path[same])
        same++;
    if (!top->path[same] && (!same || other->path[same] == '/'))
        return 0;
    return rank(top->path[same]) - rank(other->path[same]);
}

/* A directory that was replaced shares its path with the new one until its watch has ended. */
static int by_place(const void *first, const void *second)
{
    return by_tree(first, second) ?: -by_tree(second, first) ?: by_watch(first, second);
}

static Directory *find(const Watcher *watcher, int watch)
{
    Directory **found = tfind(&(Directory){ .watch = watch }, &watcher->by_watch, by_watch);
    return found ? *found : NULL;
}

static void remember(Watcher *watcher, int watch, size_t root, const char *path)
{
    Directory *directory = xcalloc(1, sizeof *directory);

    *directory = (Directory){ watch, root, xstrdup(path) };
    if (!tsearch(directory, &watcher->by_watch, by_watch) ||
        !tsearch(directory, &watcher->by_place, by_place))
        abort();
    watcher->live++;
}

static void forget(Watcher *watcher, Directory *directory)
{
    inotify_rm_watch(watcher->fd, directory->watch);
    watcher->lost_root |= !*directory->path;
    tdelete(directory, &watcher->by_watch, by_watch);
    tdelete(directory, &watcher->by_place, by_place);
    directory_free(directory);
    watcher->live--;
}

static void forget_tree(Watcher *watcher, size_t root, const char *path)
{
    const Directory top = { .root = root, .path = (char *)path };

    for (Directory **found; (found = tfind(&top, &watcher->by_place, by_tree));)
        forget(watcher, *found);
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
    AUTO_BUFFER Buffer path = { 0 };

    if (event->mask & IN_Q_OVERFLOW)
        recover(watcher);
    Directory *directory = find(watcher, event->wd);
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
