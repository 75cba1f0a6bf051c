#include "base/overlay.h"

#include <errno.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define UPPER OVERLAY_DISK "/upper"
#define WORK OVERLAY_DISK "/work"
#define OPTIONS                                                                                    \
    "lowerdir=" OVERLAY_TEMPLATE ",upperdir=" UPPER ",workdir=" WORK ",redirect_dir=on,index=on"

/* Mounting takes a few blocks and inodes. These directories keep some for a full disk. */
static const char *const ballast[] = { OVERLAY_DISK "/ballast1", OVERLAY_DISK "/ballast2",
                                       OVERLAY_DISK "/ballast3", OVERLAY_DISK "/ballast4" };

static bool make_directory(const char *path, Error **err)
{
    return mkdir(path, 0755) == 0 || errno == EEXIST || error_errno(err, "make %s", path);
}

/* Short of room, the kernel mounts it read-only and reports success. */
static bool mount_writable(unsigned long flags, Error **err)
{
    struct statvfs status;

    if (mount("overlay", OVERLAY_MERGED, "overlay", flags | MS_NOATIME, OPTIONS) < 0)
        return error_errno(err, "mount the overlay");
    if (statvfs(OVERLAY_MERGED, &status) == 0 && !(status.f_flag & ST_RDONLY))
        return true;
    umount(OVERLAY_MERGED);
    return error_set(err, ERR_CAPACITY, "mount the overlay: the disk takes no writes");
}

bool overlay_mount(unsigned long flags, Error **err)
{
    if (!make_directory(UPPER, err) || !make_directory(WORK, err))
        return false;
    if (!mount_writable(flags, NULL)) {
        for (size_t i = 0; i < COUNT_OF(ballast); i++)
            rmdir(ballast[i]);
        if (!mount_writable(flags, err))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(ballast); i++)
        make_directory(ballast[i], NULL);
    return true;
}
