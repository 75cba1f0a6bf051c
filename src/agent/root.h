/* The guest's root: the template under an overlay whose upper layer is the disk.
 *
 * It is put together in a mount namespace of its own. Going back to the first namespace, which
 * holds the template and the kernel's file systems, drops the disk and keeps the template's cache.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Mounts the template. Both are paths of block devices. */
bool root_open(const char *template_device, const char *disk_device, Error **err);
/* The template's own root directory. */
int root_template(void);
bool root_await_disk_size(uint64_t size, Error **err);
/* Both do nothing the second time. */
bool root_attach(Error **err);
bool root_detach(Error **err);
/* Instead of all the above, for a root that the launcher has built. */
void root_adopt(void);
bool root_is_attached(void);
