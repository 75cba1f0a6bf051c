/* Connections to other nodes, over TLS under the cluster's key. Any thread may call. */
#pragma once

#include "cluster/cluster.h"
#include "http/request.h"

/* Passes the request on to that node. With ERR_UNAVAILABLE and the detail reason=node_unreachable,
 * nothing of the request has been read yet. */
bool peers_forward(Cluster *cluster, Id node, HttpRequest *request, int64_t stall, Error **err);
/* The one node that takes an organization's uploads and builds, so that they meet, and find their
 * cache. No id if that is this one. */
Id peers_builder_for(Cluster *cluster, Id org_id);
