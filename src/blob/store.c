#include <sodium.h>

#include "base/clock.h"
#include "base/metrics.h"
#include "blob/inside.h"

#define DEFAULT_GRACE (6 * HOUR)

enum { SLOTS = 32, MARK_MAX = 256 };
enum { SUBKEY_HASH = 1, SUBKEY_SEAL };

static void derive(const Secret *key, uint64_t purpose, Secret *out)
{
    crypto_kdf_derive_from_key(out->bytes, sizeof out->bytes, purpose, "berthblb", key->bytes);
}

/* The first node gives the index its id, and ties it to the key. */
static bool join_index(BlobStore *store, Error **err)
{
    Hash hash = hash_of(store, bytes_of_text("the key of this object store"));
    char check[2 * HASH_BYTES + 1];
    Id id = id_new();

    hex_encode(hash.bytes, HASH_BYTES, check);
    if (!db_run(store->db, err,
                "INSERT INTO blob_store (slot, id, key_check, is_marked, collected_at, listed_to) "
                "VALUES (1, ?, ?, 0, 0, '') ON CONFLICT DO NOTHING",
                DB_ID(id), DB_TEXT(check)))
        return false;
    AUTO_JSON json_t *row = db_row(store->db, err, "SELECT id, key_check FROM blob_store");
    store->id = json_get_id(row, "id");
    return row && (text_equal(json_get_text(row, "key_check"), check) ||
                   error_set(err, ERR_PRECONDITION,
                             "the object store is encrypted with another --cluster-key"));
}

BlobStore *blob_store_open(const BlobConfig *config, Db *db, int cache_dir, Error **err)
{
    BlobStore *store = xcalloc(1, sizeof *store);

    store->db = db;
    store->grace = config->grace ?: DEFAULT_GRACE;
    sem_init(&store->slots, 0, SLOTS);
    derive(&config->key, SUBKEY_HASH, &store->hash_key);
    derive(&config->key, SUBKEY_SEAL, &store->seal_key);
    store->s3 = s3_open(config, err);
    store->cache = store->s3 ? chunk_cache_open(cache_dir, config->cache_mib * MIB, err) : NULL;
    if (store->cache && blob_migrate(db, err) && join_index(store, err))
        return store;
    blob_store_close(store);
    return NULL;
}

void blob_store_close(BlobStore *store)
{
    if (!store)
        return;
    s3_close(store->s3);
    chunk_cache_close(store->cache);
    sem_destroy(&store->slots);
    free(store);
}

static bool check_mark(BlobStore *store, Error **err)
{
    AUTO_FREE char *key = xasprintf("%s/mark", store->id.text);
    AUTO_JSON json_t *row = db_row(store->db, err, "SELECT is_marked FROM blob_store");
    AUTO_BUFFER Buffer found = { 0 };

    return row &&
           (!json_get_int(row, "is_marked") || s3_get(store->s3, key, MARK_MAX, &found, err)) &&
           s3_put(store->s3, key, bytes_of_text("{\"format\":1}\n"), err) &&
           db_run(store->db, err, "UPDATE blob_store SET is_marked = 1");
}

bool blob_check(BlobStore *store, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    if (check_mark(store, &failure))
        return true;
    if (failure->kind == ERR_NOT_FOUND)
        return error_set(err, ERR_PRECONDITION,
                         "--object-store is not the one that this cluster uses: it lacks %s/mark",
                         store->id.text);
    if (failure->kind == ERR_FORBIDDEN)
        failure->kind = ERR_PRECONDITION;
    return error_move(err, &failure);
}

bool bucket_has_recovered(BlobStore *store, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    return !s3_is_failing(store->s3) || check_mark(store, &failure) ||
           error_set(err, ERR_UNAVAILABLE, "%s", failure->text);
}

BlobCounts blob_counts(BlobStore *store)
{
    BlobCounts counts = { .reused_bytes = store->reused_bytes,
                          .cached_bytes = chunk_cache_size(store->cache) };

    s3_count(store->s3, &counts);
    return counts;
}

static void write_counter(Buffer *out, const char *name, const char *help, int64_t value)
{
    metric_write_head(out, name, "counter", help);
    metric_write_sample(out, name, NULL, NULL, (double)value);
}

void blob_write_metrics(BlobStore *store, Buffer *out)
{
    BlobCounts counts = blob_counts(store);

    write_counter(out, "berth_object_store_sent_bytes_total", "Bytes sent to the object store.",
                  counts.sent_bytes);
    write_counter(out, "berth_object_store_fetched_bytes_total",
                  "Bytes fetched from the object store.", counts.fetched_bytes);
    write_counter(out, "berth_object_store_reused_bytes_total",
                  "Bytes of stored files that the object store had already.", counts.reused_bytes);
    write_counter(out, "berth_object_store_failed_requests_total",
                  "Requests to the object store that failed, retries included.",
                  counts.failed_requests);
    metric_write_gauge(out, "berth_chunk_cache_bytes", "The size of this node's cache of chunks.",
                       (double)counts.cached_bytes);
}
