/* What each organization and user holds, may hold, and has held over time. Each thing that counts
 * has one charge, which is set and not added to, so every call is safe to repeat. The calls join
 * the caller's transaction. Times are wall-clock nanoseconds. */
#pragma once

#include "store/db.h"

typedef enum {
    RESOURCE_SANDBOXES,
    RESOURCE_VCPUS,
    RESOURCE_MEMORY_MIB,
    RESOURCE_STORED_BYTES,
    RESOURCE_COUNT,
} Resource;

/* As the API and the records spell them. */
extern const char *const resource_names[RESOURCE_COUNT];

typedef struct {
    int64_t of[RESOURCE_COUNT];
} Amounts;

enum { UNLIMITED = -1, USUAL_SHARE = 100, SHARE_MAX = 1000, REQUEST_RATE_MAX = 1000000 };

/* Each member may be UNLIMITED. */
typedef struct {
    Amounts most;
    int64_t requests_per_second;
    int64_t share;
} Quota;

typedef struct {
    Amounts used;
    int64_t sandboxes_created;
    double vcpu_seconds;
    double memory_mib_seconds;
} Usage;

/* Both accounts are charged. Either may have no id. */
typedef struct {
    Id org_id;
    Id user_id;
} Payer;

bool ledger_get_quota(Db *db, Id account, Quota *out, Error **err);
bool ledger_set_quota(Db *db, Id account, const Quota *quota, Error **err);
/* With null for UNLIMITED. */
json_t *quota_to_json(const Quota *quota);
Quota quota_from_json(const json_t *doc);
bool ledger_get_usage(Db *db, Id account, int64_t now, Usage *out, Error **err);

typedef enum {
    CHARGE_TRY,    /* only tells whether it would fit */
    CHARGE_WITHIN, /* all of it, or nothing */
    CHARGE_ANYWAY, /* for what exists already */
    CHARGE_UNDO,   /* the same, for a sandbox that never came to exist */
} ChargeMode;

/* What rises past a quota is ERR_QUOTA. What stays or falls is never refused. No `item` is a new
 * one, for CHARGE_TRY. */
bool ledger_charge(Db *db, Id item, Payer payer, Amounts amounts, ChargeMode mode, int64_t now,
                   Error **err);
/* Past `rate` a second, with bursts of one second, ERR_RATE_LIMITED. `noun` words that. */
bool ledger_admit_request(Db *db, Id account, const char *noun, int64_t rate, int64_t now,
                          Error **err);
