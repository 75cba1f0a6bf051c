/* Who did what, kept for a set time. Events that are not "ok" cost their actor nothing, so only so
 * many are kept of each user, and of all who are unknown; "audit.skip" marks where some are not. */
#pragma once

#include "auth/auth.h"

#define AUDIT_RETENTION_DEFAULT (90 * DAY)

enum { AUDIT_TARGET_MAX = 256, AUDIT_FAILURES_BURST = 200 };

typedef enum { AUDIT_OK, AUDIT_DENIED, AUDIT_FAILED } AuditOutcome;

/* Each id may be none, and `target` NULL. */
typedef struct {
    Id org_id; /* whose log shows it */
    Id actor_id;
    Id key_id;
    const char *action;
    const char *target;
    AuditOutcome outcome;
    const char *address;
    const char *request_id;
} AuditEvent;

/* What is unset matches everything. */
typedef struct {
    Id org_id;
    Id before;
    const char *action;
    size_t limit;
} AuditFilter;

/* Before serving. */
void audit_set_retention(Auth *auth, int64_t retention);

/* A target or request id that holds a key or a token is left out. */
bool audit_record(Auth *auth, const AuditEvent *event, DbDurability durability, Error **err);
/* Newest first, as the API shows them. */
json_t *audit_list(Auth *auth, const AuditFilter *filter, Error **err);
