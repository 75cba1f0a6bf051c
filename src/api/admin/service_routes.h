/* The operator's routes that need the sandboxes' service. */
#pragma once

#include "api/api.h"
#include "cluster/cluster.h"

/* Also a tenant's own usage. */
void admin_add_quota_routes(Api *api, Service *service);
void admin_add_sandbox_routes(Api *api, Service *service);
/* `cluster` is NULL on a single host. */
void admin_add_node_routes(Api *api, Cluster *cluster);
