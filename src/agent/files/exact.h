/* What FILE_EXACT adds to an archive: owners, extended attributes, and the disk's files alone.
 * Failures leave their cause in errno. */
#pragma once

#include "link/tar.h"

/* Whether it lies on another mount than the root, as /proc and /etc/hosts do. */
bool exact_is_covered(int dir, const char *name);
/* As TarEntry.attributes. Those that only mean something to this kernel are left out. */
bool exact_read_attributes(int fd, Buffer *out);
/* Those that the file system or the sandbox's rights refuse are left out. */
bool exact_write_attributes(int fd, Bytes attributes);
