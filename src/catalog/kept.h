/* The copies of VMMs that a state directory keeps, so that no upgrade strands a snapshot. They are
 * copies and not links, since a program may be overwritten in place. Only root can change them.
 *
 *     vmms/DIGEST/vmm.json   the version, and each file's digest and stamp
 *     vmms/DIGEST/program    with QEMU's firmware and emulator module beside it
 *
 * A stamp is what stat says of a file. While it stays the same, the file is not read again. */
#pragma once

#include "launcher/vmm.h"

/* For the caller to free; NULL if `fd` is no regular file. */
char *file_stamp(int fd);

/* Copies the files of a VMM that was found on the host, in place of any earlier copy. */
bool kept_add(int vmms_dir, const Vmm *found, Error **err);
/* Fills in all but QEMU's libraries. A copy that fails its checks gets a `defect`. */
void kept_load(int vmms_dir, const char *digest, Vmm *out);
/* Asks the loader where this host has them. If some are gone, that is a defect. */
void kept_find_libraries(int vmms_dir, Vmm *vmm);

void vmm_free(Vmm *vmm);
#define AUTO_VMM __attribute__((cleanup(vmm_free)))
