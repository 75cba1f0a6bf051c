/* The programs that the launcher may put in a jail. Root lists them before the launcher starts,
 * and the server names one only by its place in the list. */
#pragma once

#include "launcher/qemu_install.h"

typedef enum { ENGINE_QEMU, ENGINE_FIRECRACKER, ENGINE_CONTAINER, ENGINE_KIND_COUNT } EngineKind;

enum { VMMS_MAX = 32, VMM_DIGEST_SIZE = 65 };

typedef struct {
    EngineKind kind;
    char digest[VMM_DIGEST_SIZE]; /* SHA-256 of the program */
    int major;
    int minor;
    int patch;
    bool is_current; /* new machines use it; the others of its kind stay for their snapshots */
    QemuInstall qemu;
    char *firecracker; /* the program's path */
} Vmm;

typedef struct {
    Vmm items[VMMS_MAX];
    size_t count;
    char *absence[ENGINE_KIND_COUNT]; /* why no VMM of that kind is current */
} VmmList;
