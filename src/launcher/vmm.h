/* The programs that the launcher may put in a jail. Root lists them before the launcher starts,
 * and the server names one only by its place in the list. */
#pragma once

#include "launcher/qemu_install.h"

typedef enum { ENGINE_QEMU, ENGINE_FIRECRACKER, ENGINE_CONTAINER, ENGINE_KIND_COUNT } EngineKind;

/* For every VMM. What a guest has no use for is switched off, since an emulated clone translates
 * every path that it takes anew. So is the SysRq key that powers off, which would leave Firecracker
 * running with a dead guest. */
#define GUEST_KERNEL_ARGUMENTS                                                                     \
    "console=ttyS0 quiet panic=-1 pci=off nowatchdog init_on_alloc=0 "                             \
    "transparent_hugepage=madvise "                                                                \
    "cryptomgr.notests no_timer_check lsm=landlock,yama audit=0 noautogroup preempt=none "         \
    "sysctl.kernel.timer_migration=0 initcall_blacklist=pm_sysrq_init"

enum { VMMS_MAX = 32, VMM_DIGEST_SIZE = 65 };

/* The directory under the state that holds one directory, named by its digest, for each VMM. */
#define VMMS_DIR "vmms"

/* A relative path in it starts at the state directory. */
typedef struct {
    EngineKind kind;
    char digest[VMM_DIGEST_SIZE]; /* SHA-256 of the program */
    int major;
    int minor;
    int patch;
    bool is_current; /* new machines use it; the others of its kind stay for their snapshots */
    QemuInstall qemu;
    char *firecracker; /* the program's path */
    char *defect;      /* why it must not be run, or NULL */
} Vmm;

typedef struct {
    Vmm items[VMMS_MAX];
    size_t count;
    char *absence[ENGINE_KIND_COUNT]; /* why no VMM of that kind is current */
} VmmList;
