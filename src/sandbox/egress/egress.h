/* What may leave a sandbox, as the APIs see and change it. */
#pragma once

#include "sandbox/records.h"
#include "sandbox/service.h"

enum { NETWORK_EVENTS_MAX = 1000 };

/* effective.c */

/* The record's own policy or else the default, in SPACE's shape, with all that bears on it under
 * "effective". It names secrets, and holds none. */
json_t *egress_describe(Service *service, const SandboxRecord *record);

/* rules.c. On return, each change holds for every sandbox. */

/* An organization's; none is ERR_NOT_FOUND. */
json_t *egress_ceiling_get(Service *service, Id org_id, Error **err);
/* NULL removes it. */
bool egress_ceiling_set(Service *service, Id org_id, json_t *rules, Error **err);
/* As new sandboxes get them. */
json_t *egress_profiles(Service *service);
/* Reads the profiles again, and gives that one to the sandboxes that have an earlier form of it, or
 * takes it from them if it is gone. Gives their number, or -1. */
int64_t egress_profile_apply(Service *service, const char *name, Error **err);

/* events.c */

/* Before a deletion is on record: from then on any node answers, and none asks this one's gateway.
 */
void egress_hand_in_events(Service *service);
/* Rows of {"position", "doc"} after that position, the oldest first, up to this moment. */
json_t *egress_events(Service *service, Id sandbox_id, int64_t after, size_t limit, Error **err);

/* attachment.c */

GatewayStats egress_stats(Service *service, Id sandbox_id);

/* Brings this node's sandboxes up to date with a changed "ceiling", "credential" or "profile"; with
 * NULL, with every ceiling and credential. Gives how many got another profile, or -1. */
int64_t egress_heed(Service *service, const json_t *change, Error **err);
