#include "volume/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/loop.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/file.h"

#define RETRY_PAUSE (5 * MILLISECOND)

enum { ATTEMPTS = 50, RACES = 1000 };

int loop_attach(int file, Error **err)
{
    return loop_attach_as(file, LOOP_DIRECT, err);
}

int loop_attach_as(int file, LoopMode mode, Error **err)
{
    AUTO_CLOSE int control = file_open(AT_FDCWD, "/dev/loop-control", O_RDWR, err);
    struct loop_config config = {
        .fd = (uint32_t)file,
        .block_size = LOOP_BLOCK_SIZE,
        .info.lo_flags =
            LO_FLAGS_AUTOCLEAR | (mode == LOOP_DIRECT ? LO_FLAGS_DIRECT_IO : LO_FLAGS_READ_ONLY),
    };

    if (control < 0)
        return -1;
    /* Another process may take or reset the free device first. */
    for (int attempt = 0, last = -1, stalls = 0; attempt < RACES; attempt++) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0)
            break;
        char path[32];
        snprintf(path, sizeof path, "/dev/loop%d", number);
        AUTO_CLOSE int loop = open(path, O_RDWR | O_CLOEXEC);
        if (loop >= 0 && ioctl(loop, LOOP_CONFIGURE, &config) == 0)
            return fd_take(&loop);
        if (errno == EINVAL && (config.info.lo_flags & LO_FLAGS_DIRECT_IO))
            config.info.lo_flags &= ~(unsigned)LO_FLAGS_DIRECT_IO;
        else if ((errno != EBUSY && errno != ENOENT && errno != ENXIO) ||
                 (number == last && ++stalls == ATTEMPTS))
            break;
        else if (number == last)
            clock_sleep(RETRY_PAUSE);
        last = number;
    }
    error_fill_errno(err, "attach a loop device");
    return -1;
}

int loop_open_if_of(int number, int file)
{
    AUTO_FREE char *path = xasprintf("/dev/loop%d", number);
    AUTO_CLOSE int loop = file_open(AT_FDCWD, path, O_RDONLY, NULL);
    struct loop_info64 info = { 0 };
    struct stat status;

    if (loop < 0 || fstat(file, &status) < 0 || ioctl(loop, LOOP_GET_STATUS64, &info) < 0)
        return -1;
    return info.lo_device == status.st_dev && info.lo_inode == status.st_ino ? fd_take(&loop) : -1;
}

int loop_open_if_beneath(int root, int file)
{
    char target[256] = { 0 };
    struct stat status;
    uint64_t number;

    if (fstat(root, &status) < 0)
        return -1;
    /* The minor number is not the device's own where loop devices have room for partitions. */
    AUTO_FREE char *link =
        xasprintf("/sys/dev/block/%u:%u", major(status.st_dev), minor(status.st_dev));
    if (readlink(link, target, sizeof target - 1) < 0 ||
        !parse_decimal(text_after(basename(target), "loop") ?: "", INT32_MAX, &number))
        return -1;
    return loop_open_if_of((int)number, file);
}

int loop_find(int file)
{
    AUTO_NAMES char **devices = dir_list(AT_FDCWD, "/sys/block", NULL);
    int loop = -1;

    for (char **device = devices; loop < 0 && device && *device; device++) {
        AUTO_FREE char *attached = xasprintf("/sys/block/%s/loop", *device);
        uint64_t number;
        if (parse_decimal(text_after(*device, "loop") ?: "", INT32_MAX, &number) &&
            file_exists(AT_FDCWD, attached))
            loop = loop_open_if_of((int)number, file);
    }
    return loop;
}

int loop_number(int loop, Error **err)
{
    struct loop_info64 info = { 0 };

    if (ioctl(loop, LOOP_GET_STATUS64, &info) == 0)
        return (int)info.lo_number;
    error_fill_errno(err, "inspect the loop device");
    return -1;
}

char *loop_path(int loop, Error **err)
{
    int number = loop_number(loop, err);
    return number < 0 ? NULL : xasprintf("/dev/loop%d", number);
}

bool loop_resize(int loop, Error **err)
{
    return ioctl(loop, LOOP_SET_CAPACITY, 0) == 0 || error_errno(err, "resize the loop device");
}

bool loop_forbid_discard(int loop, Error **err)
{
    int number = loop_number(loop, err);
    AUTO_FREE char *limit = xasprintf("/sys/block/loop%d/queue/discard_max_bytes", number);
    return number >= 0 && file_put(AT_FDCWD, limit, "0", err);
}

void loop_reset(int number)
{
    AUTO_CLOSE int control = file_open(AT_FDCWD, "/dev/loop-control", O_RDWR, NULL);

    /* udev opens a device for a moment after each change. */
    for (int attempt = 0; control >= 0 && attempt < ATTEMPTS; attempt++) {
        if (ioctl(control, LOOP_CTL_REMOVE, (long)number) >= 0) {
            ioctl(control, LOOP_CTL_ADD, (long)number);
            return;
        }
        if (errno != EBUSY)
            return;
        clock_sleep(RETRY_PAUSE);
    }
}
