/* Finds a guest's memory among a process's mappings, from the text of /proc/PID/maps or smaps.
 * Each call appends to `out`, and is false if the memory is not all there. */
#pragma once

#include "runtime/guest_memory.h"

/* The file is mapped whole, in any number of pieces. */
bool mappings_of_file(const char *maps, const char *path, uint64_t size, GuestMemory *out);
/* Regions of these sizes were mapped one after another with MAP_NORESERVE, and nothing else was.
 * The kernel puts each below the last or in a gap, and merges those that touch. */
bool mappings_unreserved(const char *smaps, const uint64_t sizes[], size_t count, GuestMemory *out);
/* `regions` mapped the file once. What no longer does is blank. */
bool mappings_split_blank(const char *maps, const char *path, const GuestMemory *regions,
                          GuestMemory *out);
