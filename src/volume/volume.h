/* The directory that holds sandboxes' disks, STATE/disks, where a clone is always a reflink.
 *
 * Where the state directory cannot reflink, an XFS image of Berth's own is mounted there. Every
 * block that this XFS may write is reserved on the host first, so a full host disk shows as a
 * plain ENOSPC inside it and never shuts it down. All of this needs root. Names in the directory
 * that start with a dot are the volume's own. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Makes or mounts the directory where needed, and opens it; -1 on failure. Safe to repeat after
 * a crash at any point. With no reflink and no loop device or XFS either, it warns and gives a
 * plain directory, where clones are copies. */
int volume_open(int state_dir, Error **err);

/* Opens it beside a server that may be running, and changes nothing. An image that is not mounted
 * here is mounted for as long as the descriptor is open, in no directory. -1 on failure. */
int volume_visit(int state_dir, Error **err);

/* Brings the volume's free space to a comfortable headroom plus `extra` bytes, as far as the host
 * allows, and gives the host back what lies far beyond that. Cheap when there is nothing to do.
 * The extra lasts only until a call without it. A plain directory needs nothing. */
bool volume_balance(int state_dir, uint64_t extra, Error **err);

/* Unmounts the image and waits for its loop device to go, so close the directory's descriptors
 * first. The files stay, in the image. */
bool volume_close(int state_dir, Error **err);

/* Clones a small file in `dir`. The error says why that does not work. */
bool volume_try_reflink(int dir, Error **err);

/* Attaches a small file in memory to a loop device and reads it back. The error says why that
 * does not work. */
bool volume_try_loop(Error **err);
