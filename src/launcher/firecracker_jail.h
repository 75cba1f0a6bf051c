/* Firecracker's command line, files and limits. It opens everything by path, and a saved state
 * names those paths, so they are the same in every jail. */
#pragma once

#include "launcher/jail.h"

/* Raise it with any change that the guest or a saved device state could notice, and keep building
 * the older hardware for the snapshots that name it. */
enum { FIRECRACKER_HARDWARE_VERSION = 1 };

#define FIRECRACKER_TEMPLATE "/template"
#define FIRECRACKER_DISK "/disk"
#define FIRECRACKER_KERNEL "/kernel"
#define FIRECRACKER_INITRAMFS "/initramfs"
#define FIRECRACKER_MEMORY "/memory"
#define FIRECRACKER_API_SOCKET "api" /* in JAIL_SCRATCH */

/* The order of the descriptors that start it. */
enum {
    FIRECRACKER_FD_LOG,
    FIRECRACKER_FD_CONSOLE, /* a FIFO */
    FIRECRACKER_FD_TEMPLATE,
    FIRECRACKER_FD_DISK, /* open for writing, and writable by its group */
    FIRECRACKER_FD_KERNEL,
    FIRECRACKER_FD_INITRAMFS,
    FIRECRACKER_FD_BOOT_COUNT,
    FIRECRACKER_FD_MEMORY = FIRECRACKER_FD_KERNEL,
    FIRECRACKER_FD_RESTORE_COUNT,
};

bool firecracker_jail_accepts(const VmSpec *spec, const FdList *fds);
CgroupLimits firecracker_jail_limits(const VmSpec *spec);
/* The plan borrows from `program` and `fds`. */
void firecracker_jail_plan(JailPlan *plan, const char *program, const VmSpec *spec,
                           const FdList *fds);
