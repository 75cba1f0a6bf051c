#include "runtime/disk_pace.h"

#include "base/log.h"
#include "runtime/disk.h"

#define AMPLE_ROOM GIB

DiskRate disk_pace_for(DiskRate limit, int64_t room)
{
    int64_t mibps = 1;

    if (room >= AMPLE_ROOM)
        return limit;
    /* The room lasts two seconds, or eight looks by the monitor. Doubling keeps changes rare. */
    while (4 * mibps * MIB <= room)
        mibps *= 2;
    return (DiskRate){ .mibps = limit.mibps ? MIN_OF(limit.mibps, mibps) : mibps,
                       .iops = limit.iops,
                       .is_stalled = room < DISK_LEAST_ROOM };
}

static int64_t part_of(int64_t limit, double share)
{
    return limit && share > 0 ? MAX_OF((int64_t)((double)limit * share), 1) : limit;
}

/* False where nothing needs to change. */
static bool find_change(const Machine *machine, DiskRate *out)
{
    const Runtime *runtime = machine->runtime;
    const DiskRate *applied = &machine->disk_rate;

    if (!(machine->ops->capabilities & CAN_DISK_RATE_LIMIT))
        return false;
    *out = (DiskRate){ .mibps = part_of(runtime->config.disk_rate.mibps, machine->disk_share),
                       .iops = part_of(runtime->config.disk_rate.iops, machine->disk_share) };
    if (machine->ops->capabilities & CAN_FULL_DISK_STALL)
        *out = disk_pace_for(*out, disk_volume_room(runtime));
    return !machine->has_disk_rate || out->mibps != applied->mibps || out->iops != applied->iops ||
           out->is_stalled != applied->is_stalled;
}

bool disk_pace_is_stale(const Machine *machine)
{
    DiskRate rate;
    return find_change(machine, &rate);
}

bool disk_pace_apply(Machine *machine, Error **err)
{
    DiskRate rate;

    if (!find_change(machine, &rate))
        return true;
    if (rate.is_stalled && !machine->disk_rate.is_stalled)
        log_warning("the disk of machine %s is stalled until the host's has room",
                    machine->id.text);
    machine->disk_rate = rate;
    machine->has_disk_rate = machine->ops->limit_disk(machine, rate, err);
    return machine->has_disk_rate || error_wrap(err, "limit the disk's rate");
}
