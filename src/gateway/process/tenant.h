/* One sandbox in the gateway: its policy, its sockets and what it is allowed to use. */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "gateway/dns.h"
#include "gateway/process/event_log.h"

/* Queries that one sandbox may have waiting for an answer. */
enum { QUERIES_MAX = 128 };

typedef enum { TASK_CONNECTION, TASK_QUERY, TASK_KIND_COUNT } TaskKind;

typedef struct Connection Connection;

typedef struct {
    const Site *site;
    Id id;
    FdList sockets;
    atomic_int references;
    _Atomic int64_t bytes_forwarded;
    _Atomic int64_t total_connections;
    _Atomic int64_t denied_connections;
    atomic_bool is_flooding; /* its last datagram met a limit */

    pthread_mutex_t lock; /* guards the rest */
    EgressPolicy *policy;
    bool has_left;
    Grants grants;
    Connection *connections;
    int roomy_connections;
    int64_t tasks[TASK_KIND_COUNT];
    /* Until when what it has used so far would last at the allowed pace. */
    int64_t requests_paid_until;
    int64_t bytes_paid_until;
} Tenant;

/* Takes the sockets and the reference to the policy. */
Tenant *tenant_new(const Site *site, Id id, FdList *sockets, EgressPolicy *policy);
Tenant *tenant_hold(Tenant *tenant);
void tenant_drop(Tenant **tenant);
#define AUTO_TENANT __attribute__((cleanup(tenant_drop)))

/* NULL if a task may begin, which tenant_end_task must then end. Otherwise the limit that it met.
 */
const Trouble *tenant_begin_task(Tenant *tenant, TaskKind kind);
void tenant_end_task(Tenant *tenant, TaskKind kind);
/* Counts a query that needs no task. */
const Trouble *tenant_count_request(Tenant *tenant);
/* Counts them, and gives the deadline before which no more may pass; 0 for none. */
int64_t tenant_count_bytes(Tenant *tenant, size_t len);

/* Whether the name may be looked up. A denial goes into the event log. */
bool tenant_may_ask(Tenant *tenant, const char *name);
/* Looks it up if it may be, and grants the addresses that are not blocked. It all goes into the
 * event log. */
DnsCode tenant_look_up(Tenant *tenant, const char *name, DnsAnswers *out);
