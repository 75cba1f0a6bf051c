#include <string.h>

#include "../unit.h"
#include "base/clock.h"
#include "base/id.h"
#include "base/json.h"
#include "base/utf8.h"

static void decimals_are_digits_within_a_bound(void **state)
{
    static const char *const refused[] = { "", "-1", "+1", " 1", "1 ", "0x1", "256", "1.0" };
    uint64_t value = 0;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_false(parse_decimal(refused[i], 255, &value));
    assert_true(parse_decimal("0255", 255, &value));
    assert_int_equal(value, 255);
    assert_true(parse_decimal("18446744073709551615", UINT64_MAX, &value));
    assert_false(parse_decimal("18446744073709551616", UINT64_MAX, &value));
}

static void ids_are_version_7_and_rise(void **state)
{
    Id last = id_new();

    (void)state;
    for (int i = 0; i < 20000; i++) {
        Id id = id_new();
        assert_true(strcmp(id.text, last.text) > 0);
        assert_int_equal(id.text[14], '7');
        assert_non_null(strchr("89ab", id.text[19]));
        assert_true(id_equal(id_of(id.text), id));
        last = id;
    }
}

static void only_a_uuid_is_an_id(void **state)
{
    (void)state;
    assert_string_equal(id_of("0190A1B2-C3D4-7E5F-8A6B-7C8D9E0F1A2B").text,
                        "0190a1b2-c3d4-7e5f-8a6b-7c8d9e0f1a2b");
    assert_false(id_is_set(id_of("0190a1b2-c3d4-7e5f-8a6b-7c8d9e0f1a2")));
    assert_false(id_is_set(id_of("0190a1b2-c3d4-7e5f-8a6b-7c8d9e0f1a2b0")));
    assert_false(id_is_set(id_of("../0a1b2-c3d4-7e5f-8a6b-7c8d9e0f1a2b")));
    assert_false(id_is_set(id_of(NULL)));
}

/* Bytes from around each boundary of UTF-8's rules. */
static Bytes near_utf8(uint64_t *seed, uint8_t out[8])
{
    static const uint8_t edges[] = { 0x01, 'a',  0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0,
                                     0xc1, 0xc2, 0xdf, 0xe0, 0xe1, 0xed, 0xef, 0xf0, 0xf4, 0xf5 };
    size_t len = 1 + seeded_below(seed, 7);

    for (size_t i = 0; i < len; i++)
        out[i] = edges[seeded_below(seed, sizeof edges)];
    return (Bytes){ out, len };
}

static bool jansson_accepts(Bytes text)
{
    AUTO_JSON json_t *value = json_stringn((const char *)text.data, text.len);
    return value != NULL;
}

static void repair_agrees_with_jansson(void **state)
{
    uint64_t seed = 1;
    uint8_t storage[8];

    (void)state;
    for (int i = 0; i < 200000; i++) {
        Bytes text = near_utf8(&seed, storage);
        AUTO_BUFFER Buffer repaired = { 0 };
        AUTO_BUFFER Buffer printable = { 0 };

        utf8_add_repaired(&repaired, text);
        assert_true(jansson_accepts(buffer_bytes(&repaired)));
        assert_int_equal(repaired.len == text.len, jansson_accepts(text));
        utf8_add_printable(&printable, text);
        assert_true(jansson_accepts(buffer_bytes(&printable)));
        assert_false(utf8_has_control(buffer_bytes(&printable)));
    }
}

static void a_cut_character_is_found_unfinished(void **state)
{
    static const size_t unfinished[] = { 0, 0, 1, 0, 1, 2, 0, 1, 2, 3, 0 };
    const uint8_t *text = (const uint8_t *)"a\xc3\xa9\xe2\x82\xac\xf0\x9f\x90\xb3";

    (void)state;
    for (size_t len = 0; len < COUNT_OF(unfinished); len++)
        assert_int_equal(utf8_unfinished_len((Bytes){ text, len }), unfinished[len]);
    assert_int_equal(utf8_unfinished_len(bytes_of_text("\xed\xa0")), 0);
}

static void times_saturate_and_print_in_utc(void **state)
{
    char text[TIMESTAMP_SIZE];

    (void)state;
    timestamp_format(1700000000 * SECOND + 123456789, text);
    assert_string_equal(text, "2023-11-14T22:13:20.123456Z");
    assert_true(deadline_in(INT64_MAX) == NO_DEADLINE);
    assert_int_equal(deadline_poll_ms(NO_DEADLINE), -1);
    assert_int_equal(deadline_poll_ms(0), 0);
}

static void timestamps_are_rfc_3339(void **state)
{
    static const char *const bad[] = {
        "",
        "2026-01-01",
        "2026-01-01T00:00:00",
        "2026-1-01T00:00:00Z",
        "2026-02-29T00:00:00Z",
        "2026-01-01T24:00:00Z",
        "2026-01-01T00:00:00.Z",
        "2026-01-01T00:00:00+01",
        "2026-01-01T00:00:00Zx",
        "9999-01-01T00:00:00Z",
    };
    int64_t time;

    (void)state;
    assert_true(timestamp_parse("1970-01-02T01:30:01.25+01:30", &time));
    assert_int_equal(time, DAY + 1250 * MILLISECOND);
    assert_true(timestamp_parse("1969-12-31t23:00:00.0000000019-01:00", &time));
    assert_int_equal(time, 1);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(timestamp_parse(bad[i], &time));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timestamps_are_rfc_3339),
        cmocka_unit_test(decimals_are_digits_within_a_bound),
        cmocka_unit_test(ids_are_version_7_and_rise),
        cmocka_unit_test(only_a_uuid_is_an_id),
        cmocka_unit_test(repair_agrees_with_jansson),
        cmocka_unit_test(a_cut_character_is_found_unfinished),
        cmocka_unit_test(times_saturate_and_print_in_utc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
