#include "runtime/removal_hold.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"

#define HOLD_MAX (10 * SECOND)
#define POLL_INTERVAL (5 * MILLISECOND)

int removals_hold(int disks_dir, Error **err)
{
    AUTO_CLOSE int hold = file_open(disks_dir, ".", O_RDONLY | O_DIRECTORY, err);

    if (hold < 0 || flock(hold, LOCK_EX) == 0)
        return fd_take(&hold);
    error_fill_errno(err, "hold off removals");
    return -1;
}

void removals_await(int disks_dir)
{
    AUTO_CLOSE int dir = file_open(disks_dir, ".", O_RDONLY | O_DIRECTORY, NULL);
    int64_t deadline = deadline_in(HOLD_MAX);

    while (dir >= 0 && flock(dir, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK &&
           clock_monotonic() < deadline)
        clock_sleep(POLL_INTERVAL);
}
