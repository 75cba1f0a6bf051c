/* The little of DNS that a guest's name server needs. No I/O. */
#pragma once

#include "base/buffer.h"
#include "gateway/address.h"

enum { DNS_QUERY_MAX = 1232, DNS_ANSWERS_MAX = 12, DNS_TYPE_A = 1 };

typedef enum {
    DNS_NO_ERROR = 0,
    DNS_FORMAT_ERROR = 1,
    DNS_SERVER_FAILURE = 2,
    DNS_NO_SUCH_NAME = 3,
    DNS_NOT_IMPLEMENTED = 4,
    DNS_REFUSED = 5,
} DnsCode;

/* Only `name` may leave the gateway. The rest could carry a guest's data. */
typedef struct {
    uint16_t id;
    uint16_t flags;
    DnsCode defect; /* the answer to give without looking any further, or DNS_NO_ERROR */
    Bytes question; /* borrowed, to be echoed */
    uint16_t type;
    char name[HOST_NAME_SIZE]; /* canonical, or "" where it is no host's name */
} DnsQuery;

/* So few that a reply always fits 512 bytes. */
typedef struct {
    Address addresses[DNS_ANSWERS_MAX];
    size_t count;
    uint32_t seconds;
} DnsAnswers;

/* False for what deserves no reply at all. */
bool dns_read_query(Bytes message, DnsQuery *out);
/* `answers` are IPv4, and may be NULL. */
void dns_add_reply(Buffer *out, const DnsQuery *query, DnsCode code, const DnsAnswers *answers);
