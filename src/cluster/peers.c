#include "cluster/peers.h"

#include <string.h>

#include "base/file.h"
#include "cluster/inside.h"
#include "http/dial.h"
#include "http/forward.h"
#include "store/digest.h"

#define DIAL_TIME (3 * SECOND)
#define IDLE_TIME MINUTE

enum { IDLE_MAX = 128 };

typedef struct {
    Id node;
    Socket socket;
    int64_t idle_since;
} Line;

/* The newest last. */
static struct {
    pthread_mutex_t lock;
    Line lines[IDLE_MAX];
    size_t count;
} idle = { .lock = PTHREAD_MUTEX_INITIALIZER };

static Line take_at(size_t index)
{
    Line line = idle.lines[index];

    memmove(idle.lines + index, idle.lines + index + 1, (--idle.count - index) * sizeof line);
    return line;
}

static bool take_idle(Id node, Line *out)
{
    LOCK_SCOPE(&idle.lock);

    for (size_t i = idle.count; i-- > 0;) {
        bool is_old = clock_monotonic() - idle.lines[i].idle_since > IDLE_TIME;
        if (!is_old && !id_equal(idle.lines[i].node, node))
            continue;
        *out = take_at(i);
        if (!is_old && !fd_wait(out->socket.fd, POLLIN, 0))
            return true;
        socket_close(&out->socket);
    }
    return false;
}

static void keep_idle(Line line)
{
    LOCK_SCOPE(&idle.lock);

    if (idle.count == IDLE_MAX) {
        Line oldest = take_at(0);
        socket_close(&oldest.socket);
    }
    line.idle_since = clock_monotonic();
    idle.lines[idle.count++] = line;
}

static bool has_expired(const json_t *node)
{
    return node_standing(node) == STANDING_LOST ||
           json_get_int(node, "expires_at") < json_get_int(node, "now");
}

typedef struct {
    Cluster *cluster;
    Id node;
} Wait;

static bool is_gone(void *context)
{
    const Wait *wait = context;
    AUTO_JSON json_t *nodes = cluster_known_nodes(wait->cluster);

    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        if (id_equal(json_get_id(node, "id"), wait->node))
            return has_expired(node) || !cluster_has_lease(wait->cluster);
    }
    return false;
}

static bool open_line(Cluster *cluster, Id id, Line *out, Error **err)
{
    if (!is_gone(&(Wait){ cluster, id }) && take_idle(id, out))
        return true;
    AUTO_JSON json_t *node = nodes_get(cluster->config.db, id, err);
    const json_t *doc = json_object_get(node, "doc");

    out->node = id;
    if (node && has_expired(node))
        error_fill(err, ERR_UNAVAILABLE, "its lease has run out");
    else if (node && socket_dial(json_get_text(doc, "address") ?: "", cluster->config.tls,
                                 deadline_in(DIAL_TIME), &out->socket, err))
        return true;
    AUTO_FREE char *cause = xstrdup((*err)->text);
    error_fill(err, ERR_UNAVAILABLE, "the node %s cannot be reached: %s",
               json_get_text(doc, "name") ?: id.text, cause);
    return error_detail(err, "reason", "node_unreachable");
}

bool peers_forward(Cluster *cluster, Id node, HttpRequest *request, int64_t stall, Error **err)
{
    Line line;

    if (!open_line(cluster, node, &line, err))
        return false;
    Forwarding how = { &line.socket, stall, is_gone, &(Wait){ cluster, node }, false };
    bool is_whole = http_forward(request, &how, err);
    if (how.is_reusable) {
        keep_idle(line);
    } else {
        if (!is_whole)
            socket_reset_on_close(&line.socket);
        socket_close(&line.socket);
    }
    if (*err && (*err)->kind == ERR_UNAVAILABLE)
        error_prefix(err, "forward to another node");
    return is_whole;
}

/* By the highest hash, so that a node that comes or goes moves only its own organizations. */
Id peers_builder_for(Cluster *cluster, Id org_id)
{
    AUTO_JSON json_t *nodes = placement_survey(cluster, NULL);
    char highest[DIGEST_TEXT_SIZE] = "";
    char hash[DIGEST_TEXT_SIZE];
    Id chosen = { 0 };

    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        AUTO_FREE char *pair = xasprintf("%s%s", org_id.text, json_get_text(node, "id"));
        digest_text(bytes_of_text(pair), hash);
        if (node_standing(node) != STANDING_READY || !node_is_up(node) || strcmp(hash, highest) < 0)
            continue;
        memcpy(highest, hash, sizeof hash);
        chosen = json_get_id(node, "id");
    }
    return id_equal(chosen, cluster->config.id) ? (Id){ 0 } : chosen;
}
