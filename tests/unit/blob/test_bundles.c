#include <sys/mman.h>

#include "blob/segment.h"
#include "bucket.h"
#include "runtime/pages.h"

static void sparse_files_come_back_as_they_were(void **state)
{
    (void)state;
    AUTO_STORE BlobStore *store = open_store(bucket_config());

    for (uint64_t round = 0, seed = 1; round < 6; round++) {
        AUTO_CLOSE int dir = fresh_dir();
        for (size_t file = 0; file < round; file++) {
            AUTO_FREE char *name = xasprintf("file %zu", file);
            size_t size = file == 1 ? 0 : 1 + seeded_below(&seed, file % 2 ? 100 * GIB : MIB);
            AUTO_CLOSE int fd = file_open(dir, name, O_WRONLY | O_CREAT, NULL);

            assert_int_equal(ftruncate(fd, (off_t)size), 0);
            /* Some of the writes repeat others. */
            for (size_t i = 0; size && i < 8; i++)
                write_noise(dir, name, &(uint64_t){ seeded_below(&seed, 30) << 32 },
                            seeded_below(&seed, size) / (i % 2 ? PAGE : 1) * (i % 2 ? PAGE : 1),
                            seeded_below(&seed, 200 * KIB));
        }
        put_named(store, "name", dir, round == 2 ? pages_measure_run : NULL);
        assert_holds(store, "name", dir);
    }
}

static void a_file_may_span_segments_and_keeps_its_holes(void **state)
{
    (void)state;
    AUTO_STORE BlobStore *store = open_store(bucket_config());
    AUTO_CLOSE int dir = fresh_dir();
    AUTO_CLOSE int copy = fresh_dir();
    uint64_t seed = 2;
    struct stat status;

    write_noise(dir, "file", &seed, 0, MIB);
    write_noise(dir, "file", &seed, SEGMENT_PIECES * PAGE - 5000, 10000);
    write_noise(dir, "file", &(uint64_t){ 2 }, SEGMENT_PIECES * PAGE + MIB, MIB);
    AUTO_CLOSE int fd = file_open(dir, "file", O_RDONLY, NULL);
    assert_works(blob_put(
        store, &(BlobBundle){ "name", &(BlobFile){ "file", .dir = fd }, .file_count = 1 }, err));
    assert_int_equal(lseek(fd, 0, SEEK_CUR), 0);
    assert_works(get_into(store, "name", copy, err));
    assert_same_files(dir, copy);
    assert_int_equal(fstatat(copy, "file", &status, 0), 0);
    assert_in_range(status.st_blocks * 512, 2 * MIB, 3 * MIB);
}

static void save_pages(const uint8_t *memory, size_t size, int dir)
{
    AUTO_CLOSE int mem = file_open(AT_FDCWD, "/proc/self/mem", O_RDONLY, NULL);
    AUTO_CLOSE int pagemap = file_open(AT_FDCWD, "/proc/self/pagemap", O_RDONLY, NULL);
    AUTO_CLOSE int out = file_open(dir, "pages", O_WRONLY | O_CREAT | O_TRUNC, NULL);

    assert_works(pages_save(FLAT_MEMORY(mem, (uintptr_t)memory, size), pagemap, NULL, out,
                            &(SavedPages){ 0 }, err));
}

static void scribble(uint64_t *seed, uint8_t *memory, size_t size, size_t pages)
{
    for (size_t i = 0; i < pages; i++) {
        uint64_t *page = (uint64_t *)(memory + seeded_below(seed, size / PAGE) * PAGE);
        for (size_t word = 0; word < PAGE / sizeof *page; word++)
            page[word] = seeded_next(seed);
    }
}

/* The hardest case: single pages, far apart, that shift all the others and do not compress. */
static void another_suspension_sends_little_more_than_what_changed(void **state)
{
    (void)state;
    enum { SIZE = 32 * MIB, CHANGED = 500 };
    uint8_t *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    AUTO_CLOSE int dir = fresh_dir();
    uint64_t seed = 3;

    scribble(&seed, memory, SIZE, 4000);
    for (int round = 0; round < 4; round++) {
        /* Each time on another node, which has nothing in its cache. */
        AUTO_STORE BlobStore *store = open_store(bucket_config());
        save_pages(memory, SIZE, dir);
        int64_t sent = put_named(store, "suspension", dir, pages_measure_run);
        if (round)
            assert_in_range(sent, CHANGED * PAGE * 9 / 10, CHANGED * PAGE * 3 / 2);
        if (round == 3)
            assert_holds(store, "suspension", dir);
        assert_works(blob_drop(store, "suspension", false, err) && blob_collect(store, 0, err));
        scribble(&seed, memory, SIZE, CHANGED);
    }
    munmap(memory, SIZE);
}

static void the_bucket_sees_no_plain_text(void **state)
{
    (void)state;
    AUTO_STORE BlobStore *store = open_store(bucket_config());
    AUTO_CLOSE int dir = fresh_dir();
    AUTO_BUFFER Buffer noise = { 0 };
    AUTO_BUFFER Buffer text = { 0 };

    /* Noise would pass through compression as it is. */
    write_noise(dir, "secret-name", &(uint64_t){ 4 }, 0, 64 * KIB);
    assert_works(file_read(dir, "secret-name", MIB, &noise, err));
    for (int i = 0; i < 50000; i++)
        buffer_printf(&text, "line %d of some text\n", i);
    assert_works(file_replace(dir, "text", buffer_bytes(&text), 0600, err));
    assert_in_range(put_named(store, "name", dir, NULL), noise.len, noise.len + text.len / 4);

    AUTO_JSON json_t *keys = list_objects(store);
    assert_int_equal(json_array_size(keys), 3);
    for (size_t i = 0; i < json_array_size(keys); i++) {
        AUTO_BUFFER Buffer object = { 0 };
        assert_works(
            s3_get(store->s3, json_string_value(json_array_get(keys, i)), 2 * MIB, &object, err));
        assert_null(memmem(object.data, object.len, noise.data + 100, 16));
        assert_null(memmem(object.data, object.len, "secret-name", 11));
    }
}

static void damage_is_found_and_not_built_on(void **state)
{
    (void)state;
    enum { FLIPPED, CUT, EMPTIED, SWAPPED, MISSING, KINDS };
    AUTO_STORE BlobStore *store = open_store(bucket_config());
    AUTO_CLOSE int dir = fresh_dir();

    write_noise(dir, "file", &(uint64_t){ 5 }, 0, 2 * MIB);
    put_named(store, "name", dir, NULL);
    AUTO_JSON json_t *keys = list_objects(store);
    for (size_t i = 0; i < 3 * KINDS; i++) {
        const char *key = json_string_value(json_array_get(keys, i / KINDS));
        const char *other = json_string_value(json_array_get(keys, (i / KINDS + 1) % 3));
        AUTO_CLOSE int copy = fresh_dir();
        AUTO_BUFFER Buffer sound = { 0 };
        AUTO_BUFFER Buffer bad = { 0 };

        assert_works(s3_get(store->s3, key, 2 * MIB, &sound, err) &&
                     s3_get(store->s3, i % KINDS == SWAPPED ? other : key, 2 * MIB, &bad, err));
        bad.data[bad.len - 20] ^= i % KINDS == FLIPPED;
        bad.len = i % KINDS == CUT ? bad.len / 2 : i % KINDS == EMPTIED ? 1 : bad.len;
        assert_works(i % KINDS == MISSING ? s3_delete(store->s3, key, err)
                                          : s3_put(store->s3, key, buffer_bytes(&bad), err));
        assert_fails(get_into(store, "name", copy, err), ERR_PRECONDITION);
        assert_works(s3_put(store->s3, key, buffer_bytes(&sound), err));
    }
    assert_holds(store, "name", dir);
    assert_true(put_named(store, "again", dir, NULL) > 2 * MIB);
}

static void the_cache_is_used_bounded_and_not_trusted(void **state)
{
    (void)state;
    BlobConfig config = bucket_config();
    config.cache_mib = 4;
    AUTO_CLOSE int cache = fresh_dir();
    AUTO_STORE BlobStore *store = blob_store_open(&config, scratch.db, cache, NULL);
    AUTO_CLOSE int dir = fresh_dir();
    uint64_t seed = 6;

    write_noise(dir, "file", &seed, 0, 2 * MIB);
    put_named(store, "name", dir, NULL);
    assert_holds(store, "name", dir);
    int64_t fetched = blob_counts(store).fetched_bytes;
    assert_holds(store, "name", dir);
    assert_int_equal(blob_counts(store).fetched_bytes, fetched);

    AUTO_NAMES char **names = dir_list(cache, ".", NULL);
    for (char **name = names; *name; name++)
        write_noise(cache, *name, &seed, 100, 5000);
    assert_holds(store, "name", dir);

    write_noise(dir, "file", &seed, 0, 6 * MIB);
    put_named(store, "name", dir, NULL);
    assert_holds(store, "name", dir);
    AUTO_NAMES char **left = dir_list(cache, ".", NULL);
    int64_t size = 0;
    struct stat status;
    for (char **name = left; *name && fstatat(cache, *name, &status, 0) == 0; name++)
        size += status.st_size;
    assert_in_range(size, MIB, 4 * MIB);
}

static void assert_refused(BlobConfig config, ErrorKind kind, const char *words)
{
    AUTO_ERROR Error *failure = NULL;
    AUTO_CLOSE int cache = fresh_dir();
    AUTO_STORE BlobStore *store = blob_store_open(&config, scratch.db, cache, &failure);

    assert_false(store && blob_check(store, &failure));
    if (failure->kind != kind || !strstr(failure->text, words))
        fail_msg("%s: %s", error_kind_code(failure->kind), failure->text);
}

#define assert_refuses(setting, value, kind, words)                                                \
    do {                                                                                           \
        BlobConfig changed = bucket_config();                                                      \
        changed.setting = (value);                                                                 \
        assert_refused(changed, kind, words);                                                      \
    } while (0)

static void wrong_settings_are_named(void **state)
{
    (void)state;
    AUTO_STORE BlobStore *store = open_store(bucket_config());

    assert_refuses(url, "s3://absent", ERR_PRECONDITION, "the bucket absent does not exist");
    assert_works(blob_check(store, err) && blob_check(store, err));
    assert_refuses(url, "s3://absent", ERR_PRECONDITION, "the bucket absent does not exist");
    assert_refuses(url, getenv("BERTH_OBJECT_STORE"), ERR_PRECONDITION, "not the one");
    assert_refuses(secret_access_key, "wrong", ERR_PRECONDITION, "SignatureDoesNotMatch");
    assert_refuses(access_key_id, "wrong", ERR_PRECONDITION, "--s3-access-key-id");
    assert_refuses(key.bytes[0], 8, ERR_PRECONDITION, "--cluster-key");
    assert_refuses(access_key_id, NULL, ERR_INVALID, "--s3-access-key-id");
    assert_refuses(url, "s3://", ERR_INVALID, "s3://BUCKET");
    assert_refuses(url, "s3://bucket/../other", ERR_INVALID, "s3://BUCKET");
    assert_refuses(url, "s3://bucket/a?b", ERR_INVALID, "s3://BUCKET");
    assert_refuses(endpoint, "127.0.0.1:9000", ERR_INVALID, "--s3-endpoint");
    assert_refuses(region, "a:b", ERR_INVALID, "--s3-region");
}

static void an_outage_loses_nothing(void **state)
{
    (void)state;
    AUTO_STORE BlobStore *store = open_store(bucket_config());
    AUTO_CLOSE int dir = fresh_dir();
    AUTO_CLOSE int other = fresh_dir();
    AUTO_CLOSE int copy = fresh_dir();

    write_noise(dir, "file", &(uint64_t){ 7 }, 0, 3 * MIB);
    write_noise(other, "file", &(uint64_t){ 1ULL << 40 }, 0, MIB);
    put_named(store, "name", dir, NULL);
    bucket_order("kill");
    assert_fails(put_dir(store, (BlobBundle){ .name = "name" }, other, NULL, err), ERR_UNAVAILABLE);
    int64_t rows = scratch_count("blob_objects");
    assert_fails(put_dir(store, (BlobBundle){ .name = "name" }, other, NULL, err), ERR_UNAVAILABLE);
    assert_int_equal(scratch_count("blob_objects"), rows);
    assert_fails(get_into(store, "name", copy, err), ERR_UNAVAILABLE);
    bucket_order("start");
    put_named(store, "other", other, NULL);
    assert_works(blob_drop(store, "other", true, err));
    collect_later(store);
    assert_holds(store, "name", dir);
    assert_int_equal(count_objects(store), 4);
    assert_int_equal(scratch_count("blob_objects"), 4);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, scratch_open, scratch_close)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(sparse_files_come_back_as_they_were),
        TEST(a_file_may_span_segments_and_keeps_its_holes),
        TEST(another_suspension_sends_little_more_than_what_changed),
        TEST(the_bucket_sees_no_plain_text),
        TEST(damage_is_found_and_not_built_on),
        TEST(the_cache_is_used_bounded_and_not_trusted),
        TEST(wrong_settings_are_named),
        TEST(an_outage_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
