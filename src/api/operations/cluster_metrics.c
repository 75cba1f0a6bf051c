#include "api/operations/metrics.h"
#include "base/metrics.h"
#include "cluster/nodes.h"
#include "sandbox/vault/vault.h"

void cluster_write_metrics(Cluster *cluster, Service *service, Buffer *out)
{
    static const char *const states[] = { "ready", "cordoned", "draining", "down", "lost" };
    AUTO_JSON json_t *nodes = cluster_known_nodes(cluster);

    metric_write_gauge(out, "berth_node_has_lease", "0 while this node's sandboxes are frozen.",
                       cluster_has_lease(cluster));
    metric_write_head(out, "berth_nodes", "gauge",
                      "The cluster's nodes, as this one last saw them.");
    for (size_t state = 0; state < COUNT_OF(states); state++) {
        int count = 0;
        for (size_t i = 0; i < json_array_size(nodes); i++)
            count += text_equal(node_state(json_array_get(nodes, i)), states[state]);
        metric_write_sample(out, "berth_nodes", LABEL_VALUES("state"), LABEL_VALUES(states[state]),
                            count);
    }
    vault_write_metrics(service, out);
}
