/* The nodes of a cluster. A single host has none. */
#include <string.h>

#include "api/admin/service_routes.h"
#include "api/call.h"
#include "api/internal.h"
#include "cluster/nodes.h"
#include "sandbox/custody/custody.h"

#define NODE "/nodes/{node_id}"

static json_t *node_view(Db *db, const json_t *node, Error **err)
{
    static const char *const shown[] = { "name",     "address",          "version",
                                         "runtimes", "memory_total_mib", "memory_free_mib" };
    AUTO_JSON json_t *held = node ? nodes_count_holdings(db, json_get_id(node, "id"), err) : NULL;
    Standing standing = node_standing(node);

    if (!held)
        return NULL;
    bool is_empty = !json_get_int(held, "sandboxes") && !json_get_int(held, "unsent_snapshots");
    json_t *view = json_pack("{sO ss sO sb so}", "id", json_object_get(node, "id"), "state",
                             node_state(node), "sandboxes", json_object_get(held, "sandboxes"),
                             "is_drained", standing == STANDING_DRAINING && is_empty, "renewed_at",
                             json_timestamp(json_get_int(node, "renewed_at")));
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        json_object_set(view, shown[i],
                        json_object_get(json_object_get(node, "doc"), shown[i]) ?: json_null());
    return view;
}

static bool list_nodes(ApiCall *call, Error **err)
{
    Db *db = call->context ? cluster_db(call->context) : NULL;
    AUTO_JSON json_t *nodes = db ? nodes_list(db, err) : json_array();
    AUTO_JSON json_t *views = nodes ? json_array() : NULL;

    for (size_t i = 0; i < json_array_size(nodes); i++) {
        if (json_array_append_new(views, node_view(db, json_array_get(nodes, i), err)) < 0)
            return false;
    }
    return api_reply(call, 200, TAKE(views));
}

static bool read_node_id(const ApiCall *call, Id *out, Error **err)
{
    return api_param_id(call, "node_id", "", out, err) &&
           (call->context ||
            error_set(err, ERR_NOT_FOUND, "no such node: this server is a single host"));
}

static bool get_node(ApiCall *call, Error **err)
{
    Id id;

    if (!read_node_id(call, &id, err))
        return false;
    AUTO_JSON json_t *node = nodes_get(cluster_db(call->context), id, err);
    return api_reply(call, 200, node_view(cluster_db(call->context), node, err));
}

static bool set_standing(ApiCall *call, Error **err)
{
    const char *verb = strrchr(call->route->pattern, ':') + 1;
    Standing standing = text_equal(verb, "drain")    ? STANDING_DRAINING
                        : text_equal(verb, "cordon") ? STANDING_CORDONED
                                                     : STANDING_READY;
    Id id;

    if (!read_node_id(call, &id, err) ||
        !nodes_set_standing(cluster_db(call->context), id, standing, err))
        return false;
    cluster_refresh(call->context);
    return get_node(call, err);
}

static bool forget_node(ApiCall *call, Error **err)
{
    Id id;
    return read_node_id(call, &id, err) && nodes_forget(cluster_db(call->context), id, err) &&
           custody_forget(call->api->service, id, err) && api_reply_empty(call);
}

static const ApiRoute routes[] = {
    { "GET", "/nodes", API_ADMIN, API_PLAIN, list_nodes },
    { "GET", NODE, API_ADMIN, API_PLAIN, get_node },
    { "POST", NODE ":cordon", API_ADMIN, API_PLAIN, set_standing },
    { "POST", NODE ":uncordon", API_ADMIN, API_PLAIN, set_standing },
    { "POST", NODE ":drain", API_ADMIN, API_PLAIN, set_standing },
    { "POST", NODE ":undrain", API_ADMIN, API_PLAIN, set_standing },
    { "POST", NODE ":terminate", API_ADMIN, API_PLAIN, forget_node },
};

void admin_add_node_routes(Api *api, Cluster *cluster)
{
    api_add_routes(api, "/admin/api/v1", routes, COUNT_OF(routes), cluster);
}
