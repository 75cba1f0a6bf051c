#include "api/e2b/e2b.h"

#include "api/e2b/inside.h"

#define SANDBOX "/sandboxes/{sandbox_id}"
#define TEMPLATE "/templates/{name}"
#define BUILD TEMPLATE "/builds/{build_id}"
#define ROUTE(method, pattern, handler)                                                            \
    {                                                                                              \
        method, pattern, API_E2B_KEY, API_E2B, handler                                             \
    }
/* Their clients may send a token of another kind, and the answer is the same for all. */
#define ABSENT(method, pattern, handler)                                                           \
    {                                                                                              \
        method, pattern, API_PUBLIC, API_E2B, handler                                              \
    }
#define ALL_ABSENT(pattern, handler)                                                               \
    ABSENT("GET", pattern, handler), ABSENT("POST", pattern, handler),                             \
        ABSENT("PUT", pattern, handler), ABSENT("PATCH", pattern, handler),                        \
        ABSENT("DELETE", pattern, handler)

static bool lack_volumes(ApiCall *call, Error **err)
{
    (void)call;
    return e2b_lacks("volumes", err);
}

static bool lack_secrets(ApiCall *call, Error **err)
{
    (void)call;
    return e2b_lacks("E2B's secrets; `berth secret` keeps its own", err);
}

static bool lack_teams(ApiCall *call, Error **err)
{
    (void)call;
    return e2b_lacks("teams or a login; set E2B_API_KEY", err);
}

static const ApiRoute routes[] = {
    ROUTE("POST", "/sandboxes", e2b_create),
    ROUTE("POST", "/v2/sandboxes", e2b_create),
    ROUTE("GET", "/sandboxes", e2b_list_running),
    ROUTE("GET", "/v2/sandboxes", e2b_list),
    ROUTE("GET", SANDBOX, e2b_get),
    ROUTE("DELETE", SANDBOX, e2b_kill),
    ROUTE("POST", SANDBOX "/connect", e2b_connect),
    ROUTE("POST", "/v2" SANDBOX "/connect", e2b_connect),
    ROUTE("POST", SANDBOX "/resume", e2b_connect),
    ROUTE("POST", SANDBOX "/pause", e2b_pause),
    ROUTE("POST", SANDBOX "/timeout", e2b_set_timeout),
    ROUTE("POST", SANDBOX "/refreshes", e2b_refresh),
    ROUTE("PUT", SANDBOX "/paused-retention", e2b_set_retention),
    ROUTE("PUT", SANDBOX "/network", e2b_set_network),
    ROUTE("POST", SANDBOX "/fork", e2b_fork),
    ROUTE("GET", SANDBOX "/metrics", e2b_metrics),
    ROUTE("GET", SANDBOX "/logs", e2b_logs),
    ROUTE("GET", "/v2" SANDBOX "/logs", e2b_logs),
    ROUTE("POST", SANDBOX "/snapshots", e2b_take_snapshot),
    ROUTE("GET", "/snapshots", e2b_list_snapshots),

    ROUTE("GET", "/templates", e2b_list_templates),
    ROUTE("GET", "/v2/templates", e2b_list_templates),
    ROUTE("GET", "/v2" TEMPLATE, e2b_get_template),
    ROUTE("PATCH", "/v2" TEMPLATE, e2b_publish),
    ROUTE("DELETE", TEMPLATE, e2b_delete_template),
    ROUTE("DELETE", "/templates/{namespace}/{name}", e2b_delete_template),
    ROUTE("GET", "/templates/aliases/{name}", e2b_find_alias),
    ROUTE("GET", TEMPLATE "/tags", e2b_list_tags),
    ROUTE("POST", "/templates/tags", e2b_add_tags),
    ROUTE("DELETE", "/templates/tags", e2b_remove_tags),

    ROUTE("POST", "/v3/templates", e2b_reserve_build),
    ROUTE("GET", TEMPLATE "/files/{hash}", e2b_link_upload),
    { "PUT", TEMPLATE "/files/{hash}", API_PUBLIC, API_E2B, e2b_upload },
    ROUTE("POST", "/v2" BUILD, e2b_start_build),
    ROUTE("GET", BUILD "/status", e2b_build_status),
    ROUTE("GET", TEMPLATE "/builds", e2b_list_builds),

    ALL_ABSENT("/volumes", lack_volumes),
    ALL_ABSENT("/volumes/{id}", lack_volumes),
    ALL_ABSENT("/volumecontent/{id}/{kind}", lack_volumes),
    ALL_ABSENT("/secrets", lack_secrets),
    ALL_ABSENT("/secrets/{id}", lack_secrets),
    ABSENT("GET", "/teams", lack_teams),
};

void e2b_add_routes(Api *api, Service *service)
{
    api_add_routes(api, "", routes, COUNT_OF(routes), service);
    api_add_routes(api, "/e2b/api", routes, COUNT_OF(routes), service);
    e2b_add_gate(api, service);
}
