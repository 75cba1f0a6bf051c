#include "cli/teardown.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#include "base/file.h"
#include "volume/volume.h"

static bool end_listed(Launcher *launcher, int state_dir, Error **err)
{
    AUTO_NAMES char **names = dir_list(state_dir, JAILS_DIR, err);
    Id jail;

    if (!names)
        return false;
    /* All are killed before any is waited for, so that they die side by side. */
    for (char **name = names; *name; name++) {
        AUTO_CLOSE int pidfd = id_parse(*name, &jail) ? launcher_find(launcher, jail, NULL) : -1;
        if (pidfd >= 0)
            pidfd_send_signal(pidfd, SIGKILL, NULL, 0);
    }
    for (char **name = names; *name; name++) {
        if (id_parse(*name, &jail) && !launcher_end(launcher, jail, err))
            return error_wrap(err, "end jail %s", *name);
    }
    return true;
}

static bool end_jails(int state_dir, Error **err)
{
    if (!file_exists(state_dir, JAILS_DIR))
        return true;
    AUTO_NAMES char **names = dir_list(state_dir, JAILS_DIR, err);
    if (!names || !names[0])
        return names != NULL;

    Launcher *launcher = launcher_start(state_dir, NULL, err);
    bool ended = launcher && end_listed(launcher, state_dir, err);
    launcher_free(launcher);
    return ended;
}

bool teardown_contents(const State *state, Error **err)
{
    if (!end_jails(state->dir, err) || !volume_close(state->dir, err))
        return false;
    AUTO_NAMES char **names = dir_list(state->dir, ".", err);
    if (!names)
        return false;
    for (char **name = names; *name; name++) {
        if (state_owns_name(*name) && !text_equal(*name, STATE_MARKER) &&
            !text_equal(*name, LOCK_FILE) && !text_equal(*name, STATE_RESTORING) &&
            !tree_remove(state->dir, *name, err))
            return false;
    }
    return true;
}

bool teardown_state(const State *state, Error **err)
{
    return teardown_contents(state, err) && tree_remove(state->dir, STATE_RESTORING, err) &&
           tree_remove(state->dir, STATE_MARKER, err) && tree_remove(state->dir, LOCK_FILE, err);
}

static void remove_if_abandoned(const char *path)
{
    AUTO_STATE State state = STATE_AT(path);
    struct stat status;

    /* The marker is written under the lock, so a directory that has it is not just being made. */
    state.dir = file_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, NULL);
    if (state.dir >= 0 && fstat(state.dir, &status) == 0 && status.st_uid == 0 &&
        file_exists(state.dir, STATE_MARKER) && state_open_lock(&state, NULL) &&
        state_lock(&state, LOCK_OWNER, NULL) && teardown_state(&state, NULL))
        rmdir(path);
}

void teardown_abandoned_scratch(const char *parent)
{
    AUTO_NAMES char **names = dir_list(AT_FDCWD, parent, NULL);

    for (char **name = names; name && *name; name++) {
        AUTO_FREE char *path = xasprintf("%s/%s", parent, *name);
        if (text_after(*name, SCRATCH_PREFIX))
            remove_if_abandoned(path);
    }
}
