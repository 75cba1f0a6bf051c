/* A decision about a connection, by what it has shown of itself, and in words. No I/O. */
#pragma once

#include "gateway/grants.h"
#include "gateway/policy.h"

typedef enum {
    PROTOCOL_TCP, /* none of the others, or not known yet */
    PROTOCOL_TLS,
    PROTOCOL_HTTP,
    PROTOCOL_HTTPS, /* intercepted */
    PROTOCOL_DNS,
} Protocol;

extern const char *const protocol_names[];

/* It borrows from the policy. */
typedef struct {
    Decision decision;
    Protocol protocol;
    char name[HOST_NAME_SIZE]; /* the one that it was judged by, or "" */
    bool has_address;
    Address address;
    uint16_t port; /* 0 for a query */
} Ruling;

/* A target without a name goes by those that the guest was given its address for. Such a name
 * allows neither TLS nor HTTP, nor anything on their usual ports: those have to say it themselves.
 */
Ruling ruling_for(const EgressPolicy *policy, const Permits *permits, const Grants *grants,
                  const Target *target, Protocol protocol, int64_t now);
bool port_is_for_web(uint16_t port);

/* Such as "allow example.com:443". The caller frees. */
char *ruling_rule(const Ruling *ruling);
/* One word for a denial, or NULL. */
const char *ruling_reason(const Ruling *ruling);
/* For a denial, what would lift it; or NULL. The caller frees. */
char *ruling_hint(const Ruling *ruling);
