/* A container's disk, seen from outside it. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/file.h"
#include "launcher/container/parts.h"
#include "launcher/jail_steps.h"
#include "launcher/protocol.h"
#include "volume/loop.h"

#define EXT4_IOC_CHECKPOINT _IOW('f', 43, uint32_t)

enum { REPORT_FD, DISK_FD };

bool container_disk_is_busy(int state_dir, Id jail)
{
    AUTO_FREE char *path = xasprintf("disks/%s", jail.text);
    AUTO_CLOSE int disk = file_open(state_dir, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, NULL);

    return disk >= 0 && flock(disk, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

/* The cgroup was delegated to the container's root, whose id tells the device. That spares a look
 * at those of all other containers. */
static int open_loop(const char *cgroup_tree)
{
    AUTO_FREE char *members = xasprintf("%s/cgroup.procs", cgroup_tree);
    struct stat status;

    return stat(members, &status) < 0 ? -1
                                      : loop_open_if_of(users_loop_number(status.st_uid), DISK_FD);
}

/* With its writers frozen and its journal empty, the ext4 has nothing left to write. That is all
 * that FIFREEZE would give, and no crash can leave this in force. */
static bool settle(const char *cgroup_tree, Error **err)
{
    int loop = open_loop(cgroup_tree);
    if (loop < 0)
        return error_set(err, ERR_UNAVAILABLE, "the disk is not mounted");

    /* A second mount of a device is the same file system. */
    AUTO_FREE char *device = loop_path(loop, err);
    int mount = device ? mount_new("ext4", device, CONTAINER_DISK_OPTIONS, MOUNT_INERT, err) : -1;
    int top = mount < 0 ? -1 : file_open(mount, ".", O_RDONLY | O_DIRECTORY, err);
    if (top < 0)
        return false;
    return (syncfs(top) == 0 && ioctl(top, EXT4_IOC_CHECKPOINT, &(uint32_t){ 0 }) == 0) ||
           error_errno(err, "write out the file system");
}

int container_disk_settle(const char *cgroup_tree, int disk, Error **err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0) {
        error_fill_errno(err, "make a pipe");
        return -1;
    }
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    pid_t pid = fork();
    if (pid < 0)
        error_fill_errno(err, "start a process");
    if (pid != 0)
        return pid < 0 ? -1 : fd_take(&reader);

    Error *failure = NULL;
    if (jail_arrange_fds((int[]){ [REPORT_FD] = writer, [DISK_FD] = disk }, 2, NULL))
        dprintf(REPORT_FD, "%s", settle(cgroup_tree, &failure) ? LAUNCH_SETTLED : failure->text);
    _exit(0);
}
