#include "volume/volume.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/program.h"
#include "volume/loop.h"
#include "volume/space.h"

#define DIRECTORY "disks"
#define IMAGE "disks.img"
#define IMAGE_ASIDE ".disks.img.new"

#define RELEASE_WAIT (15 * SECOND)
#define POLL_INTERVAL (10 * MILLISECOND)
#define GROUP_MIN (2 * GIB)
#define GROUP_MAX (64 * GIB)
#define HOST_FREE_MIN (HOST_KEEPS + 192 * MIB)

static bool is_mounted(int state_dir)
{
    struct statx status;

    if (statx(state_dir, DIRECTORY, AT_SYMLINK_NOFOLLOW, 0, &status) < 0)
        return errno == EIO; /* an XFS that has shut down */
    return status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

/* A loop device holds the open file, and with it the lock, so that the image is never attached
 * twice: not even where the first device cannot be seen. */
static int attach_once(int image, Error **err)
{
    for (int64_t deadline = deadline_in(RELEASE_WAIT); clock_monotonic() < deadline;) {
        int loop = loop_find(image);
        if (loop >= 0)
            return loop;
        if (flock(image, LOCK_EX | LOCK_NB) == 0)
            return loop_attach(image, err);
        clock_sleep(POLL_INTERVAL);
    }
    error_fill(err, ERR_CONFLICT, "it is attached to a loop device that is not in /dev");
    return -1;
}

/* A mount that is in no directory yet, or -1. */
static int mount_detached(int image, Error **err)
{
    AUTO_CLOSE int loop = attach_once(image, err);
    AUTO_FREE char *device = loop >= 0 ? loop_path(loop, err) : NULL;
    int tree = -1;

    if (!device)
        return -1;
    /* nouuid lets a copy of a state directory run beside its original. */
    AUTO_CLOSE int context = fsopen("xfs", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source", device, 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "nouuid", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0 ||
        (tree = fsmount(context, FSMOUNT_CLOEXEC,
                        MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC |
                            MOUNT_ATTR_NOATIME)) < 0)
        error_fill_errno(err, "mount XFS");
    return tree;
}

/* An XFS keeps its first allocation group size as it grows, so that follows the host's size. The
 * image starts as one whole group and a stub, nearly all of it ballast. */
static bool format(int image, Error **err)
{
    struct statvfs host;

    if (fstatvfs(image, &host) < 0)
        return error_errno(err, "measure free space");
    int64_t total = (int64_t)(host.f_blocks * host.f_frsize);
    int64_t available = (int64_t)(host.f_bavail * host.f_frsize);
    if (available < HOST_FREE_MIN)
        return error_set(err, ERR_CAPACITY, "the state directory has %lld MiB free and needs %lld",
                         available / MIB, HOST_FREE_MIN / MIB);

    int64_t group = MIN_OF(total / 64, available * 4) / GIB * GIB;
    group = MIN_OF(MAX_OF(group, GROUP_MIN), GROUP_MAX);
    if (ftruncate(image, group + 64 * MIB) < 0)
        return error_errno(err, "size the image");
    AUTO_FREE char *data = xasprintf("agsize=%lld", (long long)group);
    const char *argv[] = { "mkfs.xfs",
                           "-q",
                           "-K",
                           "-s",
                           "size=4096",
                           "-m",
                           "reflink=1,rmapbt=0",
                           "-l",
                           "size=64m,agnum=0",
                           "-d",
                           data,
                           PROGRAM_LENT_PATH,
                           NULL };
    return program_run(argv, image, deadline_in(MINUTE), NULL, err);
}

/* Returns the new image's detached mount, or -1. */
static int create_image(int state_dir, Error **err)
{
    AUTO_CLOSE int image = file_open(state_dir, IMAGE_ASIDE, O_RDWR | O_CREAT | O_EXCL, err);
    AUTO_CLOSE int tree = image >= 0 && format(image, err) ? mount_detached(image, err) : -1;
    AUTO_CLOSE int root = tree >= 0 ? file_open(tree, ".", O_RDONLY | O_DIRECTORY, err) : -1;

    if (root >= 0 && space_claim(root, image, err)) {
        if (fchmod(root, 0700) == 0 && fsync(root) == 0 && fsync(image) == 0 &&
            renameat(state_dir, IMAGE_ASIDE, state_dir, IMAGE) == 0 && fsync(state_dir) == 0)
            return fd_take(&tree);
        error_fill_errno(err, "publish");
    }
    unlinkat(state_dir, IMAGE_ASIDE, 0);
    return -1;
}

static bool place(int state_dir, int tree, Error **err)
{
    return move_mount(tree, "", state_dir, DIRECTORY, MOVE_MOUNT_F_EMPTY_PATH) == 0 ||
           error_errno(err, "mount on " DIRECTORY);
}

static bool mount_image(int state_dir, Error **err)
{
    AUTO_CLOSE int image = file_open(state_dir, IMAGE, O_RDWR | O_NOFOLLOW, err);
    AUTO_CLOSE int tree = image >= 0 ? mount_detached(image, err) : -1;
    return tree >= 0 && place(state_dir, tree, err);
}

/* Opens both ends of the volume, and makes sure that they belong together. */
static bool open_ends(int state_dir, int *root, int *image, Error **err)
{
    struct stat inside;
    struct stat device;

    if ((*image = file_open(state_dir, IMAGE, O_RDWR | O_NOFOLLOW, err)) < 0 ||
        (*root = file_open(state_dir, DIRECTORY, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, err)) < 0)
        return false;
    AUTO_CLOSE int loop = loop_open_if_beneath(*root, *image);
    if (loop < 0 || fstat(loop, &device) < 0 || fstat(*root, &inside) < 0 ||
        inside.st_dev != device.st_rdev)
        return error_set(err, ERR_PRECONDITION, "it is not what is mounted on " DIRECTORY);
    return true;
}

/* fstrim would punch the reservation away. Where it cannot be kept off, balancing repairs that. */
static void forbid_trim(int image)
{
    AUTO_CLOSE int loop = loop_find(image);
    AUTO_ERROR Error *failure = NULL;

    if (loop >= 0 && !loop_forbid_discard(loop, &failure))
        log_debug("turn off discards on the volume's loop device: %s", failure->text);
}

static int open_image(int state_dir, Error **err)
{
    AUTO_CLOSE int root = -1;
    AUTO_CLOSE int image = -1;

    if ((is_mounted(state_dir) || mount_image(state_dir, err)) &&
        open_ends(state_dir, &root, &image, err)) {
        forbid_trim(image);
        if (space_restore(root, image, err) && space_balance(root, image, 0, err))
            return fd_take(&root);
    }
    error_prefix(err, "open the disk volume " IMAGE);
    return -1;
}

/* Makes and mounts an image where that is needed and possible. */
static bool choose_storage(int state_dir, int plain, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    if (!tree_remove(state_dir, IMAGE_ASIDE, err))
        return false;
    if (volume_try_reflink(plain, &failure))
        return true;
    AUTO_NAMES char **disks = dir_list(plain, ".", err);
    if (!disks)
        return false;

    if (disks[0] || is_mounted(state_dir)) {
        error_prefix(&failure, "the directory " DIRECTORY " is in use already");
    } else {
        AUTO_CLOSE int tree = create_image(state_dir, &failure);
        if (tree >= 0)
            return place(state_dir, tree, err);
        error_prefix(&failure, "make the disk volume " IMAGE);
        if (failure->kind == ERR_CAPACITY || file_exists(state_dir, IMAGE))
            return error_move(err, &failure);
    }
    log_warning("disks will be cloned by copying, which is slow: %s", failure->text);
    return true;
}

int volume_open(int state_dir, Error **err)
{
    AUTO_CLOSE int plain = dir_make(state_dir, DIRECTORY, 0700, err);

    if (plain < 0 || (!file_exists(state_dir, IMAGE) && !choose_storage(state_dir, plain, err)))
        return -1;
    return file_exists(state_dir, IMAGE) ? open_image(state_dir, err) : fd_take(&plain);
}

int volume_visit(int state_dir, Error **err)
{
    if (!file_exists(state_dir, IMAGE) || is_mounted(state_dir))
        return file_open(state_dir, DIRECTORY, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, err);
    AUTO_CLOSE int image = file_open(state_dir, IMAGE, O_RDWR | O_NOFOLLOW, err);
    AUTO_CLOSE int tree = image >= 0 ? mount_detached(image, err) : -1;
    return tree >= 0 ? file_open(tree, ".", O_RDONLY | O_DIRECTORY, err) : -1;
}

bool volume_balance(int state_dir, uint64_t extra, Error **err)
{
    AUTO_CLOSE int root = -1;
    AUTO_CLOSE int image = -1;

    if (!file_exists(state_dir, IMAGE))
        return true;
    return (open_ends(state_dir, &root, &image, err) && space_balance(root, image, extra, err)) ||
           error_wrap(err, "balance the disk volume " IMAGE);
}

static bool unmount(int state_dir, int64_t deadline, Error **err)
{
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d/" DIRECTORY, state_dir);

    while (is_mounted(state_dir) && umount2(path, UMOUNT_NOFOLLOW) < 0) {
        if (errno != EBUSY || clock_monotonic() > deadline)
            return error_errno(err, "unmount " DIRECTORY);
        clock_sleep(POLL_INTERVAL);
    }
    return true;
}

static bool is_attached(int image)
{
    AUTO_CLOSE int loop = loop_find(image);
    return loop >= 0 || flock(image, LOCK_EX | LOCK_NB) < 0;
}

bool volume_close(int state_dir, Error **err)
{
    int64_t deadline = deadline_in(RELEASE_WAIT);

    if (!file_exists(state_dir, IMAGE))
        return true;
    AUTO_CLOSE int image = file_open(state_dir, IMAGE, O_RDONLY | O_NOFOLLOW, err);
    if (image < 0)
        return false;
    AUTO_CLOSE int loop = loop_find(image);
    int number = loop >= 0 ? loop_number(loop, NULL) : -1;
    fd_close(&loop);
    if (!unmount(state_dir, deadline, err))
        return false;
    /* Removing the mount point also ends its copies in other mount namespaces. */
    unlinkat(state_dir, DIRECTORY, AT_REMOVEDIR);

    while (is_attached(image)) {
        if (clock_monotonic() > deadline)
            return error_set(err, ERR_CONFLICT, "a process still has a file of " IMAGE " open");
        clock_sleep(POLL_INTERVAL);
    }
    if (number >= 0)
        loop_reset(number);
    return true;
}
