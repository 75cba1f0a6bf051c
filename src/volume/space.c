#include "volume/space.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <xfs/xfs.h>

#include "base/clock.h"
#include "volume/ballast.h"
#include "volume/loop.h"

#define HEADROOM_MIN (128 * MIB)
#define HEADROOM_MAX (2 * GIB)
#define HEADROOM_MAX_IN_MEMORY (256 * MIB)
/* XFS needs a few blocks to record the ballast's own growth. */
#define BOOKKEEPING MIB
#define GIVE_BACK_STEP (256 * MIB)
#define GIVE_BACK_TIME (50 * MILLISECOND)

/* In bytes, and whole MiB. */
typedef struct {
    int64_t free;  /* inside the volume */
    int64_t spare; /* what the host can still give */
    int64_t headroom;
} Space;

static int64_t whole_mib(int64_t bytes)
{
    return MAX_OF(bytes, 0) / MIB * MIB;
}

static bool measure(int root, int image, Space *out, Error **err)
{
    struct statfs inside;
    struct statfs host;

    if (fstatfs(root, &inside) < 0 || fstatfs(image, &host) < 0)
        return error_errno(err, "measure free space");
    out->free = whole_mib((int64_t)inside.f_bavail * inside.f_frsize);
    out->spare = whole_mib((int64_t)host.f_bavail * host.f_frsize - HOST_KEEPS);

    int64_t most = host.f_type == TMPFS_MAGIC ? HEADROOM_MAX_IN_MEMORY : HEADROOM_MAX;
    int64_t share = whole_mib((out->free + out->spare) / 4);
    out->headroom = MIN_OF(MAX_OF(share, HEADROOM_MIN), most);
    return true;
}

/* The image may be longer than the XFS, after a crash in here. */
static bool extend(int root, int image, int64_t amount, Error **err)
{
    struct xfs_fsop_geom_v1 geometry = { 0 };
    struct stat status;

    if (amount <= 0)
        return true;
    if (ioctl(root, XFS_IOC_FSGEOMETRY_V1, &geometry) < 0 || fstat(image, &status) < 0)
        return error_errno(err, "inspect the XFS");
    int64_t size = (int64_t)geometry.datablocks * geometry.blocksize;
    if (TEMP_FAILURE_RETRY(fallocate(image, 0, size, amount)) < 0) {
        error_fill_errno(err, "reserve space on the host");
        if (ftruncate(image, status.st_size) < 0)
            error_fill_errno(err, "trim the image");
        return false;
    }
    /* An image shorter than its XFS would not mount. */
    if (fdatasync(image) < 0)
        return error_errno(err, "sync the image");

    AUTO_CLOSE int loop = loop_open_if_beneath(root, image);
    if (loop < 0)
        return error_set(err, ERR_INTERNAL, "the image's loop device is not in /dev");
    struct xfs_growfs_data request = { .newblocks = (uint64_t)(size + amount) / geometry.blocksize,
                                       .imaxpct = geometry.imaxpct };
    return loop_resize(loop, err) &&
           (ioctl(root, XFS_IOC_FSGROWFSDATA, &request) == 0 || error_errno(err, "grow the XFS"));
}

static bool take(int root, Ballast *ballast, int64_t amount, Error **err)
{
    int64_t from_ballast = MIN_OF(amount, ballast->size);

    return ballast_shrink(ballast, from_ballast, err) &&
           extend(root, ballast->image, amount - from_ballast, err);
}

/* What is not done in time is left for the next call. */
static bool give_back(Ballast *ballast, int64_t amount, Error **err)
{
    int64_t deadline = deadline_in(GIVE_BACK_TIME);

    for (; amount > 0 && clock_monotonic() < deadline; amount -= GIVE_BACK_STEP) {
        if (!ballast_grow(ballast, MIN_OF(amount, GIVE_BACK_STEP), err))
            return false;
    }
    return true;
}

/* Free space that the host cannot back goes into the ballast, where nothing can write to it. */
static bool repair(int root, Ballast *ballast, Error **err)
{
    Space space;

    return ballast_repair(ballast, NULL) ||
           (measure(root, ballast->image, &space, err) &&
            ballast_grow(ballast, space.free - BOOKKEEPING, err) && ballast_repair(ballast, err));
}

bool space_claim(int root, int image, Error **err)
{
    AUTO_BALLAST Ballast ballast = { .file = -1 };
    Space space;

    if (!ballast_open(root, image, &ballast, err) || !measure(root, image, &space, err) ||
        !ballast_grow(&ballast, space.free - BOOKKEEPING, err) || !ballast_repair(&ballast, err))
        return false;
    return ballast_is_backed(&ballast) ||
           error_set(err, ERR_INTERNAL, "this file system does not really reserve space");
}

bool space_restore(int root, int image, Error **err)
{
    AUTO_BALLAST Ballast ballast = { .file = -1 };
    return ballast_open(root, image, &ballast, err) && repair(root, &ballast, err);
}

bool space_balance(int root, int image, uint64_t extra, Error **err)
{
    AUTO_BALLAST Ballast ballast = { .file = -1 };
    AUTO_ERROR Error *failure = NULL;
    Space space;

    if (!ballast_open(root, image, &ballast, err) ||
        (!ballast_is_backed(&ballast) && !repair(root, &ballast, err)) ||
        !measure(root, image, &space, err))
        return false;

    int64_t asked = (int64_t)MIN_OF(extra, (uint64_t)(space.free + space.spare));
    int64_t surplus = space.free - space.headroom - whole_mib(asked + MIB - 1);
    bool done = true;
    if (surplus < -space.headroom / 4)
        done = take(root, &ballast, MIN_OF(-surplus, space.spare), &failure);
    else if (surplus > space.headroom)
        done = give_back(&ballast, surplus, &failure);

    /* Another writer got to the space first, and the next call sees what is left. */
    return done || failure->kind == ERR_CAPACITY || error_move(err, &failure);
}
