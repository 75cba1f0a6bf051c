#include <fcntl.h>

#include "base/file.h"
#include "runtime/disk.h"
#include "runtime/errand.h"
#include "runtime/pages.h"
#include "runtime/snapshot.h"

static bool put_pages(Machine *machine, const Snapshot *snapshot, int base, Error **err)
{
    AUTO_GUEST_MEMORY GuestMemory memory = { 0 };
    AUTO_FD_LIST FdList proc = { 0 };

    return !snapshot->pages_checksum ||
           (machine_open_memory(machine, &proc, &memory, err) &&
            snapshot_apply_pages(machine->runtime, snapshot, &memory, base, err));
}

/* Memory first where it can be: QEMU's devices read their queues in it as they load. */
static bool prepare(Machine *machine, const Snapshot *snapshot, int base, Error **err)
{
    return (machine->ops->connect(machine, err) &&
            (machine->ops->maps_memory_at_load || put_pages(machine, snapshot, base, err))) ||
           machine_explain(machine, err);
}

static bool load(Machine *machine, const Snapshot *snapshot, int base, Error **err)
{
    const RuntimeOps *ops = machine->ops;
    AUTO_MAPPING Mapping devices = { 0 };

    return (snapshot_map_part(machine->runtime, snapshot->id, SNAPSHOT_DEVICES, &devices, err) &&
            ops->load_devices(machine, devices.bytes, err) &&
            (!ops->maps_memory_at_load || put_pages(machine, snapshot, base, err))) ||
           machine_explain(machine, err);
}

typedef struct {
    Machine *machine;
    const Snapshot *snapshot;
    SnapshotTrust trust;
} Check;

static bool verify_and_sync(void *argument, Error **err)
{
    const Check *check = argument;
    Runtime *runtime = check->machine->runtime;

    return (check->trust == SNAPSHOT_VERIFIED || snapshot_verify(runtime, check->snapshot, err)) &&
           disk_sync(runtime, check->machine->disk, err);
}

/* The machine gets its own link to the memory file, since it may outlive the snapshot. */
static int take_files(Machine *machine, const Snapshot *snapshot, Error **err)
{
    Runtime *runtime = machine->runtime;
    AUTO_FREE char *memory = snapshot_path(snapshot->id, SNAPSHOT_MEMORY);
    AUTO_CLOSE int disk = disk_open(runtime, snapshot->id, O_RDONLY, err);

    if (disk < 0 || !sparse_clone(disk, machine->disk, err))
        return -1;
    if (linkat(runtime->snapshots_dir, memory, machine->dir, MACHINE_MEMORY_FILE, 0) < 0) {
        error_fill_errno(err, "link the memory file");
        return -1;
    }
    return file_open(machine->dir, MACHINE_MEMORY_FILE, O_RDONLY, err);
}

Machine *snapshot_restore(Runtime *runtime, const Snapshot *snapshot, SnapshotTrust trust,
                          Error **err)
{
    if (!snapshot_check_host(runtime, snapshot, err))
        return NULL;
    AUTO_MACHINE Machine *machine = machine_new(runtime, &snapshot->hardware, err);
    if (!machine)
        return NULL;

    AUTO_CLOSE int memory = take_files(machine, snapshot, err);
    Errand checking = { .run = verify_and_sync, .argument = &(Check){ machine, snapshot, trust } };

    /* The VMM looks at nothing before it has its devices' state. Damage also is the better
     * explanation of a failure so far. */
    errand_start(&checking, "verify");
    bool is_prepared = memory >= 0 && machine_launch(machine, memory, err) &&
                       prepare(machine, snapshot, memory, err);
    if (!errand_await(&checking, err))
        return NULL;
    if (is_prepared && load(machine, snapshot, memory, err))
        return TAKE(machine);
    error_prefix(err, "restore the machine");
    return NULL;
}
