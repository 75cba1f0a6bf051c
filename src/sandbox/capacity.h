/* The host's memory and disk. Machines are admitted by what is measured to be free, since a guest
 * takes memory only as it writes to it. */
#pragma once

#include "sandbox/core.h"

typedef enum {
    MEMORY_AMPLE,
    MEMORY_TIGHT, /* within the reserve: no new sandbox */
    MEMORY_SHORT, /* within half of it: sandboxes are suspended */
} MemoryLevel;

Capacity *capacity_open(Service *service, Error **err);
/* Measures again. */
MemoryLevel capacity_sample(Capacity *capacity);

/* Counts a guest's memory against the sandbox, in place of any earlier one. `private_bytes` is
 * what it holds from the start. A refusal is ERR_CAPACITY. */
bool capacity_admit(Sandbox *sandbox, EngineKind kind, int64_t memory_mib, int64_t private_bytes,
                    Error **err);
/* For a machine that already runs. */
void capacity_adopt(Sandbox *sandbox, int64_t memory_mib);
void capacity_release(Sandbox *sandbox);
/* A guest touches all of its memory once, while it boots. */
bool capacity_allows_boot(Capacity *capacity, int64_t memory_mib, Error **err);
bool capacity_allows_pool(Capacity *capacity);

/* The members of custody_load that are about memory. */
json_t *capacity_describe(Capacity *capacity);

/* Whether bulk output should wait, to leave the disk's last space to records. */
bool capacity_disk_is_short(const Capacity *capacity);
