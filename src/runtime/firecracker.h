/* What the parts of Firecracker's ops share. */
#pragma once

#include "launcher/firecracker_jail.h"
#include "runtime/machine.h"

#define FIRECRACKER_LINK_SOCKET "link" /* in JAIL_SCRATCH */
#define FIRECRACKER_DISK_ID "disk"

/* firecracker_boot.c: describes the virtual hardware, and starts the kernel. */
bool firecracker_boot(int scratch, const Hardware *hardware, Error **err);

/* firecracker_disk.c */

/* Has it take the file's new size. */
bool firecracker_disk_reopen(int scratch, Error **err);
bool firecracker_disk_limit(int scratch, DiskRate rate, Error **err);

/* firecracker_memory.c */

/* Finds where the guest's memory is mapped, and records it. Once a restored guest has run, the
 * balloon may have removed every trace. */
bool firecracker_note_regions(const Machine *machine, Error **err);
bool firecracker_locate_memory(Machine *machine, const FdList *proc, GuestMemory *out, Error **err);
