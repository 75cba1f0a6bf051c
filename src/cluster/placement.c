/* Which node gets a sandbox: of those that can run it, the one with the least of its memory
 * promised. It is chosen from what the nodes said at their last renewals. */
#include "cluster/inside.h"

/* As parts of a node's memory. */
#define WORTH_OF_TEMPLATE 0.1
#define WORTH_OF_STAYING 0.01
#define WORTH_OF_SNAPSHOT 0.5
#define WORTH_OF_ROOM 1e6
#define WORTH_OF_SUITING 1e9

enum { TSC_TOLERANCE_DIVISOR = 500 };

static bool lists(const json_t *doc, const char *key, const char *item)
{
    const json_t *list = json_object_get(doc, key);

    for (size_t i = 0; item && i < json_array_size(list); i++) {
        if (text_equal(json_string_value(json_array_get(list, i)), item))
            return true;
    }
    return false;
}

/* What snapshot_check_host will say there. */
bool placement_suits(const json_t *node, const Needs *needs)
{
    const json_t *doc = json_object_get(node, "doc");
    const Hardware *saved = needs->saved;
    int64_t tsc_khz = json_get_int(doc, "tsc_khz");

    if (needs->memory_mib > json_get_int(doc, "memory_total_mib"))
        return false;
    if (!saved)
        return !needs->runtime || lists(doc, "runtimes", needs->runtime);
    return lists(doc, "vmms", saved->vmm_digest) &&
           llabs(saved->tsc_khz - tsc_khz) <= tsc_khz / TSC_TOLERANCE_DIVISOR &&
           (saved->accelerator == ACCELERATOR_KVM
                ? json_get_bool(doc, "has_kvm") && text_equal(saved->cpu, json_get_text(doc, "cpu"))
                : !json_get_bool(doc, "requires_kvm"));
}

static bool is_open(const json_t *node)
{
    return node_standing(node) == STANDING_READY && node_is_up(node);
}

json_t *placement_survey(Cluster *cluster, Error **err)
{
    json_t *nodes = nodes_list(cluster->config.db, err);
    json_t *still_unseen = json_object();

    LOCK_SCOPE(&cluster->lock);
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        const char *id = json_get_text(node, "id");
        json_t *sent = json_object_get(cluster->placed_mib, id);
        if (sent && json_get_int(sent, "after") == json_get_int(node, "renewed_at"))
            json_object_set(still_unseen, id, sent);
    }
    json_decref(cluster->placed_mib);
    cluster->placed_mib = still_unseen;
    if (nodes) {
        json_decref(cluster->nodes);
        cluster->nodes = json_incref(nodes);
    }
    return nodes;
}

static int64_t placed_on(const Cluster *cluster, const json_t *node)
{
    return json_get_int(json_object_get(cluster->placed_mib, json_get_text(node, "id")), "mib");
}

double placement_score(const Cluster *cluster, const json_t *node, const Needs *needs)
{
    const json_t *doc = json_object_get(node, "doc");
    Id id = json_get_id(node, "id");
    double promised = (double)(json_get_int(doc, "promised_mib") + placed_on(cluster, node));

    return WORTH_OF_SUITING * placement_suits(node, needs) +
           WORTH_OF_ROOM * json_get_bool(doc, "has_room") +
           WORTH_OF_SNAPSHOT * id_equal(id, needs->near) +
           WORTH_OF_TEMPLATE * lists(doc, "templates", needs->template_digest) +
           WORTH_OF_STAYING * id_equal(id, cluster->config.id) -
           promised / (double)MAX_OF(json_get_int(doc, "memory_total_mib"), 1);
}

/* A new sandbox that suits no node still goes to one, whose refusal then names the cause. */
static bool may_take(const Cluster *cluster, const json_t *node, const Needs *needs)
{
    return is_open(node) &&
           (!needs->leaves_here || (!id_equal(json_get_id(node, "id"), cluster->config.id) &&
                                    placement_suits(node, needs) &&
                                    json_get_bool(json_object_get(node, "doc"), "has_room")));
}

static Id choose(Cluster *cluster, const Needs *needs)
{
    LOCK_SCOPE(&cluster->lock);
    const json_t *best = NULL;
    double best_score = 0;

    for (size_t i = 0; i < json_array_size(cluster->nodes); i++) {
        const json_t *node = json_array_get(cluster->nodes, i);
        if (!may_take(cluster, node, needs))
            continue;
        double its_score = placement_score(cluster, node, needs);
        if (!best || its_score > best_score) {
            best = node;
            best_score = its_score;
        }
    }
    if (best && !needs->is_enquiry)
        json_object_set_new(cluster->placed_mib, json_get_text(best, "id"),
                            json_pack("{sI sO}", "mib",
                                      (json_int_t)placed_on(cluster, best) + needs->memory_mib,
                                      "after", json_object_get(best, "renewed_at")));
    return json_get_id(best, "id");
}

bool placement_choose(void *context, const Needs *needs, Id *node, Error **err)
{
    Cluster *cluster = context;

    /* The choice is checked against the database, so that a cordon holds at once. */
    *node = choose(cluster, needs);
    AUTO_JSON json_t *chosen = id_is_set(*node) ? nodes_get(cluster->config.db, *node, NULL) : NULL;
    if (chosen && is_open(chosen))
        return true;
    AUTO_JSON json_t *nodes = placement_survey(cluster, err);
    if (!nodes)
        return false;
    *node = choose(cluster, needs);
    if (id_is_set(*node))
        return true;
    error_fill(err, ERR_CAPACITY,
               "no node takes sandboxes now: each is cordoned, draining or down");
    return error_detail(err, "reason", "no_ready_node");
}
