/* A put goes through its files one segment at a time, which bounds its memory. */
#pragma once

#include "blob/manifest.h"

enum { SEGMENT_PIECES = 65536 };

typedef struct {
    Extent extent; /* its chunk and start are set only on an original */
    Hash hash;
    enum { PIECE_DATA, PIECE_ZEROS, PIECE_HEADING } kind;
    uint32_t original; /* the first piece with this hash; for a heading, its place in `headings` */
} Piece;

typedef struct {
    BlobStore *store;
    const BlobBundle *bundle;
    Id upload;
    ManifestWriter manifest;
    json_t *numbers; /* in the manifest, of the old chunks */

    Piece *pieces;
    size_t count;
    Buffer headings;
    uint32_t *slots; /* a hash table of the originals: each one's index, plus one */
    size_t slot_count;
} Segment;

/* segment.c */

/* -1 on failure. */
int blob_file_open(const BlobFile *file, Error **err);
/* Appends the bytes of those pieces. */
bool segment_read(const Segment *segment, const uint32_t *indexes, size_t count, Buffer *out,
                  Error **err);
/* Finds each piece's hash and original. */
bool segment_hash(Segment *segment, Error **err);
/* The original with that hash, or NULL. */
Piece *segment_find(const Segment *segment, const Hash *hash);
/* Whether it is an original that is in no chunk yet. */
bool segment_lacks(const Segment *segment, const Piece *piece);
bool hash_is_hook(const Hash *hash, int64_t *hook);

/* reuse.c: places the pieces that the bucket has. */
bool segment_reuse(Segment *segment, Error **err);
/* pack.c: places the rest, and sends them. */
bool segment_send(Segment *segment, Error **err);
