/* A lease is an idle policy with a fixed end: the sandbox runs until then, however busy it is. Each
 * run starts a new one. Time that the host spends with the sandbox evicted counts as running. */
#pragma once

#include "sandbox/policy.h"
#include "sandbox/service.h"

/* The least that a run gets which no request has given a length. */
#define LEASE_AFTER_WAKE (5 * MINUTE)

json_t *lease_policy(Lease lease, bool wakes_on_access);
/* The sandbox's own. Without one it gives one that deletes only if the idle policy does. */
Lease lease_of(const SandboxRecord *record, bool *wakes_on_access);
bool lease_is_running(const SandboxRecord *record);

typedef enum {
    LEASE_EXACT,    /* a sandbox that has no lease gets one */
    LEASE_AT_LEAST, /* it stays without */
} LeaseChange;

/* Makes it end that long from now. One that does not run is ERR_CONFLICT. */
bool leases_set(Service *service, Id org_id, Id id, int64_t timeout, LeaseChange how, Error **err);
bool leases_set_retention(Service *service, Id org_id, Id id, int64_t retention, Error **err);
/* Ends a run that an eviction or a failure has cut short, as a pause would have. From then on only
 * its policy lets an access wake it. */
bool leases_give_up(Service *service, Id org_id, Id id, Error **err);

/* For this folder: */

struct Sandbox;

/* The same, with its lock. */
bool lease_give_up(struct Sandbox *sandbox, Error **err);
/* As policy_next. */
int64_t lease_next(const SandboxRecord *record, const Lease *lease, int64_t now, Action *action);
/* Starts or ends the lease in a draft whose state differs from the old one's. */
void lease_follow(const SandboxRecord *old, SandboxRecord *draft);
/* With the lock. A lease that runs gets its whole timeout from now, unless that cannot be recorded.
 */
void lease_start_over(struct Sandbox *sandbox);
