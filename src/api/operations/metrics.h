#pragma once

#include "api/api.h"
#include "cluster/cluster.h"

/* GET /metrics. Unless it is public, it is for the managing organization. */
void metrics_add_route(Api *api, Service *service, bool is_public);

/* process_metrics.c: the figures that Prometheus's own clients give, under their names. */
void process_write_metrics(Buffer *out);
void cluster_write_metrics(Cluster *cluster, Service *service, Buffer *out);
