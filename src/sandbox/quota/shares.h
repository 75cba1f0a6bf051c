/* Dividing a busy host: among organizations by their shares, within one among its users by theirs,
 * and equally among a user's busy sandboxes. Starting more sandboxes thus gains nobody anything. */
#pragma once

#include "sandbox/quota/ledger.h"

typedef struct {
    Payer payer;
    int64_t org_share;
    int64_t user_share;
    bool is_busy;

    /* The results. One that is idle gets what it would have if it joined in. */
    int64_t weight; /* an organization's busy ones add up to its share */
    double part;    /* of the host; all busy ones add up to 1. 0 while no two users compete */
} Claim;

void shares_divide(Claim *claims, size_t count);
