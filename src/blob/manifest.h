/* What a bundle's files are made of. No I/O; the object around it has the format's number.
 *
 * Numbers are big-endian. Each entry starts with a byte for its kind:
 *
 *     0  the next file     a 64-bit size, an 8-bit length and the name
 *     1  the next chunk    its name
 *     2  bytes of a chunk  a 64-bit gap, a 32-bit length, the chunk's number and the offset in it
 *     3  literal bytes     a 64-bit gap, a 32-bit length and the bytes
 *
 * Bytes belong to the last file named, after a gap of zeros from the bytes before them. */
#pragma once

#include <limits.h>

#include "blob/inside.h"

#define NO_CHUNK UINT32_MAX

typedef struct {
    uint32_t file;
    uint32_t chunk; /* NO_CHUNK for literal bytes */
    uint32_t start; /* in the chunk, or in the manifest */
    uint32_t len;
    off_t offset;
} Extent;

typedef struct {
    Buffer bytes;
    uint32_t chunk_count;
    off_t end;      /* of what was written of this file */
    Extent pending; /* it may still grow */
} ManifestWriter;

void manifest_add_file(ManifestWriter *writer, const char *name, off_t size);
/* Gives its number. */
uint32_t manifest_add_chunk(ManifestWriter *writer, const ObjectName *name);
/* In the order of their offsets. An extent's `file` is not looked at. */
void manifest_add_extent(ManifestWriter *writer, Extent extent);
void manifest_add_literal(ManifestWriter *writer, off_t offset, Bytes data);
Bytes manifest_finish(ManifestWriter *writer);

typedef struct {
    char name[NAME_MAX + 1];
    off_t size;
} ManifestFile;

typedef struct {
    ManifestFile *files;
    size_t file_count;
    ObjectName *chunks;
    size_t chunk_count;
    Extent *extents;
    size_t extent_count;
} BundleManifest;

/* Whether it is one component of a path. */
bool manifest_allows_name(const char *name);
/* Each extent lies within its file, and names a chunk of the list. Free it even after a failure. */
bool manifest_parse(Bytes bytes, BundleManifest *out);
void bundle_manifest_free(BundleManifest *manifest);
#define AUTO_BUNDLE_MANIFEST __attribute__((cleanup(bundle_manifest_free)))
