#include "runtime/disk.h"

#include <fcntl.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "runtime/removal_hold.h"
#include "runtime/sparse.h"

/* Nothing is written that need not be, so that a blank disk holds well under a megabyte. */
#define FEATURES "sparse_super2,^resize_inode,^metadata_csum,uninit_bg"
#define EXTENDED_OPTIONS "num_backup_sb=0,lazy_itable_init=1,lazy_journal_init=1,nodiscard"

int disk_open(const Runtime *runtime, Id id, int flags, Error **err)
{
    int disk =
        file_open(runtime->config.disks_dir, id.text, flags | (flags & O_CREAT ? O_EXCL : 0), err);
    if (disk < 0)
        error_prefix(err, "disk");
    return disk;
}

bool disk_format(int disk, int64_t mib, Error **err)
{
    const char *const mkfs[] = {
        "mkfs.ext4",       "-qF", "-b4096", "-I256", "-m0", "-O" FEATURES, "-E" EXTENDED_OPTIONS,
        PROGRAM_LENT_PATH, NULL
    };

    if (ftruncate(disk, 0) < 0 || ftruncate(disk, mib * MIB) < 0)
        return error_errno(err, "size the disk");
    return program_run(mkfs, disk, deadline_in(MINUTE), NULL, err) ||
           error_wrap(err, "format the disk");
}

bool disk_sync(const Runtime *runtime, int disk, Error **err)
{
    return (fsync(disk) == 0 && fsync(runtime->config.disks_dir) == 0) ||
           error_errno(err, "sync the disk");
}

bool disk_copy(const Runtime *runtime, Id from, Id to, Error **err)
{
    AUTO_CLOSE int original = disk_open(runtime, from, O_RDONLY, err);
    AUTO_CLOSE int copy = original < 0 ? -1 : disk_open(runtime, to, O_RDWR | O_CREAT, err);
    return copy >= 0 && sparse_clone(original, copy, err) && disk_sync(runtime, copy, err);
}

bool disk_remove(const Runtime *runtime, Id id, Error **err)
{
    removals_await(runtime->config.disks_dir);
    return !id_is_set(id) || tree_remove(runtime->config.disks_dir, id.text, err);
}

int64_t disk_volume_room(const Runtime *runtime)
{
    struct statvfs status;
    return fstatvfs(runtime->config.disks_dir, &status) == 0
               ? (int64_t)(status.f_bavail * status.f_frsize)
               : 0;
}

bool disk_volume_make_room(const Runtime *runtime, Error **err)
{
    return disk_volume_make_extra_room(runtime, 0, err);
}

bool disk_volume_make_extra_room(const Runtime *runtime, int64_t extra, Error **err)
{
    if (disk_volume_room(runtime) < DISK_LEAST_ROOM + extra)
        launcher_balance_volume(runtime->config.launcher, NULL);
    if (disk_volume_room(runtime) >= DISK_LEAST_ROOM + extra)
        return true;
    error_fill(err, ERR_CAPACITY, "the host's disk is full, so the guest cannot write");
    return error_detail(err, "reason", "node_disk_capacity");
}
