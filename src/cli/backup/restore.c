/* `berth restore`. A backup names no jail, so the restored server takes every machine for one that
 * a reboot has ended, and touches none of the original's. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "cli/backup/archive.h"
#include "cli/commands.h"
#include "cli/host.h"
#include "cli/interrupt.h"
#include "cli/privilege.h"
#include "cli/teardown.h"
#include "volume/volume.h"

static bool check_unused(const State *state, Error **err)
{
    return !file_exists(state->dir, STATE_MARKER) || file_exists(state->dir, STATE_RESTORING) ||
           error_set(err, ERR_PRECONDITION,
                     "%s is in use as a state directory; restore into an empty one", state->path);
}

/* Empty, or as a killed restore has left it. */
static bool claim(State *state, const char *config, Error **err)
{
    AUTO_STATE State seen = STATE_AT(state->path);

    seen.dir = file_open(AT_FDCWD, seen.path, O_RDONLY | O_DIRECTORY, NULL);
    return (seen.dir < 0 || check_unused(&seen, err)) && state_prepare(state, config, err) &&
           state_lock(state, LOCK_OWNER, err) && check_unused(state, err);
}

static json_t *fill(const State *state, int input, Error **err)
{
    if (!state_mark(state, err) ||
        !file_replace(state->dir, STATE_RESTORING, bytes_of_text(""), 0644, err) ||
        !teardown_contents(state, err))
        return NULL;
    AUTO_CLOSE int disks = volume_open(state->dir, err);
    AUTO_CLOSE int data = disks < 0 ? -1 : dir_make(state->dir, STATE_DATA, 0700, err);
    AUTO_JSON json_t *header = data < 0 ? NULL : backup_unpack(input, state->dir, err);

    if (!header || !host_give_to_server(data, STATE_DATA, err) ||
        !host_give_to_server(disks, "disks", err) || !volume_balance(state->dir, 0, err))
        return NULL;
    if (syncfs(disks) == 0 && syncfs(state->dir) == 0 &&
        unlinkat(state->dir, STATE_RESTORING, 0) == 0 && fsync(state->dir) == 0)
        return TAKE(header);
    error_fill_errno(err, "sync");
    return NULL;
}

static bool restore(const Settings *settings, Error **err)
{
    const char *path = settings->operands.items[0];
    AUTO_STATE State state = STATE_AT(settings->state_dir);
    AUTO_ERROR Error *failure = NULL;
    AUTO_CLOSE int input =
        text_equal(path, "-") ? dup(STDIN_FILENO) : file_open(AT_FDCWD, path, O_RDONLY, err);
    bool is_new = !file_exists(AT_FDCWD, state.path);

    if (input < 0 || !interrupt_watch(err) || !claim(&state, settings->config, err))
        return false;
    AUTO_JSON json_t *header = fill(&state, input, err);
    if (header) {
        backup_summarize("restored", header);
        return true;
    }
    if (!teardown_state(&state, &failure))
        log_error("clear %s (`berth destroy` tries again): %s", state.path, failure->text);
    else if (is_new)
        rmdir(state.path);
    return error_wrap(err, "nothing was restored");
}

int command_restore(const Settings *settings, Error **err)
{
    if (text_equal(settings->operands.items[0], "-") && isatty(STDIN_FILENO)) {
        error_fill(err, ERR_INVALID, "standard input is a terminal; name a file, or use a pipe");
        return EXIT_USAGE;
    }
    bool done =
        privilege_gain(settings, "to make a state directory", err) && restore(settings, err);
    interrupt_pass_on();
    return exit_status(done);
}
