#include "runtime/guest_memory.h"

#include "base/file.h"

void guest_memory_add(GuestMemory *memory, uint64_t address, uint64_t size, bool is_blank)
{
    MemoryExtent extent = { guest_memory_size(memory), address, size, is_blank };

    memory->extents = xrealloc(memory->extents, memory->count + 1, sizeof extent);
    memory->extents[memory->count++] = extent;
}

void guest_memory_free(GuestMemory *memory)
{
    free(TAKE(memory->extents));
    memory->count = 0;
}

uint64_t guest_memory_size(const GuestMemory *memory)
{
    const MemoryExtent *last = memory->count ? &memory->extents[memory->count - 1] : NULL;
    return last ? last->offset + last->size : 0;
}

bool guest_memory_write(const GuestMemory *memory, uint64_t offset, Bytes data, Error **err)
{
    for (size_t i = 0; data.len && i < memory->count; i++) {
        const MemoryExtent *extent = &memory->extents[i];
        uint64_t within = offset - extent->offset;
        Bytes part;

        if (within >= extent->size)
            continue;
        bytes_take(&data, MIN_OF(data.len, extent->size - within), &part);
        if (!fd_pwrite_all(memory->fd, part.data, part.len, (off_t)(extent->address + within), err))
            return false;
        offset += part.len;
    }
    return !data.len || error_set(err, ERR_INTERNAL, "write past the guest's memory");
}
