/* Where a guest's memory lies: in a file, or in a VMM as seen through its /proc/PID/mem. */
#pragma once

#include <sys/types.h>

#include "base/bytes.h"
#include "base/error.h"

typedef struct {
    uint64_t offset; /* in the memory file */
    uint64_t address;
    uint64_t size;
    bool is_blank; /* what is unwritten here reads as zeros, and not as the memory file */
} MemoryExtent;

/* The extents follow one another from offset 0. The descriptor is borrowed. */
typedef struct {
    int fd;
    MemoryExtent *extents;
    size_t count;
} GuestMemory;

/* All in one piece. It lasts to the end of the block, and is not freed. */
#define FLAT_MEMORY(fd, address, size)                                                             \
    (&(GuestMemory){ (fd), &(MemoryExtent){ 0, (address), (size), false }, 1 })

void guest_memory_add(GuestMemory *memory, uint64_t address, uint64_t size, bool is_blank);
void guest_memory_free(GuestMemory *memory);
#define AUTO_GUEST_MEMORY __attribute__((cleanup(guest_memory_free)))

uint64_t guest_memory_size(const GuestMemory *memory);
/* The data must lie within the memory. */
bool guest_memory_write(const GuestMemory *memory, uint64_t offset, Bytes data, Error **err);
