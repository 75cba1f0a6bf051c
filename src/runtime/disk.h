/* Guests' disks: sparse ext4 files on the volume, named by id. The host never looks inside one
 * that a guest has had. */
#pragma once

#include "runtime/runtime.h"

/* The smallest that holds a journalled ext4. */
enum { DISK_MIB_MIN = 16 };
/* With less than this free, the volume is full. */
#define DISK_LEAST_ROOM (8 * MIB)

/* -1 on failure. O_CREAT in `flags` makes a new, empty one. */
int disk_open(const Runtime *runtime, Id id, int flags, Error **err);
/* Replaces the content with a blank file system. */
bool disk_format(int disk, int64_t mib, Error **err);
/* Makes the content and the name durable. */
bool disk_sync(const Runtime *runtime, int disk, Error **err);
/* A durable clone under a new id. */
bool disk_copy(const Runtime *runtime, Id from, Id to, Error **err);
/* Waits for a backup's hold. So the other files of a snapshot or a sandbox go after its disk. */
bool disk_remove(const Runtime *runtime, Id id, Error **err);
/* In bytes. */
int64_t disk_volume_room(const Runtime *runtime);
/* Whether guests can write, after taking what the host can give. A refusal is ERR_CAPACITY. */
bool disk_volume_make_room(const Runtime *runtime, Error **err);
bool disk_volume_make_extra_room(const Runtime *runtime, int64_t extra, Error **err);
