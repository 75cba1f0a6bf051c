#include "gateway/dns.h"
#include "target.h"

const Bytes target_samples[] = {
    SAMPLE("\x12\x34\1\0\0\1\0\0\0\0\0\0\4Good\7example\3com\0\0\1\0\1"),
    SAMPLE("\0\1\1\x20\0\1\0\0\0\0\0\1\1a\2_b\7example\3org\0\0\x1c\0\1\0\0\x29\4\xd0\0\0\0\0\0\0"),
    { 0 },
};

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

bool target_run(Bytes input)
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
