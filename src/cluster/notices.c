/* Telling every node of a change that each must act on, and hearing that it has. */
#include "base/log.h"
#include "cluster/inside.h"
#include "sandbox/egress/egress.h"

#define NOTICES_CHANNEL "notices"
#define ANSWER_TIME (20 * SECOND)

static struct {
    pthread_mutex_t lock;
    pthread_cond_t answered;
    json_t *answers; /* by notice, then by node */
} awaited = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL };

typedef struct {
    Cluster *cluster;
    json_t *notice; /* NULL where any may have been missed */
} Errand;

static char *answer_channel(Id node)
{
    return xasprintf("answers_%s", id_bare(node).text);
}

static void *run_errand(void *argument)
{
    AUTO_FREE Errand *errand = argument;
    AUTO_JSON json_t *notice = errand->notice;
    const ClusterConfig *config = &errand->cluster->config;
    AUTO_ERROR Error *failure = NULL;
    int64_t count = egress_heed(errand->cluster->service, notice, &failure);

    if (failure)
        log_warning("follow a change made on another node: %s", failure->text);
    if (!notice)
        return NULL;
    AUTO_FREE char *channel = answer_channel(json_get_id(notice, "from"));
    AUTO_JSON json_t *answer =
        json_pack("{so so sI}", "id", json_id("", json_get_id(notice, "id")), "from",
                  json_id("", config->id), "count", (json_int_t)count);
    AUTO_FREE char *text = json_compact(answer);
    db_notify(config->db, channel, text, NULL);
    return NULL;
}

/* It may take a while, and the store's thread has revocations to bring too. */
static void hear_notice(const char *payload, void *cluster)
{
    Errand *errand = xcalloc(1, sizeof *errand);

    *errand = (Errand){ cluster, payload ? json_loads(payload, 0, NULL) : NULL };
    if (!thread_start("notice", run_errand, errand, NULL, NULL))
        run_errand(errand);
}

static void hear_answer(const char *payload, void *cluster)
{
    AUTO_JSON json_t *answer = payload ? json_loads(payload, 0, NULL) : NULL;

    (void)cluster;
    LOCK_SCOPE(&awaited.lock);
    json_object_set(json_object_get(awaited.answers, json_get_id(answer, "id").text),
                    json_get_id(answer, "from").text, json_object_get(answer, "count"));
    pthread_cond_broadcast(&awaited.answered);
}

void notices_listen(Cluster *cluster)
{
    AUTO_FREE char *channel = answer_channel(cluster->config.id);

    awaited.answers = json_object();
    db_listen(cluster->config.db, NOTICES_CHANNEL, hear_notice, cluster);
    db_listen(cluster->config.db, channel, hear_answer, cluster);
}

/* One that is down reads everything anew when it comes up. With the lock. */
static int64_t await_answers(const Cluster *cluster, const json_t *nodes, const json_t *answers,
                             Error **err)
{
    int64_t deadline = deadline_in(ANSWER_TIME);
    int64_t total = 0;

    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        Id id = json_get_id(node, "id");
        if (id_equal(id, cluster->config.id) || !node_is_up(node))
            continue;
        while (!json_object_get(answers, id.text) &&
               cond_wait_until(&awaited.answered, &awaited.lock, deadline))
            continue;
        if (!json_object_get(answers, id.text) || json_get_int(answers, id.text) < 0) {
            error_fill(
                err, ERR_UNAVAILABLE,
                "the change is on record, but the node %s has not confirmed it; send it again",
                json_get_text(json_object_get(node, "doc"), "name"));
            return -1;
        }
        total += json_get_int(answers, id.text);
    }
    return total;
}

int64_t notices_tell(void *context, const json_t *change, Error **err)
{
    Cluster *cluster = context;
    Id id = id_new();
    AUTO_JSON json_t *notice = json_deep_copy(change);
    AUTO_JSON json_t *answers = json_object();
    AUTO_JSON json_t *nodes = nodes_list(cluster->config.db, err);

    json_object_update_new(notice, json_pack("{so so}", "id", json_id("", id), "from",
                                             json_id("", cluster->config.id)));
    AUTO_FREE char *text = json_compact(notice);
    pthread_mutex_lock(&awaited.lock);
    json_object_set(awaited.answers, id.text, answers);
    pthread_mutex_unlock(&awaited.lock);
    bool is_sent = nodes && db_notify(cluster->config.db, NOTICES_CHANNEL, text, err);

    LOCK_SCOPE(&awaited.lock);
    int64_t total = is_sent ? await_answers(cluster, nodes, answers, err) : -1;
    json_object_del(awaited.answers, id.text);
    return total;
}
