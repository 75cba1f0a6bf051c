#include "agent/files/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/id.h"
#include "base/memory.h"

#define NAME_PREFIX ".berth-"

static const Draft *volatile named;

static void abandon(int signal)
{
    unlinkat(named->dir, named->name, 0);
    _exit(128 + signal);
}

/* Only the default action ends a wait on a hung mount, so the handler is there no longer than the
 * name. */
static void choose_name(Draft *draft)
{
    unsigned long long number;

    random_fill(&number, sizeof number);
    snprintf(draft->name, sizeof draft->name, NAME_PREFIX "%016llx", number);
    named = draft;
    signal(SIGTERM, abandon);
}

static void forget_name(Draft *draft)
{
    signal(SIGTERM, SIG_DFL);
    named = NULL;
    draft->name[0] = '\0';
}

bool draft_open(Draft *draft, int dir, mode_t mode)
{
    draft->dir = dir;
    draft->fd = openat(dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    if (draft->fd < 0 && errno == EOPNOTSUPP) {
        choose_name(draft);
        draft->fd = openat(dir, draft->name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
    }
    return draft->fd >= 0;
}

/* Before Linux 6.10 only root may link a descriptor itself. */
static bool link_as(const Draft *draft, const char *name)
{
    char path[32];

    if (linkat(draft->fd, "", draft->dir, name, AT_EMPTY_PATH) == 0)
        return true;
    snprintf(path, sizeof path, "/proc/self/fd/%d", draft->fd);
    return errno == ENOENT && linkat(AT_FDCWD, path, draft->dir, name, AT_SYMLINK_FOLLOW) == 0;
}

bool draft_publish(Draft *draft, const char *name)
{
    /* So a watch hears of a new file, and not of a rename. */
    if (*draft->name && linkat(draft->dir, draft->name, draft->dir, name, 0) == 0)
        return true;
    if (!*draft->name) {
        if (link_as(draft, name))
            return true;
        if (errno != EEXIST)
            return false;
        choose_name(draft);
        if (!link_as(draft, draft->name))
            return false;
    }
    if (renameat(draft->dir, draft->name, draft->dir, name) < 0)
        return false;
    forget_name(draft);
    return true;
}

void draft_close(Draft *draft)
{
    if (*draft->name) {
        unlinkat(draft->dir, draft->name, 0);
        forget_name(draft);
    }
    fd_close(&draft->fd);
}

bool is_draft_name(const char *name)
{
    const char *digits = text_after(name, NAME_PREFIX);
    return digits && strlen(digits) == 16 && strspn(digits, "0123456789abcdef") == 16;
}

bool write_fully(int fd, Bytes *data)
{
    Bytes written;

    while (data->len) {
        ssize_t wrote = write(fd, data->data, data->len);
        if (wrote == 0)
            errno = EIO;
        if (wrote <= 0)
            return false;
        bytes_take(data, (size_t)wrote, &written);
    }
    return true;
}
