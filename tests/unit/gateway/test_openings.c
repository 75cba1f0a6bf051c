/* First bytes, a ClientHello and a query, in the cases that the fuzz targets cannot judge. */
#include <string.h>

#include "../unit.h"
#include "gateway/dns.h"
#include "gateway/hello.h"
#include "gateway/opening.h"

#define TEXT(literal) ((Bytes){ (const uint8_t *)(literal), sizeof(literal) - 1 })

static void first_bytes(void **state)
{
    (void)state;
    assert_int_equal(opening_of(TEXT("\x16")), OPENING_UNDECIDED);
    assert_int_equal(opening_of(TEXT("\x15\3")), OPENING_TLS);
    assert_int_equal(opening_of(TEXT("\r\n\r\n get\t/\xff\0 http/")), OPENING_HTTP);
    assert_int_equal(opening_of(TEXT("GET / HTTP")), OPENING_TEXT_SO_FAR);
    assert_int_equal(opening_of(TEXT("SSH-2.0-client\r\n")), OPENING_OTHER);
    assert_int_equal(opening_of(TEXT("EHLO a\r\nHTTP/")), OPENING_OTHER);
    assert_int_equal(opening_of(TEXT("\0\0\0\x08")), OPENING_OTHER);
    assert_int_equal(opening_of(TEXT("GET /\r\n")), OPENING_HTTP);
    assert_int_equal(opening_of(TEXT("GET key\r\n")), OPENING_OTHER);
    assert_int_equal(opening_of(TEXT("\x16\2\1\0\x40\1")), OPENING_TLS);
    assert_int_equal(opening_of(TEXT("\x16\0\0\0\3S")), OPENING_OTHER);
}

static void add_vector(Buffer *out, size_t width, Bytes content)
{
    buffer_add_number(out, width, content.len);
    buffer_add(out, content.data, content.len);
}

static HelloResult read_hello(Bytes extensions, size_t record_len, char name[HOST_NAME_SIZE])
{
    AUTO_BUFFER Buffer body = { 0 };
    AUTO_BUFFER Buffer message = { 0 };
    AUTO_BUFFER Buffer stream = { 0 };
    Bytes start = TEXT("\3\3"
                       "0123456789abcdef0123456789abcdef"
                       "\0\0\2\x13\1\1\0");

    buffer_add(&body, start.data, start.len);
    add_vector(&body, 2, extensions);
    buffer_add_number(&message, 1, 1);
    add_vector(&message, 3, buffer_bytes(&body));
    for (Bytes rest = buffer_bytes(&message), part;
         rest.len && bytes_take(&rest, MIN_OF(rest.len, record_len), &part);) {
        buffer_add_number(&stream, 3, 0x160301);
        add_vector(&stream, 2, part);
    }
    return hello_read(buffer_bytes(&stream), name);
}

#define ONE_NAME "\0\0\0\x08\0\6\0\0\3A.b"

static void a_hello_has_one_name_or_none(void **state)
{
    char name[HOST_NAME_SIZE];

    (void)state;
    for (size_t record_len = 1; record_len < 70; record_len++) {
        assert_int_equal(read_hello(TEXT(ONE_NAME), record_len, name), HELLO_WHOLE);
        assert_string_equal(name, "a.b");
    }
    assert_int_equal(read_hello(TEXT("\0\0\0\x0c\0\x0a\0\0\0071.2.3.4"), 99, name), HELLO_WHOLE);
    assert_string_equal(name, "");
    assert_int_equal(read_hello(TEXT(ONE_NAME ONE_NAME), 99, name), HELLO_BROKEN);
    assert_int_equal(read_hello(TEXT("\0\0\0\x0e\0\x0c\0\0\3a.b\0\0\3c.d"), 99, name),
                     HELLO_BROKEN);
    assert_int_equal(read_hello(TEXT("\0\0\0\x08\0\6\0\0\3a\0b"), 99, name), HELLO_BROKEN);
}

static void a_hello_has_a_limit(void **state)
{
    static uint8_t padding[HELLO_MAX] = { 0, 21 };
    char name[HOST_NAME_SIZE];

    (void)state;
    for (size_t len = HELLO_MAX - 200; len < HELLO_MAX; len += 180) {
        padding[2] = (uint8_t)(len >> 8);
        padding[3] = (uint8_t)len;
        assert_int_equal(read_hello((Bytes){ padding, len + 4 }, 16384, name),
                         len == HELLO_MAX - 200 ? HELLO_WHOLE : HELLO_BROKEN);
    }
}

#define HEAD "\0\1\1\0\0\1\0\0\0\0\0\0"

static void a_query_names_one_host_or_none(void **state)
{
    DnsQuery query;

    (void)state;
    assert_true(dns_read_query(TEXT(HEAD "\3a.b\3com\0\0\1\0\1"), &query));
    assert_string_equal(query.name, "");
    assert_true(dns_read_query(TEXT(HEAD "\1a\xc0\x0c\0\1\0\1"), &query));
    assert_int_equal(query.defect, DNS_FORMAT_ERROR);
    assert_true(dns_read_query(TEXT(HEAD "\1a\3com\0\0\1\0\3"), &query));
    assert_int_equal(query.defect, DNS_REFUSED);
    assert_false(dns_read_query(TEXT("\0\1\x81\0\0\1\0\0\0\0\0\0"), &query));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(first_bytes),
        cmocka_unit_test(a_hello_has_one_name_or_none),
        cmocka_unit_test(a_hello_has_a_limit),
        cmocka_unit_test(a_query_names_one_host_or_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
