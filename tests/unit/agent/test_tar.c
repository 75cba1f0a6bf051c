/* tests/e2e/test_files_archives.py holds the same code against GNU tar. */
#include "../unit.h"

#include <inttypes.h>
#include <string.h>

#include "link/tar.h"

static void describe(Buffer *out, const TarEntry *entry)
{
    buffer_printf(out, "\n%c %s -> %s %o %" PRId64 " %" PRId64 " %ld.%09ld ", entry->type,
                  entry->name, entry->link, entry->mode, entry->uid, entry->size,
                  entry->modified.tv_sec, entry->modified.tv_nsec);
}

/* In pieces of random lengths. Gives what is wrong with the archive, or NULL. */
static const char *read_all(Bytes archive, uint64_t *seed, Buffer *out)
{
    AUTO_TAR_READER TarReader reader = { 0 };
    Bytes piece;

    while (archive.len) {
        size_t len = 1 + seeded_below(seed, 1500);
        bytes_take(&archive, MIN_OF(len, archive.len), &piece);
        for (TarEvent event; (event = tar_read(&reader, &piece)) != TAR_NEED_MORE;) {
            if (event == TAR_DAMAGED)
                return reader.problem;
            if (event == TAR_GOT_ENTRY)
                describe(out, &reader.entry);
            if (event == TAR_GOT_DATA)
                buffer_add(out, reader.data.data, reader.data.len);
        }
        assert_int_equal(piece.len, 0);
    }
    return tar_explain_end(&reader);
}

static char *random_text(uint64_t *seed, size_t len)
{
    char *text = xcalloc(len + 1, 1);

    for (size_t i = 0; i < len; i++)
        text[i] = (char)(1 + seeded_below(seed, 255));
    return text;
}

static void add_entry(Buffer *archive, const TarEntry *entry, const char *content)
{
    tar_add_header(archive, entry);
    buffer_add_text(archive, content);
    buffer_add(archive, tar_padding(strlen(content)).data, tar_padding(strlen(content)).len);
}

static void make_archive(uint64_t *seed, Buffer *archive, Buffer *described)
{
    static const size_t lengths[] = { 1, 99, 100, 101, 511, 512, 513, TAR_NAME_MAX };

    for (size_t left = seeded_below(seed, 6); left; left--) {
        TarType type = (TarType)(TAR_FILE + seeded_below(seed, 2) * seeded_below(seed, 7));
        AUTO_FREE char *name = random_text(seed, lengths[seeded_below(seed, COUNT_OF(lengths))]);
        AUTO_FREE char *link = random_text(seed, lengths[seeded_below(seed, COUNT_OF(lengths))]);
        AUTO_FREE char *content =
            random_text(seed, type == TAR_FILE ? seeded_below(seed, 1100) : 0);
        TarEntry entry = { .type = type,
                           .name = name,
                           .link = link,
                           .mode = (mode_t)seeded_below(seed, 010000),
                           .uid = (int64_t)seeded_below(seed, 1ULL << 32),
                           .size = (int64_t)strlen(content),
                           .modified = { (int64_t)seeded_next(seed) >> seeded_below(seed, 64),
                                         0 } };
        add_entry(archive, &entry, content);
        describe(described, &entry);
        buffer_add_text(described, content);
    }
    buffer_add(archive, tar_end_marker().data, tar_end_marker().len);
}

static void what_is_written_is_read_and_a_cut_is_noticed(void **state)
{
    (void)state;
    for (uint64_t round = 0, seed = 1; round < 300; round++) {
        AUTO_BUFFER Buffer archive = { 0 };
        AUTO_BUFFER Buffer written = { 0 };
        AUTO_BUFFER Buffer read = { 0 };
        make_archive(&seed, &archive, &written);
        assert_null(read_all(buffer_bytes(&archive), &seed, &read));
        assert_string_equal(buffer_text(&read), buffer_text(&written));
        buffer_truncate(&archive, seeded_below(&seed, archive.len - TAR_BLOCK));
        assert_non_null(read_all(buffer_bytes(&archive), &seed, &read));
    }
}

static void a_changed_header_is_refused(void **state)
{
    (void)state;
    for (uint64_t at = 0, seed = 2; at < TAR_BLOCK; at++) {
        AUTO_BUFFER Buffer archive = { 0 };
        AUTO_BUFFER Buffer read = { 0 };
        add_entry(&archive, &(TarEntry){ .type = TAR_FILE, .name = "a" }, "");
        buffer_add(&archive, tar_end_marker().data, tar_end_marker().len);
        archive.data[at] ^= 1;
        /* What follows the checksum's NUL is never looked at. */
        if (at != offsetof(TarHeader, type) - 1)
            assert_non_null(read_all(buffer_bytes(&archive), &seed, &read));
    }
}

static const char *read_with_pax(const char *records, uint64_t *seed, Buffer *out)
{
    AUTO_BUFFER Buffer archive = { 0 };

    add_entry(&archive,
              &(TarEntry){ .type = TAR_PAX, .name = "x", .size = (int64_t)strlen(records) },
              records);
    add_entry(&archive, &(TarEntry){ .type = TAR_FILE, .name = "a" }, "");
    add_entry(&archive, &(TarEntry){ .type = TAR_FILE, .name = "b" }, "");
    buffer_add(&archive, tar_end_marker().data, tar_end_marker().len);
    return read_all(buffer_bytes(&archive), seed, out);
}

static void pax_records_apply_to_one_entry(void **state)
{
    static const char *const bad[] = { "5 a=b\n",      "7 a=b\n",
                                       "0 \n",         "a=b\n",
                                       "11 size=-1\n", "12 mtime=1x\n",
                                       "2 ",           "29 size=99999999999999999999\n" };
    AUTO_BUFFER Buffer read = { 0 };
    uint64_t seed = 3;

    (void)state;
    assert_null(read_with_pax("12 path=c\nd\n15 mtime=-1.25\n6 a=b\n8 uid=7\n", &seed, &read));
    assert_string_equal(buffer_text(&read),
                        "\n0 c\nd ->  0 7 0 -2.750000000 \n0 b ->  0 0 0 0.000000000 ");
    buffer_truncate(&read, 0);
    assert_string_equal(read_with_pax("19 size=8589934593\n", &seed, &read), "it is cut short");
    assert_non_null(strstr(buffer_text(&read), " 8589934593 "));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_string_equal(read_with_pax(bad[i], &seed, &read), "a pax header is damaged");
}

static void any_pax_header_ends_in_a_verdict(void **state)
{
    static const char *const words[] = { "1",     "9",     "12",     " ", "\n",
                                         "path=", "size=", "mtime=", ".", "-" };
    int accepted = 0;

    (void)state;
    for (uint64_t round = 0, seed = 4; round < 3000; round++) {
        AUTO_BUFFER Buffer record = { 0 };
        AUTO_BUFFER Buffer read = { 0 };
        for (size_t left = 4 + seeded_below(&seed, 4); left; left--)
            buffer_add_text(&record, words[seeded_below(&seed, COUNT_OF(words))]);
        AUTO_FREE char *line = xasprintf("%02zu %s\n", record.len + 4, buffer_text(&record));
        accepted += !read_with_pax(line, &seed, &read);
    }
    assert_in_range(accepted, 100, 2900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_written_is_read_and_a_cut_is_noticed),
        cmocka_unit_test(a_changed_header_is_refused),
        cmocka_unit_test(pax_records_apply_to_one_entry),
        cmocka_unit_test(any_pax_header_ends_in_a_verdict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
