/* Firecracker does not tell where it maps a guest's memory, so that is read from /proc. It maps a
 * region on each side of the two holes for devices, and the memory file holds them end to end. */
#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "runtime/firecracker.h"
#include "runtime/mappings.h"

#define REGIONS_FILE "regions.json"
#define MAPS_MAX (64 * MIB)
#define ACPI_ROOT_ADDRESS 0xe0000
#define ACPI_ROOT_SIGNATURE "RSD PTR "

enum { REGIONS_FORMAT = 1 };

static bool find_anonymous(const char *smaps, uint64_t size, GuestMemory *out)
{
    static const uint64_t largest[] = { 3 * GIB, 252 * GIB, UINT64_MAX };
    uint64_t sizes[COUNT_OF(largest)];
    char signature[sizeof ACPI_ROOT_SIGNATURE] = { 0 };
    size_t count = 0;

    for (; size && count < COUNT_OF(sizes); size -= sizes[count++])
        sizes[count] = MIN_OF(size, largest[count]);
    /* The signature shows that the regions are in the order that was assumed. */
    return mappings_unreserved(smaps, sizes, count, out) &&
           fd_pread_all(out->fd, signature, strlen(ACPI_ROOT_SIGNATURE),
                        (off_t)(out->extents[0].address + ACPI_ROOT_ADDRESS), NULL) &&
           text_equal(signature, ACPI_ROOT_SIGNATURE);
}

/* For the next server. Not synced, since no machine outlives the kernel. */
static bool write_regions(int dir, const GuestMemory *memory, Error **err)
{
    json_t *regions = json_array();
    AUTO_JSON json_t *record = json_pack("{si so}", "format", REGIONS_FORMAT, "regions", regions);

    for (size_t i = 0; i < memory->count; i++) {
        json_array_append_new(regions, json_pack("{sI sI}", "address",
                                                 (json_int_t)memory->extents[i].address, "size",
                                                 (json_int_t)memory->extents[i].size));
    }
    AUTO_FREE char *text = json_compact(record);
    AUTO_CLOSE int fd = file_open(dir, REGIONS_FILE, O_WRONLY | O_CREAT | O_TRUNC, err);
    return fd >= 0 && fd_write_all(fd, text, strlen(text), err);
}

static bool read_regions(int dir, GuestMemory *out, Error **err)
{
    AUTO_JSON json_t *record = json_file_read(dir, REGIONS_FILE, REGIONS_FORMAT, err);
    const json_t *regions = json_object_get(record, "regions");

    for (size_t i = 0; i < json_array_size(regions); i++) {
        const json_t *region = json_array_get(regions, i);
        guest_memory_add(out, (uint64_t)json_get_int(region, "address"),
                         (uint64_t)json_get_int(region, "size"), false);
    }
    return record != NULL;
}

bool firecracker_note_regions(const Machine *machine, Error **err)
{
    uint64_t size = (uint64_t)(machine->hardware.memory_mib * MIB);
    bool maps_file = machine->hardware.memory_checksum != NULL;
    AUTO_FD_LIST FdList proc = { 0 };
    AUTO_BUFFER Buffer text = { 0 };

    if (!launcher_open_memory(machine->runtime->config.launcher, machine->id, &proc, err) ||
        !fd_read_rest(proc.fds[maps_file ? PROC_FD_MAPS : PROC_FD_SMAPS], MAPS_MAX, &text, err))
        return false;
    AUTO_GUEST_MEMORY GuestMemory memory = { .fd = proc.fds[PROC_FD_MEM] };
    if (maps_file ? mappings_of_file(buffer_text(&text), FIRECRACKER_MEMORY, size, &memory)
                  : find_anonymous(buffer_text(&text), size, &memory))
        return write_regions(machine->dir, &memory, err);
    return error_set(err, ERR_INTERNAL, "the guest's memory is not among Firecracker's mappings%s",
                     maps_file ? "" : ", as with vm.overcommit_memory=2 or vm.legacy_va_layout=1");
}

/* The balloon gives a range back by mapping anonymous memory over it. */
bool firecracker_locate_memory(Machine *machine, const FdList *proc, GuestMemory *out, Error **err)
{
    AUTO_GUEST_MEMORY GuestMemory regions = { 0 };
    AUTO_BUFFER Buffer maps = { 0 };

    if (!read_regions(machine->dir, &regions, err) ||
        !fd_read_rest(proc->fds[PROC_FD_MAPS], MAPS_MAX, &maps, err))
        return false;
    return (mappings_split_blank(buffer_text(&maps), FIRECRACKER_MEMORY, &regions, out) &&
            guest_memory_size(out) == (uint64_t)(machine->hardware.memory_mib * MIB)) ||
           error_set(err, ERR_INTERNAL, "Firecracker no longer maps all of the guest's memory");
}
