#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "api/call.h"
#include "api/failure.h"
#include "api/forwarding.h"
#include "api/internal.h"
#include "api/operations/requests.h"
#include "base/log.h"
#include "http/stream.h"

#define DATA_PLANE_PREFIX "/v1/sessions/"
#define ADMIN_PREFIX "/admin/api/v1/"

Api *api_new(Db *db, Auth *auth, Error **err)
{
    AUTO_FREE Api *api = xcalloc(1, sizeof *api);

    api->auth = auth;
    if (!secret_get(db, "cursor", &api->cursor_key, err) ||
        !secret_get(db, "cookie", &api->cookie_key, err) ||
        !secret_get(db, "sandbox", &api->sandbox_key, err))
        return NULL;
    return TAKE(api);
}

void api_free(Api *api)
{
    if (!api)
        return;
    router_free(&api->router);
    free(api->proxies);
    free(api);
}

void api_add_routes(Api *api, const char *prefix, const ApiRoute *routes, size_t count,
                    void *context)
{
    for (size_t i = 0; i < count; i++)
        router_add(&api->router, prefix, &routes[i], context);
}

void api_add_gate(Api *api, const ApiGate *gate, void *context)
{
    assert(api->gate_count < API_GATES_MAX);
    api->gates[api->gate_count].gate = gate;
    api->gates[api->gate_count++].context = context;
}

void api_set_check(Api *api, ApiCheck *check, void *context)
{
    api->check = check;
    api->check_context = context;
}

void api_drain(Api *api)
{
    api->draining = true;
}

bool api_is_draining(const Api *api)
{
    return api->draining;
}

bool api_unknown_action(ApiCall *call, Error **err)
{
    return error_set(err, ERR_INVALID, "unknown action :%.64s", api_param(call, "action"));
}

static void choose_request_id(ApiCall *call)
{
    static const char allowed[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
                                  "0123456789._:-";
    const char *given = http_header(call->http, "x-request-id");

    if (!given || !*given)
        given = http_header(call->http, "x-correlation-id");
    if (given && *given && strlen(given) <= API_REQUEST_ID_MAX && !given[strspn(given, allowed)])
        text_copy(call->request_id, sizeof call->request_id, given);
    else
        snprintf(call->request_id, sizeof call->request_id, "req_%s", id_new().text);
    http_add_header(call->http, "x-request-id", call->request_id);
}

static void cut(void *http)
{
    http_cut(http);
}

static ApiCall call_begin(Api *api, HttpRequest *http)
{
    ApiCall call = { .http = http, .api = api, .auth = api->auth };

    call.hold = (Hold){ .cut = cut, .context = http, .revocations = auth_revocations(api->auth) };
    choose_request_id(&call);
    return call;
}

/* The hold goes first: once the reply is out, the connection may carry another's request. */
void call_conclude(ApiCall *call, int status, const json_t *body)
{
    auth_release(call->auth, &call->hold);
    api_audit_end(call, status, body);
}

static ApiShape shape_of(const ApiCall *call)
{
    if (call->route)
        return call->route->shape;
    if (text_after(http_path(call->http), ADMIN_PREFIX))
        return API_PLAIN;
    return text_after(http_path(call->http), DATA_PLANE_PREFIX) ? API_NESTED : API_FLAT;
}

static bool find_gate(ApiCall *call)
{
    const Api *api = call->api;

    for (size_t i = 0; i < api->gate_count && !call->route; i++) {
        if (api->gates[i].gate->claims(call->http, api->gates[i].context)) {
            call->gate = api->gates[i].gate;
            call->route = &call->gate->route;
            call->context = api->gates[i].context;
        }
    }
    return call->route != NULL;
}

static bool find_route(ApiCall *call, Error **err)
{
    AUTO_BUFFER Buffer allowed = { 0 };
    const RouterEntry *entry = NULL;

    bool found = router_find(&call->api->router, http_method(call->http), http_path(call->http),
                             &entry, &call->params, &allowed, err);
    if (!entry)
        return false;
    call->route = entry->route;
    call->pattern = entry->pattern;
    call->context = entry->context;
    if (!found)
        http_add_header(call->http, "Allow", buffer_text(&allowed));
    else if (*entry->audit.action)
        call->audit.rule = &entry->audit;
    return found;
}

static void handle(HttpRequest *http, void *api)
{
    AUTO_ERROR Error *error = NULL;
    ApiCall call = call_begin(api, http);
    ApiTrace trace;

    trace_begin(&trace, &call);
    bool served = (find_gate(&call) || find_route(&call, &error)) && trace_admit(&trace, &error) &&
                  forwarding_by_name(&call, &error) && access_check(&call, &error) &&
                  forwarding_by_caller(&call, &error) && call.route->handler(&call, &error);
    if (!http_has_replied(http)) {
        if (!error)
            error_fill(&error, ERR_INTERNAL, "the route gave neither a reply nor a reason");
        ApiShape shape = shape_of(&call);
        api_failure_reply(&call, api_failure_status(error, shape), shape, error);
    } else if (!served && !call.is_forwarded) {
        if (error)
            log_warning("%s was cut short: %s", http_path(http), error->text);
        http_stream_abort(http);
    }
    call_conclude(&call, served ? 200 : 500, NULL);
    params_free(&call.params);
    json_decref(call.body);
    trace_end(&trace);
}

static void refuse(HttpRequest *http, int status, const Error *error, void *api)
{
    ApiCall call = call_begin(api, http);
    ApiTrace trace;

    trace_begin(&trace, &call);
    api_failure_reply(&call, status, shape_of(&call), error);
    trace_end(&trace);
}

HttpServer *api_serve(Api *api, const HttpListener *listeners, size_t count, Error **err)
{
    HttpService service = { .handle = handle, .refuse = refuse, .context = api };
    return http_server_start(&service, listeners, count, err);
}
