#include "api/forwarding.h"

#include <string.h>

#include "api/call.h"
#include "api/e2b/inside.h"
#include "api/internal.h"
#include "api/space/views.h"
#include "cluster/peers.h"
#include "http/forward.h"
#include "sandbox/custody/custody.h"

/* A sandbox may move on while a request is on its way. */
enum { HOPS_MAX = 3 };

void api_join_cluster(Api *api, Cluster *cluster, Service *service)
{
    api->cluster = cluster;
    api->service = service;
}

bool forwarding_locate_session(Service *service, const char *name, Id *node, Error **err)
{
    const char *underscore = strchr(name, '_');
    return custody_locate_session(service, id_of(underscore ? underscore + 1 : NULL), node, err);
}

/* What is malformed or missing is left to the handler here. */
static bool locate(ApiCall *call, Id *node, Error **err)
{
    Service *service = call->api->service;
    const char *sandbox = api_param_if_any(call, "sandbox_id");
    const char *session = api_param_if_any(call, "session_id");
    const char *build = api_param_if_any(call, "build_id");
    Id id = { 0 };

    if (call->gate)
        return call->gate->locate(call, node, err);
    if (session && !sandbox)
        return forwarding_locate_session(service, session, node, err);
    if (build)
        return custody_locate_build(service, id_of(text_after(build, "bld_") ?: build), node, err);
    return !sandbox || !e2b_parse_id(text_after(sandbox, SANDBOX_PREFIX) ?: sandbox, &id) ||
           custody_locate(service, id, node, err);
}

static bool send_to(ApiCall *call, Id node, Error **err)
{
    const Api *api = call->api;
    AUTO_ERROR Error *failure = NULL;

    if (!id_is_set(node))
        return true;
    if (http_hops(call->http) >= HOPS_MAX)
        return error_set(err, ERR_UNAVAILABLE, "the sandbox keeps moving; try again");
    call->is_forwarded = peers_forward(api->cluster, node, call->http,
                                       service_settings(api->service)->stream_stall, &failure);
    /* What the records alone can answer needs no other node, and the rest says to try again. */
    if (error_get_detail(failure, "reason") && !call->gate &&
        text_equal(http_method(call->http), "GET") && !api_param_if_any(call, "build_id"))
        return true;
    call->audit.rule = NULL;
    return failure && error_move(err, &failure);
}

bool forwarding_by_name(ApiCall *call, Error **err)
{
    Id node = { 0 };
    return !call->api->cluster || (locate(call, &node, err) && send_to(call, node, err));
}

static bool is_for_builder(const ApiCall *call)
{
    static const char *const patterns[] = { "/template-uploads",
                                            "/template-builds",
                                            "/templates:prune",
                                            "/v2/templates/{name}/builds/{build_id}",
                                            "/templates/{name}/files/{hash}",
                                            NULL };

    return !call->gate && !text_equal(call->route->method, "GET") &&
           name_index(patterns, call->route->pattern) >= 0;
}

Id forwarding_builder(ApiCall *call)
{
    if (!call->api->cluster || http_hops(call->http) || !is_for_builder(call))
        return (Id){ 0 };
    /* An upload by a signed link has no caller. */
    Id org_id =
        id_is_set(call->caller.org_id) ? call->caller.org_id : id_of(api_query(call, "org"));
    if (!call->builder.is_chosen)
        call->builder.node = peers_builder_for(call->api->cluster, org_id);
    call->builder.is_chosen = true;
    return call->builder.node;
}

bool forwarding_by_caller(ApiCall *call, Error **err)
{
    return send_to(call, forwarding_builder(call), err);
}
