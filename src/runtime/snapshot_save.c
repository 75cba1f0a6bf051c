#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "runtime/disk.h"
#include "runtime/errand.h"
#include "runtime/pages.h"
#include "runtime/snapshot.h"

#define SMALL_DISK (512 * MIB)

static int create_part(const Runtime *runtime, Id id, const char *part, Error **err)
{
    return snapshot_open_part(runtime, id, part, O_RDWR | O_CREAT | O_EXCL, err);
}

static bool link_part(const Runtime *runtime, Id from, Id to, const char *part, Error **err)
{
    AUTO_FREE char *old_name = snapshot_path(from, part);
    AUTO_FREE char *new_name = snapshot_path(to, part);
    return linkat(runtime->snapshots_dir, old_name, runtime->snapshots_dir, new_name, 0) == 0 ||
           error_errno(err, "link %s", part);
}

static bool begin(const Runtime *runtime, Id id, int disk, Snapshot *out, Error **err)
{
    AUTO_CLOSE int dir = dir_make(runtime->snapshots_dir, id.text, 0700, err);
    AUTO_CLOSE int clone = dir < 0 ? -1 : disk_open(runtime, id, O_RDWR | O_CREAT, err);

    if (clone < 0 || !sparse_clone(disk, clone, err))
        return error_wrap(err, "save the disk");
    out->id = id;
    out->size_bytes = sparse_allocated(clone);
    return true;
}

static bool write_devices(const Runtime *runtime, Bytes state, Snapshot *out, Error **err)
{
    AUTO_CLOSE int fd = create_part(runtime, out->id, SNAPSHOT_DEVICES, err);
    Checksum checksum = checksum_of(state);

    out->devices_checksum = xstrdup(checksum.text);
    out->size_bytes += (int64_t)state.len;
    return fd >= 0 && fd_write_all(fd, state.data, state.len, err);
}

static bool save_pages(Machine *machine, const BlockIndex *disk, Snapshot *out, Error **err)
{
    Runtime *runtime = machine->runtime;
    AUTO_GUEST_MEMORY GuestMemory memory = { 0 };
    AUTO_FD_LIST FdList proc = { 0 };
    AUTO_CLOSE int fd = create_part(runtime, out->id, SNAPSHOT_PAGES, err);
    SavedPages saved;

    if (fd < 0 || !machine_open_memory(machine, &proc, &memory, err) ||
        !pages_save(&memory, proc.fds[PROC_FD_PAGEMAP], disk, fd, &saved, err))
        return false;
    out->pages_checksum = xstrdup(saved.checksum.text);
    out->private_bytes = saved.nonzero_bytes;
    out->size_bytes += lseek(fd, 0, SEEK_END);
    return true;
}

typedef struct {
    int disk;
    BlockIndex *index; /* NULL unless it worked */
    Checksum checksum;
} DiskReading;

/* A small disk is read now, from the original, whose blocks are in the host's cache while its
 * clone's are not. A large one would keep the guest waiting, and is left to snapshot_seal. */
static bool read_disk(void *argument, Error **err)
{
    DiskReading *reading = argument;
    int64_t size = sparse_allocated(reading->disk);

    (void)err; /* snapshot_seal reads it again */
    if (size > SMALL_DISK)
        return true;
    reading->index = block_index_new((size_t)size / PAGE_BYTES);
    if (!sparse_checksum_and_index(reading->disk, &reading->checksum, reading->index, NULL))
        block_index_free(&reading->index);
    return true;
}

static bool save_memory(Machine *machine, Snapshot *out, Error **err)
{
    Runtime *runtime = machine->runtime;
    AUTO_FREE char *link = snapshot_path(out->id, SNAPSHOT_MEMORY);
    AUTO_BUFFER Buffer devices = { 0 };
    DiskReading reading = { .disk = machine->disk };
    Errand reader = { .run = read_disk, .argument = &reading };

    if (machine->hardware.memory_checksum &&
        linkat(machine->dir, MACHINE_MEMORY_FILE, runtime->snapshots_dir, link, 0) < 0)
        return error_errno(err, "link the memory file");
    errand_start(&reader, "disk");
    /* Devices first: saving them may still write to the guest's memory. */
    bool has_devices = machine->ops->save_devices(machine, &devices, err) &&
                       write_devices(runtime, buffer_bytes(&devices), out, err);
    errand_await(&reader, err);

    AUTO_BLOCK_INDEX BlockIndex *index = reading.index;
    if (index)
        out->disk_checksum = xstrdup(reading.checksum.text);
    return (has_devices && save_pages(machine, index, out, err)) ||
           error_wrap(err, "save the memory");
}

bool snapshot_capture(Machine *machine, Id id, bool with_memory, Snapshot *out, Error **err)
{
    out->has_memory = with_memory;
    out->hardware = machine->hardware;
    members_own(hardware_members, &out->hardware);
    return (!machine->ops->settle_disk || machine->ops->settle_disk(machine, err)) &&
           begin(machine->runtime, id, machine->disk, out, err) &&
           (!with_memory || save_memory(machine, out, err));
}

bool snapshot_capture_disk(Runtime *runtime, Id disk, Id id, Snapshot *out, Error **err)
{
    AUTO_CLOSE int original = disk_open(runtime, disk, O_RDONLY, err);
    return original >= 0 && begin(runtime, id, original, out, err);
}

static bool sync_part(const Runtime *runtime, Id id, const char *part, Error **err)
{
    AUTO_CLOSE int fd = snapshot_open_part(runtime, id, part, O_RDONLY, err);
    return fd >= 0 && (fsync(fd) == 0 || error_errno(err, "sync %s", part));
}

bool snapshot_seal(Runtime *runtime, Snapshot *snapshot, Error **err)
{
    Id id = snapshot->id;
    AUTO_CLOSE int disk = disk_open(runtime, id, O_RDONLY, err);
    Checksum checksum;

    if (disk < 0)
        return false;
    if (!snapshot->disk_checksum) {
        if (!sparse_checksum(disk, &checksum, err))
            return error_wrap(err, "checksum the disk");
        snapshot->disk_checksum = xstrdup(checksum.text);
    }
    if (snapshot->has_memory && (!sync_part(runtime, id, SNAPSHOT_MEMORY, err) ||
                                 !sync_part(runtime, id, SNAPSHOT_DEVICES, err)))
        return false;
    return disk_sync(runtime, disk, err) &&
           (!snapshot->pages_checksum || sync_part(runtime, id, SNAPSHOT_PAGES, err)) &&
           snapshot_write_manifest(runtime, snapshot, err);
}

static bool merge_memory(const Runtime *runtime, const Snapshot *source, Snapshot *out, Error **err)
{
    uint64_t size = (uint64_t)(source->hardware.memory_mib * MIB);
    AUTO_CLOSE int base = -1;
    AUTO_CLOSE int merged = create_part(runtime, out->id, SNAPSHOT_MEMORY, err);
    Checksum checksum;

    if (merged < 0)
        return false;
    if (source->hardware.memory_checksum) {
        base = snapshot_open_part(runtime, source->id, SNAPSHOT_MEMORY, O_RDONLY, err);
        if (base < 0 || !sparse_clone(base, merged, err))
            return false;
    }
    if (ftruncate(merged, (off_t)size) < 0 || fchmod(merged, MEMORY_FILE_MODE) < 0)
        return error_errno(err, "size the memory file");

    if (!snapshot_apply_pages(runtime, source, FLAT_MEMORY(merged, 0, size), base, err) ||
        !sparse_checksum(merged, &checksum, err))
        return false;
    free(out->hardware.memory_checksum);
    out->hardware.memory_checksum = xstrdup(checksum.text);
    return true;
}

static bool copy_disk_and_devices(Runtime *runtime, const Snapshot *source, Id id, Snapshot *out,
                                  Error **err)
{
    out->has_memory = true;
    out->hardware = source->hardware;
    members_own(hardware_members, &out->hardware);
    out->disk_checksum = xstrdup(source->disk_checksum);
    out->devices_checksum = xstrdup(source->devices_checksum);
    return snapshot_capture_disk(runtime, source->id, id, out, err) &&
           link_part(runtime, source->id, id, SNAPSHOT_DEVICES, err);
}

bool snapshot_flatten(Runtime *runtime, const Snapshot *source, Id id, Snapshot *out, Error **err)
{
    return (copy_disk_and_devices(runtime, source, id, out, err) &&
            merge_memory(runtime, source, out, err)) ||
           error_wrap(err, "make a shared memory file");
}

bool snapshot_copy(Runtime *runtime, const Snapshot *source, Id id, Snapshot *out, Error **err)
{
    out->pages_checksum = xstrdup(source->pages_checksum);
    out->private_bytes = source->private_bytes;
    return copy_disk_and_devices(runtime, source, id, out, err) &&
           link_part(runtime, source->id, id, SNAPSHOT_MEMORY, err) &&
           (!source->pages_checksum || link_part(runtime, source->id, id, SNAPSHOT_PAGES, err));
}
