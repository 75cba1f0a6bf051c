#include "sandbox/capacity.h"

#include <fcntl.h>
#include <sys/statvfs.h>

#include "base/file.h"
#include "runtime/disk.h"

/* What a clone comes to hold after its first commands, VMM included. */
#define CLONE_BYTES (48 * MIB)
#define CONTAINER_BYTES (4 * MIB)
#define LEAST_RESERVE (256 * MIB)

/* Given up when the disk fills, so that a sandbox can still be deleted. */
#define SPARE_FILE "spare"
#define SPARE_BYTES (8 * MIB)
#define SHORT_DISK_BYTES (16 * MIB)

struct Capacity {
    Service *service;
    pthread_mutex_t lock;
    HostMemory host;
    int64_t reserve;
    /* Machines admitted in this and in the last sampling period, which may not show yet. */
    int64_t unmeasured[2];
    int64_t promised_mib;
    atomic_bool disk_is_short;
};

static void sample_disk(Capacity *capacity)
{
    int dir = capacity->service->data_dir;
    struct statvfs status;

    if (fstatvfs(dir, &status) < 0)
        return;
    int64_t free_bytes = (int64_t)(status.f_bavail * status.f_frsize);
    capacity->disk_is_short = free_bytes < SHORT_DISK_BYTES;
    if (free_bytes < MIB) {
        unlinkat(dir, SPARE_FILE, 0);
    } else if (free_bytes > SHORT_DISK_BYTES + SPARE_BYTES && !file_exists(dir, SPARE_FILE)) {
        AUTO_CLOSE int spare = file_open(dir, SPARE_FILE, O_WRONLY | O_CREAT, NULL);
        if (spare >= 0)
            fallocate(spare, 0, 0, SPARE_BYTES);
    }
}

static bool sample_memory(Capacity *capacity, Error **err)
{
    const Service *service = capacity->service;
    HostMemory host;

    if (!launcher_host_memory(service->runtime->config.launcher, &host, err))
        return false;
    LOCK_SCOPE(&capacity->lock);
    capacity->host = host;
    capacity->reserve = service->settings.memory_reserve_mib
                            ? service->settings.memory_reserve_mib * MIB
                            : MAX_OF(host.total / 20, LEAST_RESERVE);
    capacity->unmeasured[1] = capacity->unmeasured[0];
    capacity->unmeasured[0] = 0;
    return true;
}

Capacity *capacity_open(Service *service, Error **err)
{
    AUTO_FREE Capacity *capacity = xcalloc(1, sizeof *capacity);

    *capacity = (Capacity){ .service = service, .lock = PTHREAD_MUTEX_INITIALIZER };
    sample_disk(capacity);
    return sample_memory(capacity, err) ? TAKE(capacity) : NULL;
}

MemoryLevel capacity_sample(Capacity *capacity)
{
    sample_disk(capacity);
    sample_memory(capacity, NULL);

    LOCK_SCOPE(&capacity->lock);
    return capacity->host.available < capacity->reserve / 2 ? MEMORY_SHORT
           : capacity->host.available < capacity->reserve   ? MEMORY_TIGHT
                                                            : MEMORY_AMPLE;
}

static bool refuse(Error **err)
{
    return error_detail(err, "reason", "node_memory_capacity");
}

static bool has_free(const Capacity *capacity, int64_t needed, int64_t reserve, Error **err)
{
    int64_t available =
        capacity->host.available - capacity->unmeasured[0] - capacity->unmeasured[1];

    if (available - needed >= reserve)
        return true;
    error_fill(err, ERR_CAPACITY,
               "the host has %lld MiB of memory free, and needs %lld for this and %lld in reserve",
               MAX_OF(available, 0) / MIB, needed / MIB, reserve / MIB);
    return refuse(err);
}

static bool can_promise(const Capacity *capacity, int64_t memory_mib, int64_t replaced_mib,
                        Error **err)
{
    double ratio = capacity->service->settings.overcommit;
    long long total_mib = capacity->host.total / MIB;
    long long promised_mib = capacity->promised_mib - replaced_mib;

    if (memory_mib > total_mib)
        error_fill(err, ERR_CAPACITY, "%lld MiB is more memory than the host's %lld",
                   (long long)memory_mib, total_mib);
    else if (ratio > 0 && (double)(promised_mib + memory_mib) > ratio * (double)total_mib)
        error_fill(err, ERR_CAPACITY,
                   "sandboxes have %lld MiB of memory, and %lld more would pass the %.0f that "
                   "--overcommit allows",
                   promised_mib, (long long)memory_mib, ratio * (double)total_mib);
    else
        return true;
    return refuse(err);
}

static void promise(Capacity *capacity, Sandbox *sandbox, int64_t memory_mib)
{
    capacity->promised_mib += memory_mib - sandbox->promised_mib;
    sandbox->promised_mib = memory_mib;
}

bool capacity_admit(Sandbox *sandbox, EngineKind kind, int64_t memory_mib, int64_t private_bytes,
                    Error **err)
{
    Capacity *capacity = sandbox->service->capacity;
    int64_t needed = (kind == ENGINE_CONTAINER ? CONTAINER_BYTES : CLONE_BYTES) + private_bytes;

    pthread_mutex_lock(&sandbox->lock);
    bool is_new = sandbox->record.state == SANDBOX_CREATING;
    pthread_mutex_unlock(&sandbox->lock);

    /* A clone takes next to no space, but would be held at its first write. */
    if (!disk_volume_make_room(sandbox->service->runtime, err))
        return false;
    /* A sandbox that exists may dip into the reserve, which is how creates are refused first. */
    LOCK_SCOPE(&capacity->lock);
    if (!can_promise(capacity, memory_mib, sandbox->promised_mib, err) ||
        !has_free(capacity, needed, is_new ? capacity->reserve : capacity->reserve / 2, err))
        return false;
    capacity->unmeasured[0] += needed;
    promise(capacity, sandbox, memory_mib);
    return true;
}

void capacity_adopt(Sandbox *sandbox, int64_t memory_mib)
{
    LOCK_SCOPE(&sandbox->service->capacity->lock);
    promise(sandbox->service->capacity, sandbox, memory_mib);
}

void capacity_release(Sandbox *sandbox)
{
    capacity_adopt(sandbox, 0);
}

bool capacity_allows_boot(Capacity *capacity, int64_t memory_mib, Error **err)
{
    LOCK_SCOPE(&capacity->lock);
    return has_free(capacity, memory_mib * MIB, capacity->reserve / 2, err);
}

bool capacity_allows_pool(Capacity *capacity)
{
    LOCK_SCOPE(&capacity->lock);
    return has_free(capacity, 2 * CLONE_BYTES, capacity->reserve, NULL);
}

json_t *capacity_describe(Capacity *capacity)
{
    LOCK_SCOPE(&capacity->lock);
    return json_pack("{sI sI sI sb}", "promised_mib", (json_int_t)capacity->promised_mib,
                     "memory_total_mib", (json_int_t)(capacity->host.total / MIB),
                     "memory_free_mib", (json_int_t)(capacity->host.available / MIB), "has_room",
                     has_free(capacity, CLONE_BYTES, capacity->reserve, NULL) &&
                         can_promise(capacity, DEFAULT_MEMORY_MIB, 0, NULL) &&
                         !capacity->disk_is_short);
}

bool capacity_disk_is_short(const Capacity *capacity)
{
    return capacity->disk_is_short;
}
