/* Addresses, ranges and host names, each in one canonical form. No I/O. */
#pragma once

#include <netinet/in.h>

#include "base/bytes.h"

enum { ADDRESS_TEXT_SIZE = 46, RANGE_TEXT_SIZE = 50, HOST_NAME_SIZE = 254 };

/* IPv4 is held in its mapped form, so that the two spellings cannot be told apart. */
typedef struct {
    uint8_t bytes[16];
} Address;

typedef struct {
    Address first;
    unsigned bits; /* of all 128 */
} Range;

Address address_of_four(struct in_addr four);
bool address_is_four(Address address);
struct in_addr address_to_four(Address address);
bool address_equal(Address a, Address b);
/* Four decimal parts without leading zeros, or IPv6. */
bool address_parse(const char *text, Address *out);
void address_format(Address address, char out[ADDRESS_TEXT_SIZE]);

/* ADDRESS/BITS, or an address alone. Bits beyond the prefix are cleared. */
bool range_parse(const char *text, Range *out);
void range_format(Range range, char out[RANGE_TEXT_SIZE]);
/* A range that is wider than the mapped block, such as ::/0, holds no IPv4 address. */
bool range_has(Range range, Address address);

/* Why no sandbox may reach it without a permit, such as "private"; NULL for a public address. */
const char *address_reservation(Address address);

/* A guest would keep what it sends to 127.0.0.0/8 to itself, so 240.0.0.0/8, which is reserved too,
 * stands in for the host's loopback. Other addresses stay as they are. */
Address address_for_guest(Address address);
Address address_from_guest(Address address);

/* Lower-cases a name and drops its final dot. False unless it is labels of 1 to 63 letters, digits,
 * hyphens or underscores, of which the last cannot be read as a number. */
bool host_name_read(Bytes text, char out[HOST_NAME_SIZE]);
