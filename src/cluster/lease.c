/* Renewing the lease, and moving the fence along behind it. */
#include "base/log.h"
#include "cluster/inside.h"
#include "sandbox/custody/custody.h"

enum { RENEWALS_PER_LEASE = 6, RETRIES_PER_LEASE = 30 };

static json_t *describe_host(Runtime *runtime)
{
    json_t *runtimes = json_array();
    json_t *vmms = json_array();

    for (size_t kind = 0; runtime_names[kind]; kind++) {
        if (engine_choose(runtime, kind, NULL))
            json_array_append_new(runtimes, json_string(runtime_names[kind]));
    }
    for (size_t i = 0; i < runtime->engine_count; i++) {
        if (runtime->engines[i].vmm)
            json_array_append_new(vmms, json_string(runtime->engines[i].vmm->digest));
    }
    return json_pack("{so so so sb sb sI}", "runtimes", runtimes, "vmms", vmms, "cpu",
                     json_text(runtime->cpu), "has_kvm", runtime->has_kvm, "requires_kvm",
                     runtime->config.requires_kvm, "tsc_khz", (json_int_t)runtime->tsc_khz);
}

json_t *lease_describe(Cluster *cluster)
{
    const ClusterConfig *config = &cluster->config;
    json_t *doc = json_pack("{so so ss}", "name", json_text(config->name), "address",
                            json_text(config->address), "version", BERTH_VERSION);

    json_object_update_new(doc, describe_host(config->runtime));
    if (cluster->service)
        json_object_update_new(doc, custody_load(cluster->service));
    return doc;
}

/* With the renewal lock. */
static bool move_fence(Cluster *cluster, Error **err)
{
    Fence *fence = cluster->config.fence;
    int64_t thaws = fence_set(fence, cluster->safe_until, err) ? fence_await_thaws(fence) : -1;

    cluster->has_no_fence = thaws < 0;
    if (cluster->has_no_fence)
        return error_set(err, ERR_INTERNAL, "the fence has gone, so the server stops");
    if (cluster->is_thawing)
        cluster->must_thaw = true;
    if (cluster->thaws && thaws != cluster->thaws) {
        log_warning("the lease has been renewed, and the sandboxes that were frozen go on");
        cluster->must_thaw = true;
    }
    cluster->thaws = thaws;
    return true;
}

bool lease_renew(Cluster *cluster, Error **err)
{
    const ClusterConfig *config = &cluster->config;
    AUTO_JSON json_t *doc = lease_describe(cluster);

    LOCK_SCOPE(&cluster->renewal_lock);
    int64_t began = fence_clock();
    if (!nodes_renew(config->db, config->id, config->lease,
                     cluster->service && !cluster->is_leaving, doc, err)) {
        cluster->healthy_since = 0;
        return false;
    }
    /* A renewal that took long is as good as a failed one. */
    if (!cluster->healthy_since || !cluster_has_lease(cluster))
        cluster->healthy_since = fence_clock();
    if (cluster->service && !cluster_has_lease(cluster))
        cluster->is_thawing = true;
    /* The last third is for the freeze itself, and for clocks that run at different rates. */
    cluster->safe_until = began + config->lease / 3 * 2;
    return !cluster->thaws || move_fence(cluster, err);
}

bool lease_unfence(void *context, Error **err)
{
    Cluster *cluster = context;

    while (!cluster->thaws) {
        if (!lease_renew(cluster, err))
            return false;
        LOCK_SCOPE(&cluster->renewal_lock);
        if (!move_fence(cluster, err))
            return false;
    }
    return true;
}

static void *keep_renewing(void *argument)
{
    Cluster *cluster = argument;
    const ClusterConfig *config = &cluster->config;
    bool has_warned = false;

    for (;;) {
        AUTO_ERROR Error *failure = NULL;
        if (!lease_renew(cluster, &failure) && cluster->is_stale)
            error_fill(&failure, ERR_INTERNAL,
                       "this node's lease ran out, and other nodes have taken its sandboxes; it "
                       "rejoins at its next start");
        if (cluster->has_no_fence && cluster->service)
            custody_freeze(cluster->service);
        if (failure && (cluster->is_stale || cluster->has_no_fence))
            config->fail(config->context, failure);
        if (failure && !has_warned)
            log_warning("renew the lease: %s; without it, the sandboxes are frozen in %lld s",
                        failure->text, MAX_OF(cluster->safe_until - fence_clock(), 0) / SECOND);
        has_warned = failure != NULL;
        cluster_refresh(cluster);
        clock_sleep(config->lease / (failure ? RETRIES_PER_LEASE : RENEWALS_PER_LEASE));
    }
    return NULL;
}

bool lease_keep(Cluster *cluster, Error **err)
{
    return thread_start("lease", keep_renewing, cluster, NULL, err);
}
