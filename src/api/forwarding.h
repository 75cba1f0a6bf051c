/* Sending a request to the node that has what it is about. That node checks the caller. */
#pragma once

#include "api/api.h"
#include "cluster/cluster.h"

/* Before serving. Without it every request is served here. */
void api_join_cluster(Api *api, Cluster *cluster, Service *service);

/* These are true if the request is to be served here. Otherwise it has failed, or `is_forwarded` is
 * set. The first comes before the caller is checked, and the second after. */
bool forwarding_by_name(ApiCall *call, Error **err);
bool forwarding_by_caller(ApiCall *call, Error **err);
/* Where the second will send it, if anywhere. A call gets the same answer each time. */
Id forwarding_builder(ApiCall *call);

/* For gates: as custody_locate_session, from an id such as "port_UUID". */
bool forwarding_locate_session(Service *service, const char *name, Id *node, Error **err);
