#include "../unit.h"

#include <string.h>

#include "link/files.h"

static void a_record_comes_back_and_no_part_of_it_does(void **state)
{
    const FileRecord sent = { .type = FILE_ENTRY,
                              .entry = { .size = 1ULL << 40, .links = 2, .path = "/a\xff" } };
    AUTO_BUFFER Buffer wire = { 0 };
    FileRecordType type;
    FileRecord got;
    size_t len;

    (void)state;
    file_record_encode(&wire, &sent);
    assert_true(file_header_decode(wire.data, &type, &len));
    assert_int_equal(len, wire.len - FILE_HEADER_SIZE);
    size_t older_len = 6 * sizeof(uint64_t) + sizeof "/a\xff" + sizeof "";
    buffer_add_text(&wire, "a later version's");
    for (size_t given = 0; given <= wire.len - FILE_HEADER_SIZE; given++)
        assert_int_equal(
            file_record_decode(type, (Bytes){ wire.data + FILE_HEADER_SIZE, given }, &got),
            given >= len || given == older_len);
    assert_int_equal(got.entry.size, sent.entry.size);
    assert_int_equal(got.entry.links, 2);
    assert_string_equal(got.entry.path, sent.entry.path);
    assert_string_equal(got.entry.target, "");

    file_header_encode(wire.data, FILE_DATA, FILE_RECORD_MAX + 1);
    assert_false(file_header_decode(wire.data, &type, &len));
}

/* What decodes lies wholly inside its payload, so encoding it again gives that payload's start,
 * and zeros for what an older agent leaves out. */
static void random_payloads_are_refused_or_understood(void **state)
{
    int understood = 0;

    (void)state;
    for (uint64_t round = 0, seed = 1; round < 20000; round++) {
        size_t len = seeded_below(&seed, 80);
        AUTO_FREE uint8_t *payload = xcalloc(len ?: 1, 1);
        AUTO_BUFFER Buffer again = { 0 };
        FileRecord record;
        for (size_t i = 0; i < len; i++)
            payload[i] = (uint8_t)(seeded_below(&seed, 4) ? 0 : seeded_next(&seed));
        if (!file_record_decode((FileRecordType)seeded_below(&seed, FILE_BUSY + 3),
                                (Bytes){ payload, len }, &record))
            continue;
        understood++;
        file_record_encode(&again, &record);
        Bytes rest = { again.data + FILE_HEADER_SIZE, again.len - FILE_HEADER_SIZE };
        Bytes start;
        bytes_take(&rest, MIN_OF(len, rest.len), &start);
        assert_memory_equal(start.data, payload, start.len);
        assert_true(bytes_all_zero(rest));
    }
    assert_in_range(understood, 5000, 15000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_record_comes_back_and_no_part_of_it_does),
        cmocka_unit_test(random_payloads_are_refused_or_understood),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
