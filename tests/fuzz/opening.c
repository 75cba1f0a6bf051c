/* The first bytes that a guest sends to the gateway. */
#include "gateway/opening.h"
#include "gateway/dns.h"
#include "gateway/hello.h"
#include "target.h"

#define START                                                                                      \
    "\3\3"                                                                                         \
    "0123456789abcdef0123456789abcdef"                                                             \
    "\0\0\2\x13\1\1\0"
#define EXTENSIONS                                                                                 \
    "\0\x1d"                                                                                       \
    "\0\x17\0\0"                                                                                   \
    "\0\0\0\x15\0\x13\0\0\x10"                                                                     \
    "good.example.com"

/* The labels that the guest wrote are exactly those of the name that is judged. */
static void check_name(const DnsQuery *query)
{
    const uint8_t *label = query->question.data;

    for (const char *rest = query->name; *rest; label += 1 + *label) {
        REQUIRE(*label == strcspn(rest, ".") &&
                !strncasecmp(rest, (const char *)label + 1, *label));
        rest += *label + (rest[*label] == '.');
    }
    REQUIRE(!*query->name || !*label);
}

static bool read_query(Bytes input)
{
    AUTO_BUFFER Buffer reply = { 0 };
    DnsQuery query;

    if (!dns_read_query(input, &query))
        return false;
    dns_add_reply(&reply, &query, query.defect,
                  query.defect ? NULL : &(DnsAnswers){ .count = DNS_ANSWERS_MAX });
    REQUIRE(reply.len <= 512 && memcmp(reply.data, input.data, 2) == 0);
    REQUIRE(!dns_read_query(buffer_bytes(&reply), &(DnsQuery){ 0 }));
    if (!query.defect)
        check_name(&query);
    return !query.defect && *query.name;
}

/* However the bytes arrive, the outcome is the same. */
static bool read_hello(Bytes input)
{
    char name[HOST_NAME_SIZE];
    char earlier_name[HOST_NAME_SIZE];
    Bytes start = { input.data, input.len ? input.data[input.len - 1] % input.len : 0 };
    HelloResult result = hello_read(input, name);
    HelloResult earlier = hello_read(start, earlier_name);

    REQUIRE(earlier == HELLO_PARTIAL || (earlier == result && text_equal(name, earlier_name)));
    REQUIRE(result == HELLO_WHOLE || !*name);
    REQUIRE(!*name ||
            (host_name_read(bytes_of_text(name), earlier_name) && text_equal(name, earlier_name)));
    REQUIRE(result != HELLO_WHOLE || input.data[1] != 3 || opening_of(input) == OPENING_TLS);
    return result == HELLO_WHOLE;
}

static const Bytes dns_query_samples[] = {
    SAMPLE("\x12\x34\1\0\0\1\0\0\0\0\0\0\4Good\7example\3com\0\0\1\0\1"),
    SAMPLE("\0\1\1\x20\0\1\0\0\0\0\0\1\1a\2_b\7example\3org\0\0\x1c\0\1\0\0\x29\4\xd0\0\0\0\0"
           "\0\0"),
    { 0 },
};

static const Bytes clienthello_samples[] = {
    SAMPLE("\x16\3\1\0\x4c\1\0\0\x48" START EXTENSIONS),
    SAMPLE("\x16\3\1\0\2\1\0"
           "\x16\3\1\0\x4a\0\x48" START EXTENSIONS "\x14\3\3\0\1\1"),
    SAMPLE("\x16\3\1\0\x2d\1\0\0\x29" START),
    { 0 },
};

const Subject target_subjects[] = {
    { "DNS query", read_query, 30000, .samples = dns_query_samples },
    { "ClientHello", read_hello, 30000, .samples = clienthello_samples },
    { 0 },
};
