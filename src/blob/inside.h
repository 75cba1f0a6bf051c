/* What the files of this folder share.
 *
 * Files are cut into pieces of a page. Those that the bucket lacks are packed into chunks, each
 * with a table of its pieces' hashes. The index knows only one hash in HOOK_RATE, a hook: a hook
 * leads to a chunk, and that chunk's table to the rest. A bundle's manifest says which bytes of
 * which chunk go where. */
#pragma once

#include <semaphore.h>

#include "blob/blob.h"
#include "blob/s3.h"

enum {
    PIECE_BYTES = 4096,
    CHUNK_PIECES = 256,
    CHUNK_BYTES = CHUNK_PIECES * PIECE_BYTES,
    HOOK_RATE = 32,
    HASH_BYTES = 16,
    TABLE_ENTRY_BYTES = HASH_BYTES + 2, /* and the piece's length */
    OBJECT_NAME_LEN = 48,
    MANIFEST_MAX = 256 << 20,
};

typedef struct {
    uint8_t bytes[HASH_BYTES];
} Hash;

/* A keyed hash of the content, and 16 random digits: no name is ever used again, so a delete that
 * arrives late cannot hit an object that was uploaded since. */
typedef struct {
    char text[OBJECT_NAME_LEN + 1];
} ObjectName;

typedef struct ChunkCache ChunkCache;

struct BlobStore {
    Db *db;
    S3 *s3;
    ChunkCache *cache;
    Id id; /* of the index; the folder of its objects */
    Secret hash_key;
    Secret seal_key;
    int64_t grace;
    sem_t slots; /* one for each chunk that may be in memory */
    _Atomic int64_t reused_bytes;
};

/* store.c: after a failed request, whether the bucket takes writes again. */
bool bucket_has_recovered(BlobStore *store, Error **err);

/* cache.c: copies of objects, as they are in the bucket. Failures only cost a download. */

ChunkCache *chunk_cache_open(int dir, int64_t limit, Error **err);
void chunk_cache_close(ChunkCache *cache);
bool chunk_cache_read(ChunkCache *cache, const char *name, size_t max, Buffer *out);
void chunk_cache_write(ChunkCache *cache, const char *name, Bytes content);
void chunk_cache_forget(ChunkCache *cache, const char *name);
int64_t chunk_cache_size(ChunkCache *cache);

/* object.c. One that is missing or damaged is ERR_PRECONDITION. */

Hash hash_of(const BlobStore *store, Bytes content);
ObjectName object_name_new(const BlobStore *store, Bytes content);
bool object_name_parse(const char *text, ObjectName *out);
bool object_put(BlobStore *store, const ObjectName *name, Bytes table, Bytes content, Error **err);
bool object_get(BlobStore *store, const ObjectName *name, size_t max, Buffer *out, Error **err);
bool object_get_table(BlobStore *store, const ObjectName *name, Buffer *out, Error **err);
bool object_delete(BlobStore *store, const ObjectName *name, Error **err);
/* As s3_list. */
json_t *object_list(BlobStore *store, const char *after, Error **err);

/* workers.c */

typedef bool Task(void *context, size_t index, Error **err);
/* Runs the task for each index, a few at once, until one fails. */
bool workers_run(BlobStore *store, size_t count, Task *task, void *context, Error **err);

/* index.c */

/* A durable transaction that keeps all other changes to the index out. */
DbTransaction *index_begin(BlobStore *store, int64_t *now, Error **err);

/* A statement with a list in it: `head`, then `item` for each `width` of the values, then `tail`.
 */
typedef struct {
    const char *head;
    const char *item;
    const char *tail;
    size_t width;
} ListStatement;
/* Runs it as often as it takes. `values` holds DbValues. Gives all the rows. */
json_t *index_run_list(Db *db, const ListStatement *statement, const Buffer *values, Error **err);
void values_add(Buffer *values, DbValue value);

/* Of these names, as an array of strings, the objects that are not doomed, as an object's keys. */
json_t *index_find_alive(BlobStore *store, const json_t *names, Error **err);
/* No later put builds on that chunk. */
void index_distrust(BlobStore *store, const ObjectName *name);

/* upload.c: a bundle's row while it is being put. Each step fails if the row was collected. */

bool bundle_begin(BlobStore *store, Id upload, const BlobBundle *bundle, Error **err);
/* Claims those of `names` that are still there, and gives them as index_find_alive does. */
json_t *bundle_claim_old(BlobStore *store, Id upload, const json_t *names, Error **err);
/* Before the objects are sent. */
bool bundle_claim_new(BlobStore *store, Id upload, const ObjectName *names, size_t count,
                      Error **err);
/* After they were. `pairs` holds a hook and a chunk's name in turn. */
bool bundle_add_hooks(BlobStore *store, Id upload, const Buffer *pairs, Error **err);
bool bundle_finish(BlobStore *store, Id upload, const BlobBundle *bundle,
                   const ObjectName *manifest, int64_t bytes, Error **err);
