/* Egress, for src/sandbox/ alone. */
#pragma once

#include "sandbox/core.h"
#include "sandbox/egress/egress.h"

struct Egress {
    const EgressConfig *config;
    Gateway *gateway;
    Buffer trusted; /* PEM for guests: the gateway's authority, and the operator's */

    pthread_mutex_t change_lock; /* one change of the rules at a time; before all others */
    pthread_mutex_t lock;        /* guards the rest, and no other is taken under it */
    json_t *profiles;
    json_t *ceilings; /* by organization */
    json_t *fetched;  /* see values.c */
};

/* attachment.c */

/* Before recovery. */
bool egress_open(Service *service, const EgressConfig *config, Error **err);
void egress_close(Service *service);

/* On the worker, without the lock: fetches the secrets that the record's policy needs and, if
 * `machine` runs, has its guest trust the gateway. What fails is logged, and shows in the requests
 * that needed it. */
void egress_prepare(Sandbox *sandbox, Machine *machine);
/* The same way: runs the profiles' scripts in a guest that has just come from its template. */
bool egress_set_up(Sandbox *sandbox, Machine *machine, Error **err);
/* The same way: has the gateway serve the sandbox's machine, or nothing if it has none. */
void egress_attach(Sandbox *sandbox);

/* The variables that its commands get. */
json_t *egress_environment(const Service *service, const SandboxRecord *record);

/* For a short while the gateway serves a jail, which is no sandbox's yet, as if it had that record.
 * Later changes to the rules do not reach it. */
void egress_lend(Service *service, const SandboxRecord *record, Id jail, FdList *sockets);
bool egress_lend_to_machine(Service *service, const SandboxRecord *record, Machine *machine,
                            Error **err);
void egress_take_back(Service *service, const SandboxRecord *record, Machine *machine);

/* With the sandbox's lock. On return the gateway keeps to the policy as it now is. */
void egress_refresh(Sandbox *sandbox);

/* effective.c */

/* As gateway.h describes it. Without secrets, a header has its "credential_reference_id". */
json_t *egress_effective(Service *service, const SandboxRecord *record, bool with_secrets);
bool egress_policy_intercepts(const json_t *policy);
/* The credential references that a policy names, as the keys of an object. */
json_t *egress_policy_credentials(const json_t *policy);

/* rules.c */

bool egress_load_ceilings(Service *service, Error **err);
/* Gives a new record the default, and the profiles that are on by default or chosen. `choice` has
 * true or false for a name, and may be NULL. */
bool egress_furnish(Service *service, SandboxRecord *record, json_t *choice, Error **err);

/* events.c */

GatewayEventSink egress_store_events;

/* credentials.c */

/* That the organization has every credential that the policy names. */
bool credentials_check(Service *service, Id org_id, const json_t *policy, Error **err);

/* values.c */

bool values_start(Service *service, Error **err);
/* The secret, or JSON null if it cannot be had at once. */
json_t *values_get(Service *service, Id org_id, Id credential);
/* Waits for those of the policy's that have to be fetched. */
void values_fetch(Service *service, Id org_id, const json_t *policy);
/* Passes a changed one on to the sandboxes that use it. Gives whether any with a machine does. */
bool values_spread(Service *service, Id credential);

/* rules.c: egress_heed for {kind: what}, here and on every other node. Gives the sum, or -1. */
int64_t egress_tell_all(Service *service, const char *kind, const char *what, Error **err);
