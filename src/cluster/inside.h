/* What the files of this folder share. */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "cluster/cluster.h"
#include "cluster/nodes.h"

struct Cluster {
    ClusterConfig config;
    Membership membership;
    _Atomic(Service *) service; /* once it serves */
    atomic_bool is_leaving;
    atomic_bool is_draining; /* for its stop */
    atomic_bool is_stale;
    atomic_bool has_no_fence;
    atomic_bool must_thaw;
    atomic_bool is_thawing;        /* it has a lease again, but its sandboxes have yet to be told */
    _Atomic int64_t safe_until;    /* on the fence's clock */
    _Atomic int64_t healthy_since; /* the first of the renewals that have not failed since; or 0 */

    pthread_mutex_t renewal_lock; /* also guards the fence */
    _Atomic int64_t thaws;        /* 0 until the fence has been set */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool has_news;
    json_t *nodes;
    json_t *placed_mib; /* by node: what this one has sent there since that one's last renewal */
};

/* lease.c */
json_t *lease_describe(Cluster *cluster);
bool lease_renew(Cluster *cluster, Error **err);
bool lease_unfence(void *cluster, Error **err);
bool lease_keep(Cluster *cluster, Error **err);

/* placement.c */
/* Reads the nodes anew, and gives them too. */
json_t *placement_survey(Cluster *cluster, Error **err);
bool placement_choose(void *cluster, const Needs *needs, Id *node, Error **err);
/* Whether it could run that at all. */
bool placement_suits(const json_t *node, const Needs *needs);
/* With the lock. The highest gets the sandbox. */
double placement_score(const Cluster *cluster, const json_t *node, const Needs *needs);

/* notices.c */
void notices_listen(Cluster *cluster);
int64_t notices_tell(void *cluster, const json_t *change, Error **err);
