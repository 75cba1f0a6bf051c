#include <fcntl.h>

#include "base/file.h"
#include "runtime/disk.h"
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

static bool load(Machine *machine, const Snapshot *snapshot, int base, Error **err)
{
    const RuntimeOps *ops = machine->ops;
    AUTO_MAPPING Mapping devices = { 0 };

    /* Memory first where it can be: QEMU's devices read their queues in it as they load. */
    return (ops->connect(machine, err) &&
            (ops->maps_memory_at_load || put_pages(machine, snapshot, base, err)) &&
            snapshot_map_part(machine->runtime, snapshot->id, SNAPSHOT_DEVICES, &devices, err) &&
            ops->load_devices(machine, devices.bytes, err) &&
            (!ops->maps_memory_at_load || put_pages(machine, snapshot, base, err))) ||
           machine_explain(machine, err);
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
    bool launched = memory >= 0 && machine_launch(machine, memory, err);
    /* This runs while the VMM starts, and before it is given any state. Damage also is the
     * better explanation of a failure so far. */
    if (trust == SNAPSHOT_UNVERIFIED && !snapshot_verify(runtime, snapshot, err))
        return NULL;
    if (launched && disk_sync(runtime, machine->disk, err) && load(machine, snapshot, memory, err))
        return TAKE(machine);
    error_prefix(err, "restore the machine");
    return NULL;
}
