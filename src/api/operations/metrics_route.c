#include "api/internal.h"
#include "api/operations/metrics.h"
#include "api/operations/requests.h"
#include "auth/directory.h"
#include "base/metrics.h"
#include "base/revision.h"
#include "sandbox/metrics.h"

static bool get_public_metrics(ApiCall *call, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };

    (void)err;
    metric_write_head(&text, "berth_build_info", "gauge", "Always 1; the labels name the build.");
    metric_write_sample(&text, "berth_build_info", LABEL_VALUES("version", "revision"),
                        LABEL_VALUES(BERTH_VERSION, source_revision), 1);
    metric_write_gauge(&text, "berth_draining", "1 once the server has been told to stop.",
                       api_is_draining(call->api));
    requests_write_metrics(&text);
    service_write_metrics(call->context, &text);
    if (call->api->cluster)
        cluster_write_metrics(call->api->cluster, call->context, &text);
    process_write_metrics(&text);
    http_reply(call->http, 200, "text/plain; version=0.0.4; charset=utf-8", buffer_bytes(&text));
    return true;
}

static bool get_metrics(ApiCall *call, Error **err)
{
    AUTO_JSON json_t *cluster = auth_cluster(call->auth, err);

    if (!cluster)
        return false;
    if (!id_equal(call->caller.org_id, json_get_id(cluster, "managing_org_id")))
        return error_set(err, ERR_FORBIDDEN,
                         "the metrics need an API key or a login of the managing organization");
    return get_public_metrics(call, err);
}

static const ApiRoute routes[] = {
    { "GET", "/metrics", API_MANAGEMENT, API_FLAT, get_metrics },
};

void metrics_add_route(Api *api, Service *service, bool is_public)
{
    static ApiRoute route;

    route = routes[0];
    if (is_public) {
        route.access = API_PUBLIC;
        route.handler = get_public_metrics;
    }
    api_add_routes(api, "", &route, 1, service);
}
