/* What the plumbing's own files share. */
#pragma once

#include <stdatomic.h>

#include "api/gate.h"
#include "api/router.h"
#include "cluster/cluster.h"
#include "gateway/address.h"
#include "store/secret.h"

struct Api {
    Auth *auth;
    Secret cursor_key;
    Secret cookie_key;
    Secret sandbox_key;
    Router router;
    size_t gate_count;
    struct {
        const ApiGate *gate;
        void *context;
    } gates[API_GATES_MAX];
    Range *proxies; /* those that are trusted to name the client */
    size_t proxy_count;
    ApiCheck *check;
    void *check_context;
    Cluster *cluster; /* these two are NULL on a single host */
    Service *service;
    atomic_bool draining;
};

/* Just before a whole reply, or after any other. Only the first call counts. */
void call_conclude(ApiCall *call, int status, const json_t *body);
/* Checks the route's access level, and fills in the caller. */
bool access_check(ApiCall *call, Error **err);
/* Checks the caller's role again, after a wait whose length the client chose. */
bool access_confirm(ApiCall *call, Error **err);
