/* Unpacks a hostile archive. Every name is walked from the target's descriptor, one part at a time,
 * and no symbolic link is followed, whether the archive brought it or the target had it. */
#pragma once

#include "cli/copy/tar.h"

/* Into `name` in `parent`, which is made if need be. Directories that exist keep their mode and
 * time. Devices, pipes and sockets are skipped with a warning, and set-id bits are dropped. */
bool unpack_archive(TarInput *reader, int parent, const char *name, Error **err);
