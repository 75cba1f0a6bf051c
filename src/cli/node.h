/* What makes `berth serve` a node of a cluster. Without --database none of it does anything. */
#pragma once

#include "cli/host.h"
#include "cluster/cluster.h"
#include "cluster/key.h"
#include "http/listener.h"

enum { NODE_FORMAT = 1 };

typedef struct {
    Secret key;
    Secret tls_key;
    BlobConfig objects;
    HttpListener listener; /* for other nodes */
    ClusterConfig config;
    Cluster *cluster; /* once it has joined */
} NodeSetup;

static inline bool settings_make_a_node(const Settings *settings)
{
    return settings->node.database != NULL;
}

/* As root. Refuses a node's state directory to a single host, and the other way round. */
bool node_open(NodeSetup *node, const Settings *settings, const State *state, Error **err);
/* Writes STATE_NODE. One that `is_moving` keeps any server from starting. */
bool node_mark(const State *state, Id id, bool is_moving, Error **err);
/* Waits for as long as the database cannot be reached, unless the server is stopping. */
Db *node_connect(const NodeSetup *node, const Settings *settings, const _Atomic bool *is_stopping,
                 Secret *seal_key, Error **err);
