/* Joining, and the thread that acts on what the table of nodes says. */
#include <stdio.h>

#include "base/log.h"
#include "cluster/inside.h"
#include "sandbox/custody/custody.h"

#define DRAIN_TICK (100 * MILLISECOND)

static void note_stale(void *cluster)
{
    ((Cluster *)cluster)->is_stale = true;
}

static bool read_standing(void *context, Id id, Standing *out, Error **err)
{
    Cluster *cluster = context;
    AUTO_ERROR Error *failure = NULL;
    AUTO_JSON json_t *node = nodes_get(cluster->config.db, id, &failure);

    if (!node && failure->kind != ERR_NOT_FOUND)
        return error_move(err, &failure);
    *out = !node                                                      ? STANDING_LOST
           : cluster->is_draining && id_equal(id, cluster->config.id) ? STANDING_DRAINING
                                                                      : node_standing(node);
    return true;
}

static bool has_lease(void *context)
{
    const Cluster *cluster = context;
    return cluster_has_lease(cluster) && !cluster->is_thawing;
}

Cluster *cluster_join(const ClusterConfig *config, Error **err)
{
    /* One for the life of the process: its threads are never joined. */
    static Cluster cluster;

    cluster = (Cluster){
        .config = *config,
        .membership = { config->id, config->name, &cluster, placement_choose, read_standing,
                        has_lease, lease_unfence, notices_tell },
        .renewal_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .placed_mib = json_object(),
    };
    AUTO_JSON json_t *doc = lease_describe(&cluster);
    int64_t token =
        nodes_migrate(config->db, err)
            ? nodes_join(config->db, config->id, config->is_known, config->lease, doc, err)
            : -1;
    if (token < 0)
        return NULL;
    static char guard[160];
    snprintf(guard, sizeof guard,
             "SELECT 1 FROM nodes WHERE id = '%s' AND token = %lld FOR KEY SHARE", config->id.text,
             (long long)token);
    db_guard(config->db, guard, note_stale, &cluster);
    return lease_keep(&cluster, err) ? &cluster : NULL;
}

const Membership *cluster_membership(const Cluster *cluster)
{
    return &cluster->membership;
}

Db *cluster_db(const Cluster *cluster)
{
    return cluster->config.db;
}

bool cluster_has_lease(const Cluster *cluster)
{
    return fence_clock() < cluster->safe_until && !cluster->is_stale;
}

json_t *cluster_known_nodes(Cluster *cluster)
{
    LOCK_SCOPE(&cluster->lock);
    return json_incref(cluster->nodes);
}

void cluster_refresh(Cluster *cluster)
{
    LOCK_SCOPE(&cluster->lock);
    cluster->has_news = true;
    pthread_cond_signal(&cluster->changed);
}

static void hear_news(const char *payload, void *cluster)
{
    (void)payload;
    cluster_refresh(cluster);
}

static void take_over(Cluster *cluster, const json_t *node, Error **err)
{
    Db *db = cluster->config.db;
    Id id = json_get_id(node, "id");

    for (int64_t taken = 1; taken > 0 && !cluster->is_leaving;) {
        AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_DURABLE, err);
        taken = transaction && nodes_hold_lost(db, id, err)
                    ? custody_claim(cluster->service, id,
                                    json_get_text(json_object_get(node, "doc"), "name"), err)
                    : 0;
        if (taken >= 0 && transaction && !db_commit(&transaction, err))
            return;
    }
}

/* After an outage of the database every lease has run out, so all get a whole one's time. */
static bool may_judge(const Cluster *cluster, const json_t *node)
{
    int64_t lease = json_get_int(node, "expires_at") - json_get_int(node, "renewed_at");
    int64_t since = cluster->healthy_since;

    return since && cluster_has_lease(cluster) && fence_clock() - since > lease;
}

static void look_after(Cluster *cluster, const json_t *node)
{
    AUTO_ERROR Error *failure = NULL;
    Id id = json_get_id(node, "id");
    const char *name = json_get_text(json_object_get(node, "doc"), "name");
    bool is_lost = node_standing(node) == STANDING_LOST;

    if (!is_lost && json_get_int(node, "expires_at") < json_get_int(node, "now") &&
        may_judge(cluster, node) &&
        (is_lost = nodes_declare_lost(cluster->config.db, id, &failure)))
        log_warning("the node %s is lost: its lease has run out", name);
    if (is_lost)
        take_over(cluster, node, &failure);
    if (failure)
        log_warning("take over from the node %s: %s", name, failure->text);
}

/* Gives this node's own standing. */
static Standing look_at_nodes(Cluster *cluster)
{
    AUTO_JSON json_t *nodes = placement_survey(cluster, NULL);
    Standing own = STANDING_READY;

    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        if (id_equal(json_get_id(node, "id"), cluster->config.id))
            own = node_standing(node);
        else
            look_after(cluster, node);
    }
    custody_receive(cluster->service);
    return own;
}

static bool await_news(Cluster *cluster, int64_t deadline)
{
    LOCK_SCOPE(&cluster->lock);

    while (!cluster->has_news && cond_wait_until(&cluster->changed, &cluster->lock, deadline))
        continue;
    bool has_news = cluster->has_news;
    cluster->has_news = false;
    return has_news;
}

static void *watch(void *argument)
{
    Cluster *cluster = argument;
    bool drains = false;

    for (;;) {
        bool has_news = await_news(cluster, drains ? deadline_in(DRAIN_TICK) : NO_DEADLINE);
        if (atomic_exchange(&cluster->must_thaw, false)) {
            custody_thaw(cluster->service);
            cluster->is_thawing = false;
        }
        if (has_news)
            drains = look_at_nodes(cluster) == STANDING_DRAINING;
        drains &= !cluster->is_leaving;
        if (drains)
            custody_drain(cluster->service, false);
    }
    return NULL;
}

/* Other nodes hear of it now, and not at their next renewals. */
static bool announce(Cluster *cluster, Error **err)
{
    return lease_renew(cluster, err) &&
           db_notify(cluster->config.db, NODES_CHANNEL, cluster->config.id.text, err);
}

bool cluster_serve(Cluster *cluster, Service *service, Error **err)
{
    cluster->service = service;
    notices_listen(cluster);
    if (!announce(cluster, err))
        return false;
    json_decref(placement_survey(cluster, NULL));
    db_listen(cluster->config.db, NODES_CHANNEL, hear_news, cluster);
    return thread_start("cluster", watch, cluster, NULL, err);
}

void cluster_leave(Cluster *cluster, int64_t drain_deadline)
{
    size_t left = 0;

    cluster->is_leaving = true;
    if (!cluster->service || !cluster_has_lease(cluster) || !cluster->healthy_since ||
        !announce(cluster, NULL))
        return;
    cluster->is_draining = clock_monotonic() < drain_deadline;
    while (clock_monotonic() < drain_deadline && (left = custody_drain(cluster->service, true)))
        clock_sleep(DRAIN_TICK);
    if (left)
        log_warning("%zu sandboxes and snapshots were not yet safe off this node when "
                    "--drain-on-stop ran out",
                    left);
}
