/* An effective policy, as gateway.h describes it, and the decisions that follow from it. No I/O. */
#pragma once

#include "gateway/destination.h"

typedef struct EgressPolicy EgressPolicy;

/* Where a connection leads. */
typedef struct {
    Address address;
    uint16_t port;
    const char *name; /* canonical; NULL if the guest gave none */
    bool name_agrees; /* the gateway itself found the address under that name */
    bool is_host;     /* the address is one of the host's own */
    bool is_server;   /* and the port is one of the server's, which no permit opens */
} Target;

typedef enum {
    GROUND_RULE,
    GROUND_DEFAULT,
    GROUND_BLOCKED,  /* built in: a reserved range, or the host */
    GROUND_MISMATCH, /* the name is allowed, but the address is not that name's */
    GROUND_UNNAMED,  /* a name of the address is allowed, but the connection does not say it */
} Ground;

#define BLOCK_OF_SERVER "server"

/* It borrows from the policy. */
typedef struct {
    bool is_allowed;
    Ground ground;
    const Destination *rule;
    const char *source; /* of the rule or the layer; for a block, the kind of address */
    bool is_ceiling;
} Decision;

typedef struct {
    Range *ranges;
    size_t count;
} Permits;

/* Immutable, with one reference. */
EgressPolicy *egress_policy_new(json_t *effective, Error **err);
EgressPolicy *egress_policy_hold(EgressPolicy *policy);
void egress_policy_drop(EgressPolicy **policy);
#define AUTO_EGRESS_POLICY __attribute__((cleanup(egress_policy_drop)))

/* The built-in block comes first. Then, in each layer: a denied address or name, an allowed
 * address, an allowed name that agrees, the default. */
Decision egress_decide(const EgressPolicy *policy, const Permits *permits, const Target *target);
/* Whether the name may be looked up: no layer denies it on every port, and each allows it on some
 * port, by name or because it allows every address. */
Decision egress_decide_name(const EgressPolicy *policy, const char *name);
/* Whether any name could be denied at an address that is allowed, or TLS be intercepted. */
bool egress_needs_names(const EgressPolicy *policy);
bool egress_intercepts(const EgressPolicy *policy, const Target *target);
/* The policy's "credential_rules", or NULL. */
const json_t *egress_credential_rules(const EgressPolicy *policy);
