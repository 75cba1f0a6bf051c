/* The Firecracker that `berth runtime install` puts in the cache.
 *
 *     firecracker/DIGEST         the program
 *     firecracker/current.json   its digest and version; written last */
#pragma once

#include "template/digest.h"

enum { FIRECRACKER_BYTES_MAX = 128 * MIB };

#define FIRECRACKER_INSTALL_COMMAND "berth runtime install fc"

typedef struct {
    int major;
    int minor;
    int patch;
} Version;

typedef struct {
    Digest digest;
    Version version;
} FirecrackerBuild;

/* "1.16.1" or "v1.16.1", of a series that Berth supports. */
bool firecracker_version_parse(const char *text, Version *out, Error **err);
/* Whether the jail, which holds no libraries for it, could execute this program. */
bool firecracker_check_format(Bytes program, Error **err);

/* As root. Runs `program` to learn its version, which must be `expected` unless that is NULL, so
 * the caller must trust it. Then makes it current. A failure changes nothing. */
bool firecracker_cache_add(const char *cache_dir, Bytes program, const Version *expected,
                           FirecrackerBuild *out, Error **err);
/* The current program, opened for reading and not verified; or -1, with ERR_NOT_FOUND for none. */
int firecracker_cache_open(const char *cache_dir, FirecrackerBuild *out, Error **err);
/* Absolute, for the caller to free. */
char *firecracker_cache_path(const char *cache_dir, const FirecrackerBuild *build);
