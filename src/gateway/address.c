#include "gateway/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

enum {
    MAPPED_BITS = 96,
    MAPPED_BYTES = 12,
    ALL_BITS = 128,
    LABEL_MAX = 63,
    LOOPBACK_STAND_IN = 240
};

#define FOUR(a, b, c, d, bits)                                                                     \
    {                                                                                              \
        { { [10] = 0xff, 0xff, a, b, c, d } }, MAPPED_BITS + (bits)                                \
    }

static const Range mapped = FOUR(0, 0, 0, 0, 0);

Address address_of_four(struct in_addr four)
{
    Address address = mapped.first;

    memcpy(address.bytes + MAPPED_BYTES, &four, sizeof four);
    return address;
}

bool address_is_four(Address address)
{
    return memcmp(address.bytes, mapped.first.bytes, MAPPED_BYTES) == 0;
}

struct in_addr address_to_four(Address address)
{
    struct in_addr four;

    memcpy(&four, address.bytes + MAPPED_BYTES, sizeof four);
    return four;
}

bool address_equal(Address a, Address b)
{
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

bool address_parse(const char *text, Address *out)
{
    struct in_addr four;

    if (inet_pton(AF_INET, text, &four) != 1)
        return inet_pton(AF_INET6, text, out->bytes) == 1;
    *out = address_of_four(four);
    return true;
}

void address_format(Address address, char out[ADDRESS_TEXT_SIZE])
{
    if (address_is_four(address))
        inet_ntop(AF_INET, address.bytes + MAPPED_BYTES, out, ADDRESS_TEXT_SIZE);
    else
        inet_ntop(AF_INET6, address.bytes, out, ADDRESS_TEXT_SIZE);
}

static Address keep_prefix(Address address, unsigned bits)
{
    for (unsigned i = bits / 8; i < sizeof address.bytes; i++)
        address.bytes[i] &= i == bits / 8 ? 0xff00 >> bits % 8 : 0;
    return address;
}

bool range_parse(const char *text, Range *out)
{
    const char *slash = strchr(text, '/');
    AUTO_FREE char *first = xstrndup(text, slash ? (size_t)(slash - text) : strlen(text));
    unsigned implied = strchr(first, ':') ? 0 : MAPPED_BITS;
    uint64_t bits = ALL_BITS - implied;
    Address address;

    if (!address_parse(first, &address) || (slash && !parse_decimal(slash + 1, bits, &bits)))
        return false;
    out->bits = implied + (unsigned)bits;
    out->first = keep_prefix(address, out->bits);
    return true;
}

void range_format(Range range, char out[RANGE_TEXT_SIZE])
{
    address_format(range.first, out);
    size_t len = strlen(out);
    snprintf(out + len, RANGE_TEXT_SIZE - len, "/%u",
             range.bits - (address_is_four(range.first) ? MAPPED_BITS : 0));
}

bool range_has(Range range, Address address)
{
    return address_is_four(range.first) == address_is_four(address) &&
           address_equal(range.first, keep_prefix(address, range.bits));
}

const char *address_reservation(Address address)
{
    static const Range global_six = { { { 0x20 } }, 3 };
    static const struct {
        Range range;
        const char *kind;
    } reserved[] = {
        { FOUR(0, 0, 0, 0, 8), "loopback" },
        { FOUR(127, 0, 0, 0, 8), "loopback" },
        { { { { 0 } }, 127 }, "loopback" },
        { FOUR(169, 254, 0, 0, 16), "link-local" },
        { { { { 0xfe, 0x80 } }, 10 }, "link-local" },
        { FOUR(10, 0, 0, 0, 8), "private" },
        { FOUR(100, 64, 0, 0, 10), "private" },
        { FOUR(172, 16, 0, 0, 12), "private" },
        { FOUR(192, 168, 0, 0, 16), "private" },
        { FOUR(198, 18, 0, 0, 15), "private" },
        { { { { 0xfc } }, 7 }, "private" },
        { FOUR(168, 63, 129, 16, 32), "private" }, /* Azure's services for its own machines */
        { FOUR(192, 0, 0, 0, 24), "reserved" },
        { FOUR(192, 88, 99, 0, 24), "reserved" },
        { FOUR(224, 0, 0, 0, 3), "reserved" },
        /* Teredo and 6to4 spell an IPv4 address. */
        { { { { 0x20, 0x01 } }, 23 }, "reserved" },
        { { { { 0x20, 0x02 } }, 16 }, "reserved" },
    };

    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (range_has(reserved[i].range, address))
            return reserved[i].kind;
    }
    return address_is_four(address) || range_has(global_six, address) ? NULL : "reserved";
}

static Address replace_first_byte(Address address, uint8_t old, uint8_t new)
{
    if (address_is_four(address) && address.bytes[MAPPED_BYTES] == old)
        address.bytes[MAPPED_BYTES] = new;
    return address;
}

Address address_for_guest(Address address)
{
    return replace_first_byte(address, IN_LOOPBACKNET, LOOPBACK_STAND_IN);
}

Address address_from_guest(Address address)
{
    return replace_first_byte(address, LOOPBACK_STAND_IN, IN_LOOPBACKNET);
}

/* As inet_aton would take it: "127.1" and "0x7f000001" are addresses. */
static bool is_number(const char *label)
{
    const char *hex = text_after(label, "0x");
    return hex ? !hex[strspn(hex, "0123456789abcdef")] : !label[strspn(label, "0123456789")];
}

bool host_name_read(Bytes text, char out[HOST_NAME_SIZE])
{
    size_t len = text.len - (text.len && text.data[text.len - 1] == '.');
    size_t label = 0;

    if (len >= HOST_NAME_SIZE)
        return false;
    for (size_t i = 0; i < len; i++) {
        char letter = (char)(text.data[i] + (text.data[i] >= 'A' && text.data[i] <= 'Z' ? 32 : 0));
        if (letter == '.' && i > label)
            label = i + 1;
        else if (i - label >= LABEL_MAX || !letter ||
                 !strchr("abcdefghijklmnopqrstuvwxyz0123456789-_", letter))
            return false;
        out[i] = letter;
    }
    out[len] = '\0';
    return !is_number(out + label);
}
