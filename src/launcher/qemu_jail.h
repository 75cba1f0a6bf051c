/* QEMU's command line, files and limits. Snapshots depend on the virtual hardware chosen here. */
#pragma once

#include "launcher/jail.h"

/* Raise it with any change that the guest or a saved device state could notice, and keep building
 * the older hardware for the snapshots that name it. */
enum { QEMU_HARDWARE_VERSION = 1 };

/* Names that QMP commands use. */
#define QEMU_DISK_NODE "disk"
#define QEMU_DISK_DEVICE "disk-device"
#define QEMU_CONSOLE "console"

bool qemu_jail_accepts(const VmSpec *spec, const FdList *fds);
CgroupLimits qemu_jail_limits(const VmSpec *spec);
/* `fds` is in the order of VM_FD_*. The plan borrows from `qemu` and `fds`. */
void qemu_jail_plan(JailPlan *plan, const QemuInstall *qemu, const VmSpec *spec, const FdList *fds);
