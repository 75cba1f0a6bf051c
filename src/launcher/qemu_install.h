/* The host's QEMU, and the files that it needs inside a jail. */
#pragma once

#include "base/error.h"

enum { QEMU_LIBRARY_DIRS_MAX = 12 };

typedef struct {
    char *binary;  /* where it was installed, which is also its path in the jail */
    char *program; /* the file to put there */
    int major;
    int minor;
    int patch;
    char *module; /* the emulator, where that is not part of the program; else NULL */
    char *bios;
    char *pvh_rom;
    char *library_dirs[QEMU_LIBRARY_DIRS_MAX + 1]; /* ends with NULL */
} QemuInstall;

#define DYNAMIC_LOADER "/lib64/ld-linux-x86-64.so.2"
/* Where some distributions keep the emulator, for QEMU to load on demand. */
#define QEMU_MODULE "/usr/lib/x86_64-linux-gnu/qemu/accel-tcg-x86_64.so"

/* A missing QEMU is ERR_NOT_FOUND, and one too old ERR_PRECONDITION. Free it either way. */
bool qemu_install_find(QemuInstall *qemu, Error **err);
/* Fills in `library_dirs` for the program at that path. `lent` is as for program_run. */
bool qemu_install_find_libraries(QemuInstall *qemu, const char *program, int lent, Error **err);
void qemu_install_free(QemuInstall *qemu);
