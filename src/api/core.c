#include "api/admin/routes.h"
#include "api/identity/routes.h"
#include "api/internal.h"

static bool reply_text(ApiCall *call, int status, const char *text)
{
    http_reply(call->http, status, "text/plain; charset=utf-8", bytes_of_text(text));
    return true;
}

static bool get_health(ApiCall *call, Error **err)
{
    (void)err;
    return reply_text(call, 200, "ok");
}

static bool get_readiness(ApiCall *call, Error **err)
{
    (void)err;
    if (call->api->cluster && !cluster_has_lease(call->api->cluster))
        return reply_text(call, 503, "no lease");
    return api_is_draining(call->api) ? reply_text(call, 503, "draining")
                                      : reply_text(call, 200, "ok");
}

static const ApiRoute routes[] = {
    { "GET", "/healthz", API_PUBLIC, API_FLAT, get_health },
    { "GET", "/readyz", API_PUBLIC, API_FLAT, get_readiness },
};

void api_add_core_routes(Api *api)
{
    api_add_routes(api, "", routes, COUNT_OF(routes), NULL);
    identity_add_routes(api);
    admin_add_routes(api);
}
