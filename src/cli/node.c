#include "cli/node.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/utf8.h"

enum { NODE_NAME_MAX = 253 };

static bool check_settings(const Settings *settings, Error **err)
{
    const BlobConfig *objects = &settings->node.objects;
    const char *name = settings->node.name;

    if (!settings_make_a_node(settings))
        return (!objects->url && !settings->node.key_file && !settings->node.drain_on_stop) ||
               error_set(err, ERR_INVALID,
                         "--object-store, --cluster-key and --drain-on-stop need --database");
    if (!objects->url || !settings->node.key_file || !objects->access_key_id ||
        !objects->secret_access_key)
        return error_set(err, ERR_INVALID,
                         "--database needs --cluster-key, --object-store, --s3-access-key-id and "
                         "--s3-secret-access-key");
    return !name ||
           (*name && strlen(name) <= NODE_NAME_MAX && !utf8_has_control(bytes_of_text(name))) ||
           error_set(err, ERR_INVALID,
                     "--node-name must be 1 to %d bytes without control characters", NODE_NAME_MAX);
}

bool node_mark(const State *state, Id id, bool is_moving, Error **err)
{
    AUTO_JSON json_t *doc = json_pack("{si so sb}", "format", NODE_FORMAT, "id", json_id("", id),
                                      "is_moving", is_moving);
    return json_file_write(state->dir, STATE_NODE, doc, 0644, err) ||
           error_wrap(err, "%s", state->path);
}

static bool find_identity(const State *state, Id *out, Error **err)
{
    struct stat records;

    if (!file_exists(state->dir, STATE_NODE)) {
        if (fstatat(state->dir, STATE_DATA "/" STATE_RECORDS, &records, AT_SYMLINK_NOFOLLOW) == 0)
            return error_set(err, ERR_PRECONDITION,
                             "%s is a single host's; `berth move` takes it into a cluster",
                             state->path);
        return node_mark(state, *out = id_new(), false, err);
    }
    AUTO_JSON json_t *doc = json_file_read(state->dir, STATE_NODE, NODE_FORMAT, err);
    *out = json_get_id(doc, "id");
    if (json_get_bool(doc, "is_moving"))
        return error_set(err, ERR_PRECONDITION,
                         "%s is halfway into a cluster; run `berth move` again", state->path);
    if (doc && !id_is_set(*out))
        error_fill(err, ERR_PRECONDITION, STATE_NODE " names no node");
    return id_is_set(*out) || error_wrap(err, "%s", state->path);
}

static bool is_wildcard(const char *host)
{
    return text_equal(host, "0.0.0.0") || text_equal(host, "[::]");
}

bool node_open(NodeSetup *node, const Settings *settings, const State *state, Error **err)
{
    static char host[HOST_NAME_MAX + 1];
    const HttpListener *listener = &node->listener;

    if (!check_settings(settings, err))
        return false;
    if (!settings_make_a_node(settings))
        return !file_exists(state->dir, STATE_NODE) ||
               error_set(err, ERR_PRECONDITION,
                         "%s is a node's, and needs its cluster's --database", state->path);
    if (!cluster_key_read(settings->node.key_file, &node->key, err) ||
        !find_identity(state, &node->config.id, err))
        return false;
    if (!listen_patiently(settings->node.listen, &node->listener, err))
        return error_wrap(err, "--node-listen");

    node->tls_key = cluster_key_derive(&node->key, "tls");
    node->listener.is_for_peers = true;
    node->listener.tls = node->config.tls = tls_new_shared(node->tls_key.bytes, err);
    gethostname(host, sizeof host - 1);
    node->objects = settings->node.objects;
    node->objects.key = cluster_key_derive(&node->key, "chunks");
    node->config.name = settings->node.name ?: host;
    node->config.address =
        settings->node.address
            ?: xasprintf("%s:%d", is_wildcard(listener->host) ? host : listener->host,
                         listener->port);
    node->config.lease = settings->node.lease;
    return node->config.tls != NULL;
}

Db *node_connect(const NodeSetup *node, const Settings *settings, const _Atomic bool *is_stopping,
                 Secret *seal_key, Error **err)
{
    random_fill(seal_key->bytes, sizeof seal_key->bytes);
    for (bool has_said = false;; has_said = true) {
        AUTO_ERROR Error *failure = NULL;
        Db *db = db_connect(settings->node.database, &failure);
        if (db && cluster_key_unlock(&node->key, db, seal_key, &failure))
            return db;
        db_close(db);
        if (failure->kind != ERR_UNAVAILABLE || *is_stopping) {
            error_move(err, &failure);
            return NULL;
        }
        if (!has_said)
            log_warning("waiting for the database: %s", failure->text);
        clock_sleep(SECOND);
    }
}
