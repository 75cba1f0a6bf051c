#include <stdatomic.h>

#include "base/thread.h"
#include "blob/segment.h"
#include "bucket.h"

static void assert_all_gone(BlobStore *store)
{
    const char *const tables[] = { "blob_bundles", "blob_holds", "blob_objects", "blob_claims",
                                   "blob_hooks" };

    collect_later(store);
    assert_int_equal(count_objects(store), 0);
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        assert_int_equal(scratch_count(tables[i]), 0);
}

static int noisy_dir(uint64_t seed, size_t len)
{
    int dir = fresh_dir();

    write_noise(dir, "file", &(uint64_t){ seed << 40 }, 0, len);
    return dir;
}

static void a_chunk_stays_until_its_last_bundle_and_the_grace_have_gone(void **state)
{
    (void)state;
    AUTO_STORE BlobStore *store = open_store(bucket_config());
    AUTO_CLOSE int dir = noisy_dir(1, 4 * MIB);

    assert_works(blob_check(store, err));
    put_named(store, "first", dir, NULL);
    put_named(store, "second", dir, NULL);
    size_t count = count_objects(store);
    assert_works(blob_drop(store, "first", true, err) && blob_collect(store, 0, err));
    assert_fails(blob_find(store, "first", err), ERR_NOT_FOUND);
    assert_int_equal(count_objects(store), count);
    collect_later(store);
    assert_true(count_objects(store) < count);
    assert_holds(store, "second", dir);

    assert_fails(put_dir(store, (BlobBundle){ .name = "first" }, dir, NULL, err), ERR_NOT_FOUND);
    assert_works(blob_drop(store, "second", false, err));
    assert_all_gone(store);
    assert_works(blob_check(store, err));
}

static void a_shared_bundle_stays_while_it_is_needed_or_held(void **state)
{
    (void)state;
    AUTO_STORE BlobStore *store = open_store(bucket_config());
    AUTO_CLOSE int dir = noisy_dir(2, 64 * KIB);
    BlobBundle shared = { "shared", .is_shared = true };
    BlobBundle user = { "user", .needs = { NULL, "shared" } };

    assert_fails(blob_put(store, &user, err), ERR_NOT_FOUND);
    assert_works(put_dir(store, shared, dir, NULL, err) && blob_put(store, &user, err));
    assert_works(put_dir(store, shared, dir, NULL, err));
    collect_later(store);
    assert_works(blob_hold(store, "holder", "shared", err) && blob_drop(store, "user", true, err));
    collect_later(store);
    assert_works(blob_release(store, "holder", err) && blob_collect(store, 0, err));
    assert_holds(store, "shared", dir);
    assert_all_gone(store);
    assert_fails(blob_touch(store, "shared", err), ERR_NOT_FOUND);
}

static struct {
    BlobStore *store;
    int dir;
    size_t calls;
    void (*happen)(void);
} meanwhile;

/* A framing of one-byte headings, which lets something happen once the first segment is sent. */
static bool interrupt(Bytes start, size_t *heading_len, off_t *body_len)
{
    (void)start;
    *heading_len = 1;
    *body_len = meanwhile.calls ? 0 : MIB;
    if (meanwhile.calls++ == SEGMENT_PIECES)
        meanwhile.happen();
    return true;
}

static bool put_interrupted(void (*happen)(void), Error **err)
{
    meanwhile.calls = 0;
    meanwhile.happen = happen;
    return put_dir(meanwhile.store, (BlobBundle){ .name = "name" }, meanwhile.dir, interrupt, err);
}

static void collect_now(void)
{
    assert_int_equal(count_objects(meanwhile.store), 1);
    assert_works(blob_collect(meanwhile.store, 0, err));
}

static void stand_still_for_long(void)
{
    collect_later(meanwhile.store);
}

static void drop(void)
{
    assert_works(blob_drop(meanwhile.store, "name", false, err));
}

static void a_put_that_is_overtaken_fails_and_leaves_nothing(void **state)
{
    (void)state;
    AUTO_STORE BlobStore *store = meanwhile.store = open_store(bucket_config());
    AUTO_CLOSE int dir = meanwhile.dir = noisy_dir(3, MIB + SEGMENT_PIECES + 100);

    assert_works(put_interrupted(collect_now, err));
    assert_holds(store, "name", dir);
    drop();
    assert_all_gone(store);

    assert_fails(put_interrupted(stand_still_for_long, err), ERR_UNAVAILABLE);
    assert_all_gone(store);
    assert_fails(put_interrupted(drop, err), ERR_NOT_FOUND);
    assert_all_gone(store);
}

static void an_object_that_arrives_after_its_put_was_given_up_goes_too(void **state)
{
    (void)state;
    AUTO_STORE BlobStore *store = open_store(bucket_config());
    ObjectName name = object_name_new(store, bytes_of_text("late"));
    Id upload = id_new();

    assert_works(bundle_begin(store, upload, &(BlobBundle){ .name = "name" }, err) &&
                 bundle_claim_new(store, upload, &name, 1, err));
    assert_all_gone(store);
    assert_works(object_put(store, &name, bytes_of_text(""), bytes_of_text("late"), err));
    assert_works(blob_collect(store, HOUR, err));
    assert_int_equal(count_objects(store), 1);
    assert_all_gone(store);
}

typedef struct {
    BlobStore *store;
    atomic_bool should_stop;
    Error *failure;
} Collector;

/* What was dropped has no grace here, so each put races the collection of what it would reuse. */
static void *collect_eagerly(void *argument)
{
    Collector *collector = argument;

    while (!collector->should_stop &&
           db_run(collector->store->db, &collector->failure,
                  "UPDATE blob_bundles SET expires_at = 1 WHERE name IS NULL") &&
           blob_collect(collector->store, 0, &collector->failure))
        continue;
    return NULL;
}

static void collection_takes_nothing_from_puts_on_another_node(void **state)
{
    (void)state;
    BlobConfig config = bucket_config();
    AUTO_STORE BlobStore *store = open_store(config);
    AUTO_CLOSE int cache = fresh_dir();
    AUTO_CLOSE int dir = noisy_dir(4, 2 * MIB);
    Db *db = scratch.url ? scratch_connect() : NULL;
    Collector collector = { .store = blob_store_open(&config, db ?: scratch.db, cache, NULL) };
    pthread_t thread;

    assert_works(thread_start("collector", collect_eagerly, &collector, &thread, err));
    for (uint64_t round = 0, seed = 5; round < 15; round++) {
        write_noise(dir, "file", &seed, seeded_below(&seed, 2 * MIB), 100 * KIB);
        put_named(store, "name", dir, NULL);
        assert_holds(store, "name", dir);
        if (round % 2 == 0)
            assert_works(blob_drop(store, "name", false, err));
    }
    collector.should_stop = true;
    pthread_join(thread, NULL);
    assert_null(collector.failure);
    assert_true(blob_counts(store).reused_bytes > 0);
    assert_all_gone(store);
    blob_store_close(collector.store);
    db_close(db);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, scratch_open, scratch_close)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_chunk_stays_until_its_last_bundle_and_the_grace_have_gone),
        TEST(a_shared_bundle_stays_while_it_is_needed_or_held),
        TEST(a_put_that_is_overtaken_fails_and_leaves_nothing),
        TEST(an_object_that_arrives_after_its_put_was_given_up_goes_too),
        TEST(collection_takes_nothing_from_puts_on_another_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
