/* This server as one node among many. Any thread may call. */
#pragma once

#include "http/tls.h"
#include "launcher/fence.h"
#include "sandbox/service.h"

typedef struct Cluster Cluster;

/* All borrowed, for as long as the process lives. */
typedef struct {
    Id id;
    bool is_known; /* its state directory has disks, which the database must know of */
    const char *name;
    const char *address; /* HOST:PORT, for other nodes */
    int64_t lease;
    Db *db;
    Fence *fence;
    Tls *tls; /* from tls_new_shared */
    Runtime *runtime;
    /* Ends the process, when the node can no longer be trusted to stand still. */
    void (*fail)(void *context, const Error *cause);
    void *context;
} ClusterConfig;

/* Takes a lease and keeps it. From now on a write with a stale token is refused. */
Cluster *cluster_join(const ClusterConfig *config, Error **err);
const Membership *cluster_membership(const Cluster *cluster);
Db *cluster_db(const Cluster *cluster);
/* Once it serves: it gets sandboxes, takes those of lost nodes, and drains when it is told to. */
bool cluster_serve(Cluster *cluster, Service *service, Error **err);
bool cluster_has_lease(const Cluster *cluster);
/* For a stop: it gets no more sandboxes, and until the deadline gives its own away. */
void cluster_leave(Cluster *cluster, int64_t drain_deadline);

/* As nodes_list gave them within the last renewal. */
json_t *cluster_known_nodes(Cluster *cluster);
/* Has it look at the nodes again now. */
void cluster_refresh(Cluster *cluster);
