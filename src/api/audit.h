/* Which calls reach the audit log. It is written just before the reply, with no code in a handler.
 *
 * Every route that needs a login and is no GET is logged, under a name made from its pattern:
 * `PUT /orgs/{org_id}/quota` is "quota.set", and `POST /sandboxes/{id}:force-stop` is
 * "sandbox.force_stop". The table in audit_rules.c adds other routes and other names.
 *
 * The target is the `id` in a 201's body, or else the path's parameters. An operator's event goes
 * to the organization of the path's {org_id} or {user_id}, and any other to the caller's. */
#pragma once

#include "api/api.h"

/* Before the reply, for a handler that knows better. The text is copied. */
void api_audit_target(ApiCall *call, const char *target);
void api_audit_org(ApiCall *call, Id org_id);
/* One more event, if the call succeeds, for what the route's own name hides. A literal. */
void api_audit_also(ApiCall *call, const char *action);

/* The rest is the plumbing's. */

typedef struct AuditRule {
    char action[64];     /* "" for a route that is not logged */
    const char *created; /* the member of a good reply that names the target, or NULL */
} AuditRule;

AuditRule audit_rule_of(const ApiRoute *route);
/* Once an operator has been let in. */
void api_audit_begin(ApiCall *call);
/* Only the first call counts. `body` may be NULL. */
void api_audit_end(ApiCall *call, int status, const json_t *body);
