/* Blank file systems, kept because cloning one is far quicker than making one. They have no names,
 * so a crash leaves nothing behind. These calls work from any thread. */
#pragma once

#include <stdint.h>

#include "base/error.h"

typedef struct Blanks Blanks;

/* `disks_dir` is borrowed. */
Blanks *blanks_new(int disks_dir);
void blanks_free(Blanks *blanks);
/* As disk_format. */
bool blanks_clone(Blanks *blanks, int64_t mib, int disk, Error **err);
