#include "cli/notice.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"

char *notice_of_emulation(const char *cause)
{
    const char *why = cause ? cause : "`berth doctor` tells why";

    return xasprintf(
        "guests are emulated, so Python, for one, runs 15 to 25 times slower (%.*s). QEMU does not "
        "promise isolation under emulation, so each sandbox's jail is the second wall. For native "
        "speed, use a host with KVM or, at the price of sharing the host's kernel, add "
        "--enable-runtime container with --default-runtime container (for one `berth run`: "
        "--runtime container). --require-kvm refuses to emulate",
        (int)strcspn(why, "\n"), why);
}

/* NULL if nobody is looking, or if sudo has left another user's home in the environment. */
static char *user_mark(void)
{
    const char *state_home = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");
    struct stat status;

    if (!isatty(STDERR_FILENO) || !home || stat(home, &status) < 0 || status.st_uid != geteuid())
        return NULL;
    if (state_home && *state_home == '/')
        return xasprintf("%s/berth/" STATE_NOTICE, state_home);
    return xasprintf("%s/.local/state/berth/" STATE_NOTICE, home);
}

bool notice_is_due(const Connection *connection)
{
    AUTO_FREE char *mark = user_mark();

    return connection->settings->log_level <= LOG_WARNING &&
           ((connection->started_server && !file_exists(connection->state.dir, STATE_NOTICE)) ||
            (mark && !file_exists(AT_FDCWD, mark)));
}

static bool set_mark(int dir, const char *name)
{
    AUTO_CLOSE int mark = file_open(dir, name, O_WRONLY | O_CREAT | O_EXCL, NULL);
    return mark >= 0;
}

void notice_give(const Connection *connection)
{
    AUTO_FREE char *mark = user_mark();
    AUTO_FREE char *notice = notice_of_emulation(NULL);
    bool is_first = connection->started_server && set_mark(connection->state.dir, STATE_NOTICE);

    if (mark) {
        AUTO_CLOSE int dir = dir_make(AT_FDCWD, dirname(mark), 0700, NULL);
        is_first |= dir >= 0 && set_mark(dir, STATE_NOTICE);
    }
    if (is_first)
        log_warning("%s", notice);
}
