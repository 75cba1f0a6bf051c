#include <string.h>

#include "../unit.h"
#include "gateway/destination.h"
#include "gateway/grants.h"
#include "gateway/range_set.h"

static Address address_of(const char *text)
{
    Address address;

    assert_true(address_parse(text, &address));
    return address;
}

static void only_plain_spellings_are_addresses(void **state)
{
    static const char *const wrong[] = { "127.1",      "0x7f.0.0.1", "2130706433", "0177.0.0.1",
                                         "192.0.2.1.", " 192.0.2.1", "fe80::1%lo", "" };
    char name[HOST_NAME_SIZE];
    Address address;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        assert_false(address_parse(wrong[i], &address));
        assert_false(host_name_read(bytes_of_text(wrong[i]), name));
    }
    assert_true(address_equal(address_of("::ffff:c000:201"), address_of("192.0.2.1")));
}

static void names_have_one_form_and_limits(void **state)
{
    char text[300];
    char name[HOST_NAME_SIZE];

    (void)state;
    assert_true(host_name_read(bytes_of_text("A_b-1.Example.COM."), name));
    assert_string_equal(name, "a_b-1.example.com");
    assert_false(host_name_read(bytes_of_text("a..com"), name));
    assert_false(host_name_read(bytes_of_text("a.com.."), name));
    assert_false(host_name_read((Bytes){ (const uint8_t *)"a.com\0.b", 8 }, name));

    memset(text, 'a', sizeof text);
    assert_true(host_name_read((Bytes){ (const uint8_t *)text, 63 }, name));
    assert_false(host_name_read((Bytes){ (const uint8_t *)text, 64 }, name));
    for (size_t i = 50; i < sizeof text; i += 60)
        text[i] = '.';
    assert_true(host_name_read((Bytes){ (const uint8_t *)text, 253 }, name));
    assert_false(host_name_read((Bytes){ (const uint8_t *)text, 254 }, name));
}

static void what_people_type_comes_back_in_canonical_form(void **state)
{
    static const char *const cases[][2] = {
        { "A.example.com:443,80", "a.example.com:80,443" },
        { "*.example.com", "*.example.com" },
        { "192.0.2.9/24:22", "192.0.2.0/24:22" },
        { "[2001:DB8::1]:443", "[2001:db8::1]:443" },
        { "2001:db8::/32", "2001:db8::/32" },
        { "::ffff:192.0.2.0/120", "192.0.2.0/24" },
        { "a.example.com:", NULL },
        { "a.example.com:http", NULL },
        { "*example.com", NULL },
        { "a.*.example.com", NULL },
        { "example.com/path", NULL },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_DESTINATION Destination typed = { 0 };
        AUTO_DESTINATION Destination stored = { 0 };
        assert_int_equal(destination_parse(cases[i][0], &typed, NULL), cases[i][1] != NULL);
        if (!cases[i][1])
            continue;
        AUTO_JSON json_t *entry = destination_to_json(&typed);
        assert_true(destination_from_json(entry, &stored, NULL));
        AUTO_FREE char *text = destination_format(&stored);
        assert_string_equal(text, cases[i][1]);
    }
}

static void the_hosts_loopback_has_a_stand_in(void **state)
{
    Address loopback = address_of("127.1.2.3");

    (void)state;
    assert_true(address_equal(address_for_guest(loopback), address_of("240.1.2.3")));
    assert_true(address_equal(address_from_guest(address_for_guest(loopback)), loopback));
    assert_true(
        address_equal(address_from_guest(address_of("241.0.0.1")), address_of("241.0.0.1")));
}

static void grants_end_and_the_oldest_makes_room(void **state)
{
    Address address = address_of("192.0.2.1");
    const char *names[2];
    Grants grants = { 0 };

    (void)state;
    grants_add(&grants, "renewed.example.com", address, 0);
    grants_add(&grants, "old.example.com", address, 1);
    grants_add(&grants, "renewed.example.com", address, 2);
    assert_int_equal(grants_names(&grants, address, GRANT_LIFETIME + 1, names, 2), 1);
    assert_false(grants_have(&grants, "old.example.com", address, GRANT_LIFETIME + 1));
    assert_false(grants_have(&grants, "old.example.com", address_of("192.0.2.2"), 2));

    for (int i = 1; i < GRANTS_MAX; i++) {
        AUTO_FREE char *name = xasprintf("%d.example.com", i);
        grants_add(&grants, name, address, 3);
    }
    assert_int_equal(grants.count, GRANTS_MAX);
    assert_false(grants_have(&grants, "old.example.com", address, 3));
    assert_true(grants_have(&grants, "renewed.example.com", address, 3));
    grants_free(&grants);
}

static Range draw_range(unsigned *seed)
{
    AUTO_FREE char *text = xasprintf("192.0.2.%d/%d", rand_r(seed) % 256, 24 + rand_r(seed) % 9);
    Range range;

    assert_true(range_parse(text, &range));
    return range;
}

static size_t count_holding(const Range *ranges, size_t count, Address address)
{
    size_t holding = 0;

    for (size_t i = 0; i < count; i++)
        holding += range_has(ranges[i], address);
    return holding;
}

static void subtraction_leaves_each_other_address_once(void **state)
{
    (void)state;
    for (unsigned round = 0, seed = 1; round < 500; round++) {
        const Range holes[] = { draw_range(&seed), draw_range(&seed), draw_range(&seed) };
        Range whole = draw_range(&seed);
        AUTO_BUFFER Buffer rest = { 0 };
        AUTO_BUFFER Buffer cut_short = { 0 };
        assert_true(range_subtract(whole, holes, COUNT_OF(holes), 256, &rest));
        size_t count = rest.len / sizeof whole;
        assert_true(!count ||
                    !range_subtract(whole, holes, COUNT_OF(holes), count - 1, &cut_short));

        Address address = whole.first;
        for (int last = 0; last < 256; last++) {
            address.bytes[15] = (uint8_t)last;
            assert_int_equal(count_holding((const Range *)rest.data, count, address),
                             range_has(whole, address) &&
                                 !count_holding(holes, COUNT_OF(holes), address));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_plain_spellings_are_addresses),
        cmocka_unit_test(names_have_one_form_and_limits),
        cmocka_unit_test(what_people_type_comes_back_in_canonical_form),
        cmocka_unit_test(the_hosts_loopback_has_a_stand_in),
        cmocka_unit_test(grants_end_and_the_oldest_makes_room),
        cmocka_unit_test(subtraction_leaves_each_other_address_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
