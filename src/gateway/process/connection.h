/* One connection of a guest, with its own thread. It is judged again whenever it shows more of
 * itself, and whenever its sandbox's policy changes. */
#pragma once

#include "gateway/process/leg.h"
#include "gateway/process/tenant.h"

struct Connection {
    Tenant *tenant;
    Leg guest;
    Leg upstream;
    Buffer input;         /* from the guest, and not yet dealt with */
    size_t forwarded;     /* of `input`, while its protocol was not yet known */
    EgressPolicy *policy; /* at the last judgement */
    Ruling ruling;
    bool is_logged; /* the last ruling is */
    bool is_roomy;  /* its sockets' buffers may grow */

    /* These change only under the tenant's lock, as does the upstream's descriptor. */
    Target target;
    char name[HOST_NAME_SIZE];
    Protocol protocol;
    bool is_unwatched; /* it may name hosts that the gateway does not see */
    bool is_admitted;
    bool is_cut;
    Connection *next;
    Connection **previous;
};

/* Takes the guest's socket. The connection must not move until it is closed. */
void connection_begin(Connection *connection, Tenant *tenant, int fd);
/* With resets, if either leg is broken. */
void connection_end(Connection *connection);

/* Whether the policy allows it as that protocol and, unless `name` is "", to that name. */
bool connection_judge(Connection *connection, Protocol protocol, const char *name);
/* Whether its address is allowed for anything, so that its bytes need not be followed. From then on
 * it counts as unwatched, until it is judged again. */
bool connection_is_free(Connection *connection);
/* Puts the last ruling into the event log, once. `credential_rule` may be NULL. */
void connection_log(Connection *connection, const char *credential_rule);
/* Logs it, and tells the guest in the words of its protocol. NULL is the last ruling's denial. */
void connection_refuse(Connection *connection, const Trouble *trouble);

/* Opens the upstream, unless it is open. After a failure the guest has been told. */
bool connection_dial(Connection *connection);
/* Counts what was forwarded, and keeps the sandbox to its pace. */
void connection_count(Connection *connection, size_t len);

/* Takes the reference, and resets the connections that the policy forbids. NULL forbids all. */
void connections_obey(Tenant *tenant, EgressPolicy *policy);
