/* Requests in flight, by the credential that let them in, so that its end is theirs too.
 *
 * A revocation commits and then cuts the holds that it finds. One that falls between a request's
 * check and its hold finds none, so revocations are counted: a request that sees the count change
 * checks again, once its hold is in place. Other nodes do the same when they hear of it. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "auth/auth.h"

typedef struct Hold {
    /* Called from another thread, under a lock, so it must not wait. */
    void (*cut)(void *context);
    void *context;
    uint64_t revocations; /* auth_revocations, from before the caller was checked */

    /* The rest is not for its owner. */
    bool is_taken;
    bool is_cut;
    pthread_t thread;
    Caller caller;
    LIST_ENTRY(Hold) link;
} Hold;

uint64_t auth_revocations(Auth *auth);
/* Until auth_release, it is cut when the caller's credential, user or organization ends, unless
 * this very thread ends them. A caller with only an org_id ends with that. If that has happened
 * already, it fails and nothing is held. */
bool auth_hold(Auth *auth, Hold *hold, const Caller *caller, Error **err);
/* Accepts one that is not held. */
void auth_release(Auth *auth, Hold *hold);
