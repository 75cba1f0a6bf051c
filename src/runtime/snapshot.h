/* A machine's state at one instant, on disk. It is never changed once its manifest exists.
 *
 *     snapshots/ID/manifest.json   the hardware and every part's checksum; written last
 *     snapshots/ID/memory          a hard link to the flat file that the machine mapped
 *     snapshots/ID/pages           the pages that differ from it
 *     snapshots/ID/devices         the VMM's own state
 *     disks/ID                     a clone of the disk
 *
 * So a snapshot depends on no other, there are no chains, and a memory file goes away with its
 * last link. One without memory has only the manifest and the disk. */
#pragma once

#include "runtime/machine.h"
#include "runtime/pages.h"

typedef struct {
    Id id;
    Hardware hardware;
    bool has_memory;
    char *pages_checksum; /* NULL where the memory file has it all */
    char *devices_checksum;
    char *disk_checksum;
    int64_t size_bytes;    /* the pages, the devices and the disk's data */
    int64_t private_bytes; /* the memory that a machine restored from it shares with no other */
} Snapshot;

void snapshot_free(Snapshot *snapshot);
#define AUTO_SNAPSHOT __attribute__((cleanup(snapshot_free)))

/* snapshot_save.c. Saving has two steps, so that the guest stands still only for the first. After
 * a failure in any of these, call snapshot_remove. */

/* The machine must be frozen, and its link closed if `with_memory`. */
bool snapshot_capture(Machine *machine, Id id, bool with_memory, Snapshot *out, Error **err);
/* The first step for a disk that no machine is using. */
bool snapshot_capture_disk(Runtime *runtime, Id disk, Id id, Snapshot *out, Error **err);
/* Checksums and syncs what was captured, and writes the manifest. */
bool snapshot_seal(Runtime *runtime, Snapshot *snapshot, Error **err);
/* A copy whose pages are all in a memory file of its own, for many machines to share. It needs
 * sealing too, unless it need not outlast this process. The source need not be sealed. */
bool snapshot_flatten(Runtime *runtime, const Snapshot *source, Id id, Snapshot *out, Error **err);
/* A copy that shares every part with a sealed snapshot. It needs sealing. */
bool snapshot_copy(Runtime *runtime, const Snapshot *source, Id id, Snapshot *out, Error **err);

/* snapshot.c */
bool snapshot_open(const Runtime *runtime, Id id, Snapshot *out, Error **err);
bool snapshot_write_manifest(const Runtime *runtime, const Snapshot *snapshot, Error **err);
/* "ID/PART", under snapshots_dir; the caller frees it. */
char *snapshot_path(Id id, const char *part);
/* -1 on failure. */
int snapshot_open_part(const Runtime *runtime, Id id, const char *part, int flags, Error **err);
/* pages_apply, with this snapshot's pages if it has any. */
bool snapshot_apply_pages(const Runtime *runtime, const Snapshot *snapshot,
                          const GuestMemory *memory, int base, Error **err);
/* Safe to repeat, and while machines that came from it run. */
bool snapshot_remove(const Runtime *runtime, Id id, Error **err);

/* Keeps a snapshot's large files open. Removing it meanwhile is quick, since the host frees their
 * blocks and cache only after the release, on a thread that nobody waits for. */
FdList *snapshot_linger(const Runtime *runtime, Id id);
void snapshot_release(FdList **files);
#define AUTO_LINGERING __attribute__((cleanup(snapshot_release)))

typedef struct {
    Bytes bytes;
} Mapping;
bool snapshot_map_part(const Runtime *runtime, Id id, const char *part, Mapping *out, Error **err);
void mapping_free(Mapping *mapping);
#define AUTO_MAPPING __attribute__((cleanup(mapping_free)))

/* snapshot_check.c. A refusal is ERR_PRECONDITION, and leaves the files alone. */

/* Whether this host's VMM and processor can run it. */
bool snapshot_check_host(const Runtime *runtime, const Snapshot *snapshot, Error **err);
/* Whether every part matches its checksum. */
bool snapshot_verify(const Runtime *runtime, const Snapshot *snapshot, Error **err);

/* snapshot_restore.c */

typedef enum { SNAPSHOT_UNVERIFIED, SNAPSHOT_VERIFIED } SnapshotTrust;

/* A frozen machine in the snapshot's state, with a durable clone of its disk. */
Machine *snapshot_restore(Runtime *runtime, const Snapshot *snapshot, SnapshotTrust trust,
                          Error **err);

#define SNAPSHOT_MANIFEST "manifest.json"
#define SNAPSHOT_MEMORY "memory"
#define SNAPSHOT_PAGES "pages"
#define SNAPSHOT_DEVICES "devices"
/* Its group is that of every jail, and a VMM has to open the file that it maps. */
#define MEMORY_FILE_MODE 0440
