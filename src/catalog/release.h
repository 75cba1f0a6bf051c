/* Firecracker's official releases, and mirrors with the same layout:
 *
 *     BASE/vX.Y.Z/firecracker-vX.Y.Z-x86_64.tgz
 *     BASE/vX.Y.Z/firecracker-vX.Y.Z-x86_64.tgz.sha256.txt */
#pragma once

#include "base/buffer.h"
#include "catalog/firecracker_cache.h"

#define RELEASE_BASE_URL "https://github.com/firecracker-microvm/firecracker/releases/download"
#define RELEASE_DEFAULT_VERSION "1.16.1"

/* The program, from an archive whose digest is `pin` or, for NULL, the one published beside it. */
bool release_fetch(const char *base_url, Version version, const Digest *pin, Buffer *program,
                   Error **err);

/* Its steps. */

/* In either case. */
bool release_parse_digest(const char *text, Digest *out);
/* What sha256sum prints for one file, or a digest alone. */
bool release_read_checksum(const char *text, Digest *out, Error **err);
/* Reads one regular file of a .tgz. Nothing is written to disk, so no name or link can do harm. */
bool release_extract(Bytes archive, const char *member, Buffer *out, Error **err);
