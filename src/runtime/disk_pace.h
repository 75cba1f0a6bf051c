/* How fast a guest may use its disk. With CAN_FULL_DISK_STALL it is
 * also slowed as the room runs out, and stalled before that is gone. */
#pragma once

#include "runtime/machine.h"

/* For such a guest, with `room` bytes free. */
DiskRate disk_pace_for(DiskRate limit, int64_t room);
bool disk_pace_is_stale(const Machine *machine);
/* Tells the VMM, unless it knows. */
bool disk_pace_apply(Machine *machine, Error **err);
