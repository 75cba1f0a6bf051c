#include "cli/state.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "launcher/fence.h"

#define DYING_WAIT (30 * SECOND)
#define RIVAL_WAIT (100 * MILLISECOND)

void state_close(State *state)
{
    fd_close(&state->dir);
    fd_close(&state->lock);
}

bool state_open_lock(State *state, Error **err)
{
    state->lock = openat(state->dir, LOCK_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644);
    return (state->lock >= 0 && fchmod(state->lock, 0644) == 0) ||
           error_errno(err, "open %s/" LOCK_FILE, state->path);
}

bool state_owns_name(const char *name)
{
    static const char *const names[] = {
        STATE_MARKER,    STATE_SERVER,  STATE_CREDENTIALS, STATE_LOG, STATE_TEMPLATES,
        STATE_DATA,      LOCK_FILE,     JAILS_DIR,         "disks",   "disks.img",
        VMMS_DIR,        STATE_RUNTIME, STATE_NOTICE,      STATE_TLS, STATE_SEAL_KEY,
        STATE_RESTORING, STATE_NODE,    FENCE_FILE,
    };

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        AUTO_FREE char *aside = xasprintf(".%s.new", names[i]);
        if (text_equal(name, names[i]) || text_equal(name, aside))
            return true;
    }
    return false;
}

static bool may_precede_marker(int dir, const char *name, const char *config)
{
    const char *suffix = strrchr(name, '.');
    struct stat entry;
    struct stat used;

    if (text_equal(name, "lost+found") || text_equal(name, "." STATE_MARKER ".new") ||
        text_after(name, SCRATCH_PREFIX))
        return true;
    if (fstatat(dir, name, &entry, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT;
    if (text_equal(name, LOCK_FILE))
        return S_ISREG(entry.st_mode) && entry.st_size == 0 && entry.st_uid == geteuid();
    if (state_owns_name(name) || S_ISDIR(entry.st_mode))
        return false;
    return text_equal(suffix, ".conf") || text_equal(suffix, ".ini") ||
           (config && stat(config, &used) == 0 && used.st_dev == entry.st_dev &&
            used.st_ino == entry.st_ino);
}

static bool check_marker(const State *state, Error **err)
{
    AUTO_JSON json_t *marker = json_file_read(state->dir, STATE_MARKER, STATE_FORMAT, err);

    if (!marker)
        return error_wrap(err, "%s", state->path);
    /* Other programs use this file name too. */
    return json_object_size(marker) == 1 ||
           error_set(err, ERR_PRECONDITION,
                     "%s is not a state directory of Berth: its " STATE_MARKER
                     " is another program's",
                     state->path);
}

/* Root opens, chowns and mounts these, so none may be what another user left there. The credentials
 * do belong to a user, and count only beside root's marker. */
static bool check_owners(const State *state, char **names, Error **err)
{
    for (char **name = names; *name; name++) {
        bool is_servers = text_equal(*name, STATE_DATA) || text_equal(*name, "disks");
        struct stat entry;

        if (!state_owns_name(*name) || text_equal(*name, STATE_CREDENTIALS) ||
            fstatat(state->dir, *name, &entry, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (entry.st_uid != 0 &&
            !(is_servers && entry.st_uid == SERVICE_ID && S_ISDIR(entry.st_mode)))
            return error_set(err, ERR_PRECONDITION,
                             "%s/%s belongs to uid %u and not to root, so it cannot be trusted",
                             state->path, *name, entry.st_uid);
    }
    return true;
}

bool state_check(const State *state, const char *config, Error **err)
{
    /* Listed first, since a server that starts meanwhile writes the marker before the rest. */
    AUTO_NAMES char **names = dir_list(state->dir, ".", err);

    if (!names)
        return error_wrap(err, "%s", state->path);
    if (file_exists(state->dir, STATE_MARKER))
        return check_marker(state, err) && check_owners(state, names, err);
    for (char **name = names; *name; name++) {
        if (!may_precede_marker(state->dir, *name, config))
            return error_set(err, ERR_PRECONDITION,
                             "%s is not a state directory of Berth: it has no " STATE_MARKER
                             ", and is not empty (it holds \"%s\")",
                             state->path, *name);
    }
    return true;
}

bool state_check_whole(const State *state, Error **err)
{
    return !file_exists(state->dir, STATE_RESTORING) ||
           error_set(
               err, ERR_PRECONDITION,
               "a restore into %s has not finished; run `berth restore` again, or `berth destroy`",
               state->path);
}

bool state_prepare(State *state, const char *config, Error **err)
{
    umask(022);
    state->dir = dir_make(AT_FDCWD, state->path, 0755, err);
    if (state->dir < 0 || !state_check(state, config, err))
        return false;
    if (fchown(state->dir, 0, 0) < 0 || fchmod(state->dir, 0755) < 0)
        return error_errno(err, "give %s to root", state->path);
    /* Again, since its last owner could change it until now. */
    return state_check(state, config, err) && state_open_lock(state, err);
}

/* A killed process keeps its locks until the last of its threads has left the kernel. */
static bool is_dying(pid_t pid)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/status", pid);
    AUTO_BUFFER Buffer status = { 0 };

    file_read(AT_FDCWD, path, MIB, &status, NULL);
    const char *pending = strstr(buffer_text(&status), "\nShdPnd:");
    return strstr(buffer_text(&status), "\nState:\tZ") ||
           (pending && (strtoull(pending + strlen("\nShdPnd:"), NULL, 16) >> (SIGKILL - 1) & 1));
}

bool state_lock(State *state, LockByte last, Error **err)
{
    int64_t began = clock_monotonic();

    while (!lock_try(state->lock, LOCK_OWNER, last, F_WRLCK)) {
        if (errno != EAGAIN && errno != EACCES)
            return error_errno(err, "lock %s/" LOCK_FILE, state->path);
        LockHolder holder = lock_holder(state->lock, LOCK_OWNER);
        bool is_server = lock_holder(state->lock, LOCK_SERVER).type == F_WRLCK;
        if (clock_monotonic() - began > (is_dying(holder.pid) ? DYING_WAIT : RIVAL_WAIT))
            return error_set(err, ERR_CONFLICT, "%s is already in use by another %s (pid %d)",
                             state->path, is_server ? "server" : "process", holder.pid);
        clock_sleep(5 * MILLISECOND);
    }
    return !state_is_gone(state) ||
           error_set(err, ERR_CONFLICT, "%s was destroyed just now", state->path);
}

bool state_mark(const State *state, Error **err)
{
    AUTO_JSON json_t *marker = json_pack("{si}", "format", STATE_FORMAT);

    return file_exists(state->dir, STATE_MARKER) ||
           json_file_write(state->dir, STATE_MARKER, marker, 0644, err) ||
           error_wrap(err, "%s", state->path);
}

bool state_is_gone(const State *state)
{
    struct stat status;
    return fstat(state->lock, &status) < 0 || status.st_nlink == 0;
}

bool state_visit(State *state, Error **err)
{
    if (state->lock >= 0 && !state_is_gone(state))
        return true;
    state_close(state);
    state->dir = open(state->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (state->dir >= 0)
        state->lock = openat(state->dir, LOCK_FILE, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (state->lock >= 0)
        return true;
    if (errno == ENOENT)
        return error_set(err, ERR_NOT_FOUND, "no server is running on %s", state->path);
    return error_set(err, errno == EACCES ? ERR_FORBIDDEN : ERR_INTERNAL, "open %s: %m",
                     state->path);
}
