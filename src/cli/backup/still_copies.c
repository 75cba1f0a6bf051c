/* Copies of the files that a server or a guest goes on writing during a backup. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "cli/backup/pins.h"
#include "volume/volume.h"

/* More than one tick of the clock that stamps files. */
#define STAMP_GRAIN (20 * MILLISECOND)

enum { COPY_ATTEMPTS = 5, JOURNAL_HEAD_SIZE = 32, JOURNAL_FIRST_AT = 16 };

/* Without a reflink, a copy shows one instant only if nothing was written meanwhile. */
static bool copy_undisturbed(int disk, int copy, Error **err)
{
    for (int attempt = 0; attempt < COPY_ATTEMPTS; attempt++) {
        struct stat before;
        struct stat after;

        if (fstat(disk, &before) < 0)
            return error_errno(err, "inspect");
        clock_sleep(STAMP_GRAIN);
        if (!sparse_clone(disk, copy, err))
            return false;
        if (fstat(disk, &after) == 0 &&
            memcmp(&before.st_ctim, &after.st_ctim, sizeof after.st_ctim) == 0)
            return true;
    }
    return error_set(err, ERR_CONFLICT,
                     "its sandbox keeps writing to it, and this state directory cannot clone a "
                     "disk at one instant; pause the busy sandboxes for the backup");
}

/* A journal's head moves on before its oldest entries are dropped. So whatever the head names after
 * the copy was still there during it. */
static bool copy_journal(Pin *pin, int copy, Error **err)
{
    uint8_t head[JOURNAL_HEAD_SIZE];
    Bytes field = { head + JOURNAL_FIRST_AT, sizeof(uint64_t) };
    uint64_t first = 0;

    if (!sparse_clone(pin->fd, copy, err) || !fd_pread_all(pin->fd, head, sizeof head, 0, err))
        return false;
    if (!pin->has_fixed_end)
        pin->size = lseek(copy, 0, SEEK_END);
    bytes_take_number(&field, field.len, &first);
    if (pin->has_fixed_end && first > JOURNAL_HEAD_SIZE && first >= (uint64_t)pin->size)
        return error_set(err, ERR_CONFLICT,
                         "its sandbox woke, and new output has displaced all of it; try again");
    return fd_pwrite_all(copy, head, sizeof head, 0, err);
}

bool pins_copy_changing(Pins *pins, Error **err)
{
    bool can_reflink = volume_try_reflink(pins->disks_dir, NULL);

    for (Pin *pin = pins->items; pin < pins->items + pins->count; pin++) {
        if (pin->fd < 0 || (!pin->is_growing && !pin->is_mounted))
            continue;
        int dir = pin->is_mounted ? pins->disks_dir : pins->data_dir;
        AUTO_CLOSE int copy = file_open(dir, ".", O_TMPFILE | O_RDWR, err);
        bool copied = copy >= 0 && (pin->is_growing ? copy_journal(pin, copy, err)
                                    : can_reflink   ? sparse_clone(pin->fd, copy, err)
                                                    : copy_undisturbed(pin->fd, copy, err));
        if (!copied)
            return error_wrap(err, "copy %s", pin->path);
        close(pin->fd);
        pin->fd = fd_take(&copy);
    }
    return true;
}
