/* The pages in which a guest's memory differs from the file that it maps.
 *
 * Stored as runs: a 64-bit first page, a 32-bit count and a 32-bit kind, all big-endian. After kind
 * 0 come the pages. Kind 1 is zeros. After kind 2 comes the 64-bit offset at which the snapshot's
 * disk holds the same bytes. */
#pragma once

#include "runtime/guest_memory.h"
#include "runtime/sparse.h"

enum { RUN_DATA, RUN_ZEROS, RUN_ON_DISK };
enum { PAGES_THREADS_MAX = 4 };

typedef struct {
    Checksum checksum;
    int64_t nonzero_bytes; /* of memory, wherever they are stored */
} SavedPages;

/* Writes the pages of `memory` that its process has written, swapped-out ones too, to `out`, and
 * zeros for the rest of its blank extents. The process must be standing still. `disk` may be NULL.
 */
bool pages_save(const GuestMemory *memory, int pagemap, const BlockIndex *disk, int out,
                SavedPages *saved, Error **err);

/* The lengths of the heading with which `start` begins, and of the pages that follow it. */
bool pages_measure_run(Bytes start, size_t *heading_len, off_t *pages_len);

/* Writes saved pages into `memory`, which so far reads like the file `base` (-1: as zeros). */
bool pages_apply(Bytes saved, const GuestMemory *memory, int base, int disk, Error **err);
