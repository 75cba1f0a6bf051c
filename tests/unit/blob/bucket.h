/* The S3 server that harness/s3.py runs beside a test, and seeded files to keep in it. */
#pragma once

#include <string.h>
#include <sys/stat.h>

#include "../store/scratch.h"
#include "blob/inside.h"
#include "runtime/sparse.h"

#define PAGE ((size_t)PAGE_BYTES)

static inline BlobConfig bucket_config(void)
{
    static char url[256];

    if (!getenv("BERTH_TEST_S3_CONTROL")) {
        print_message("this needs the S3 server of tests/harness/s3.py\n");
        exit(77);
    }
    snprintf(url, sizeof url, "%s/some/prefix", getenv("BERTH_OBJECT_STORE"));
    return (BlobConfig){ url,
                         getenv("BERTH_S3_ENDPOINT"),
                         getenv("BERTH_S3_REGION"),
                         getenv("BERTH_S3_ACCESS_KEY_ID"),
                         getenv("BERTH_S3_SECRET_ACCESS_KEY"),
                         .key = { { 7 } } };
}

/* "kill" or "start". */
static inline void bucket_order(const char *order)
{
    AUTO_FREE char *line = xasprintf("%s\n", order);
    uint64_t control = 0;

    assert_true(parse_decimal(getenv("BERTH_TEST_S3_CONTROL"), INT32_MAX, &control));
    assert_works(fd_write_all((int)control, line, strlen(line), err));
    assert_int_equal(read((int)control, line, 1), 1);
}

static inline int fresh_dir(void)
{
    int dir = dir_make(scratch.dir, id_new().text, 0700, NULL);

    assert_true(dir >= 0);
    return dir;
}

static inline BlobStore *open_store(BlobConfig config)
{
    AUTO_CLOSE int cache = fresh_dir();
    BlobStore *store;

    assert_works(store = blob_store_open(&config, scratch.db, cache, err));
    return store;
}

static inline void close_store(BlobStore **store)
{
    blob_store_close(*store);
}
#define AUTO_STORE __attribute__((cleanup(close_store)))

/* Makes the file if need be. What it writes does not compress. */
static inline void write_noise(int dir, const char *name, uint64_t *seed, size_t offset, size_t len)
{
    AUTO_CLOSE int fd = file_open(dir, name, O_WRONLY | O_CREAT, NULL);
    AUTO_FREE uint64_t *words = xcalloc(len / 8 + 1, 8);

    for (size_t i = 0; i <= len / 8; i++)
        words[i] = seeded_next(seed);
    assert_works(fd_pwrite_all(fd, words, len, (off_t)offset, err));
}

static inline Checksum checksum_at(int dir, const char *name)
{
    AUTO_CLOSE int fd = file_open(dir, name, O_RDONLY, NULL);
    Checksum checksum = { "" };

    assert_works(sparse_checksum(fd, &checksum, err));
    return checksum;
}

static inline void assert_same_files(int wanted, int found)
{
    AUTO_NAMES char **names = dir_list(wanted, ".", NULL);
    AUTO_NAMES char **others = dir_list(found, ".", NULL);
    size_t i = 0;

    for (; names[i]; i++) {
        Checksum checksums[] = { checksum_at(wanted, names[i]), checksum_at(found, names[i]) };
        assert_string_equal(checksums[0].text, checksums[1].text);
    }
    assert_null(others[i]);
}

/* The bundle gets all the files of `dir`. */
static inline bool put_dir(BlobStore *store, BlobBundle bundle, int dir, BlobFraming *framing,
                           Error **err)
{
    AUTO_NAMES char **names = dir_list(dir, ".", NULL);
    AUTO_BUFFER Buffer files = { 0 };

    for (char **name = names; *name; name++, bundle.file_count++)
        buffer_add(&files, &(BlobFile){ *name, dir, *name, framing }, sizeof(BlobFile));
    bundle.files = (const BlobFile *)files.data;
    return blob_put(store, &bundle, err);
}

/* Gives how many bytes were sent. */
static inline int64_t put_named(BlobStore *store, const char *name, int dir, BlobFraming *framing)
{
    int64_t before = blob_counts(store).sent_bytes;

    assert_works(put_dir(store, (BlobBundle){ .name = name }, dir, framing, err));
    return blob_counts(store).sent_bytes - before;
}

static inline bool get_into(BlobStore *store, const char *name, int dir, Error **err)
{
    AUTO_JSON json_t *found = blob_find(store, name, err);
    return found && blob_get(store, found, blob_place_in, &dir, err);
}

static inline void assert_holds(BlobStore *store, const char *name, int wanted)
{
    AUTO_CLOSE int dir = fresh_dir();

    assert_works(get_into(store, name, dir, err));
    assert_same_files(wanted, dir);
}

/* Their keys, without the mark's. */
static inline json_t *list_objects(BlobStore *store)
{
    AUTO_JSON json_t *names = object_list(store, "", NULL);
    json_t *keys = json_array();
    ObjectName name;

    assert_non_null(names);
    for (size_t i = 0; i < json_array_size(names); i++) {
        if (object_name_parse(json_string_value(json_array_get(names, i)), &name))
            json_array_append_new(keys, json_sprintf("%s/%s", store->id.text, name.text));
    }
    return keys;
}

static inline size_t count_objects(BlobStore *store)
{
    AUTO_JSON json_t *keys = list_objects(store);
    return json_array_size(keys);
}

/* Collects as if the grace period had passed. */
static inline void collect_later(BlobStore *store)
{
    assert_works(
        db_run(store->db, err, "UPDATE blob_bundles SET expires_at = 1 WHERE expires_at > 0"));
    assert_works(blob_collect(store, 0, err));
}
