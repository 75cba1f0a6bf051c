#include "base/clock.h"
#include "runtime/firecracker.h"
#include "runtime/firecracker_api.h"

/* No setting stops a disk, so a stall is one request a year. */
#define STALL_MILLISECONDS (365 * DAY / MILLISECOND)

static bool update(int scratch, const char *key, json_t *value, Error **err)
{
    return firecracker_run(scratch, "PATCH /drives/" FIRECRACKER_DISK_ID,
                           json_pack("{ss so}", "drive_id", FIRECRACKER_DISK_ID, key, value), err);
}

bool firecracker_disk_reopen(int scratch, Error **err)
{
    return update(scratch, "path_on_host", json_string(FIRECRACKER_DISK), err);
}

static json_t *bucket(json_int_t size, json_int_t refill_milliseconds)
{
    return json_pack("{sI sI}", "size", size, "refill_time", refill_milliseconds);
}

/* A tenth of a second's worth, as in QEMU. A size of 0 is no limit. */
static json_t *bucket_for(int64_t per_second)
{
    int64_t size = (per_second + 9) / 10;
    return bucket(size, size ? (size * 1000 + per_second - 1) / per_second : 0);
}

static bool is_stalled(int scratch)
{
    AUTO_JSON json_t *config = firecracker_query(scratch, "GET /vm/config", NULL, NULL);
    const json_t *drives = json_object_get(config, "drives");

    for (size_t i = 0; i < json_array_size(drives); i++) {
        const json_t *limiter = json_object_get(json_array_get(drives, i), "rate_limiter");
        if (json_get_int(json_object_get(limiter, "ops"), "refill_time") == STALL_MILLISECONDS)
            return true;
    }
    return false;
}

bool firecracker_disk_limit(int scratch, DiskRate rate, Error **err)
{
    /* A new bucket is full, so stalling again would let one more write meet the full disk. */
    if (rate.is_stalled && is_stalled(scratch))
        return true;
    return update(
        scratch, "rate_limiter",
        json_pack("{so so}", "bandwidth", bucket_for(rate.mibps * MIB), "ops",
                  rate.is_stalled ? bucket(1, STALL_MILLISECONDS) : bucket_for(rate.iops)),
        err);
}
