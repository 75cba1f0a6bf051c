/* Named bundles of sparse files in an S3 bucket, with their index in the database. Any thread of
 * any node may call. docs/internals.md has the formats, and why collection is safe.
 *
 * An outage is ERR_UNAVAILABLE, and so is a refusal by the bucket, which loses nothing either.
 * Calls that reach the bucket must not be made in a transaction. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "store/secret.h"

typedef struct BlobStore BlobStore;

/* Borrowed only until blob_store_open returns. */
typedef struct {
    const char *url;      /* s3://BUCKET[/PREFIX] */
    const char *endpoint; /* NULL is Amazon's for the region */
    const char *region;   /* NULL is us-east-1 */
    const char *access_key_id;
    const char *secret_access_key;
    Secret key;
    int64_t cache_mib;
    int64_t grace; /* how long what nothing needs is still kept; 0 is six hours */
} BlobConfig;

/* The tables alone. blob_store_open does this too. */
bool blob_migrate(Db *db, Error **err);
/* Sends nothing to the bucket. Keeps its own copy of `cache_dir`. Bad settings are ERR_INVALID, and
 * another key than the index was made with is ERR_PRECONDITION. */
BlobStore *blob_store_open(const BlobConfig *config, Db *db, int cache_dir, Error **err);
void blob_store_close(BlobStore *store);
/* Reads and writes one object. Wrong access keys, a missing bucket, and another bucket than the
 * index describes are ERR_PRECONDITION. */
bool blob_check(BlobStore *store, Error **err);

enum { BLOB_HEADING_MAX = 64 };

/* For a file in which short headings put the pages out of line. `start` is up to BLOB_HEADING_MAX
 * bytes at a heading. Gives its length and that of the pages after it, or false if it is none. */
typedef bool BlobFraming(Bytes start, size_t *heading_len, off_t *body_len);

typedef struct {
    const char *name; /* in the bundle: one component of a path */
    int dir;
    const char *path;     /* NULL if `dir` is the file itself, whose offset then stays as it is */
    BlobFraming *framing; /* or NULL */
} BlobFile;

typedef struct {
    const char *name;
    const BlobFile *files;
    size_t file_count;
    const json_t *note;   /* an object to keep in the index, or NULL */
    const char *needs[2]; /* shared bundles that stay as long as this one; or NULL */
    bool is_shared;       /* it stays only while it is needed or held, and for the grace period */
} BlobBundle;

/* Replaces a bundle of that name; a shared one stays as it is. The files may grow meanwhile, but
 * not change. If the name is dropped first, this is ERR_NOT_FOUND and leaves nothing. */
bool blob_put(BlobStore *store, const BlobBundle *bundle, Error **err);

/* {"id", "manifest", "stored_at", "bytes", "note_doc"}, or NULL with ERR_NOT_FOUND. */
json_t *blob_find(BlobStore *store, const char *name, Error **err);

/* The directory of the file of that name. Any thread may ask, before each write of up to a chunk.
 */
typedef int BlobPlace(const char *file, void *context);
/* For one directory, whose descriptor `context` points to. */
int blob_place_in(const char *file, void *context);
/* Makes and syncs the files of what blob_find gave. Damage is ERR_PRECONDITION. After a failure the
 * caller removes what was made. */
bool blob_get(BlobStore *store, const json_t *found, BlobPlace *place, void *context, Error **err);

/* These four touch only the index, and may be part of the caller's transaction. */

/* Also ends the puts of that name that are under way. If `is_final`, later ones fail as well. */
bool blob_drop(BlobStore *store, const char *name, bool is_final, Error **err);
/* Starts a shared bundle's grace period anew. ERR_NOT_FOUND if there is none. */
bool blob_touch(BlobStore *store, const char *name, Error **err);
/* Keeps a shared bundle until the holder, which is any text, is released. */
bool blob_hold(BlobStore *store, const char *holder, const char *name, Error **err);
bool blob_release(BlobStore *store, const char *holder, Error **err);

/* Removes what has been of no use for the grace period. It does nothing if any node has begun
 * this within `interval`. */
bool blob_collect(BlobStore *store, int64_t interval, Error **err);

typedef struct {
    int64_t sent_bytes;
    int64_t fetched_bytes;
    int64_t reused_bytes; /* of files, which did not have to be sent */
    int64_t failed_requests;
    int64_t cached_bytes;
} BlobCounts;

BlobCounts blob_counts(BlobStore *store);
void blob_write_metrics(BlobStore *store, Buffer *out);
