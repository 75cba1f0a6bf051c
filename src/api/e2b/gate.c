/* Requests for the inside of a sandbox: for envd, which Berth stands in for, for the code
 * interpreter, and for any other port. They share the API's listeners, and clients name the sandbox
 * in several ways. */
#include <string.h>

#include "api/access.h"
#include "api/base64.h"
#include "api/e2b/envd/envd.h"
#include "api/ports/domain.h"
#include "api/ports/proxy.h"
#include "sandbox/custody/custody.h"

#define ACCESS_HEADER "X-Access-Token"
#define TRAFFIC_HEADER "E2b-Traffic-Access-Token"

typedef enum { BY_HOST, BY_USER_INFO, BY_HEADERS } Naming;

typedef struct {
    Id sandbox_id; /* none if only a token or a signature tells */
    int64_t port;
    Naming naming;
} Target;

char *e2b_basic_user(const HttpRequest *request)
{
    const char *digits = text_after(http_header(request, "Authorization") ?: "", "Basic ");
    AUTO_BUFFER Buffer pair = { 0 };

    return digits && base64_decode(bytes_of_text(digits), &pair)
               ? xstrndup(buffer_text(&pair), strcspn(buffer_text(&pair), ":"))
               : NULL;
}

/* Under the operator's domain, a port that was opened or closed natively keeps those rules. */
static bool is_ours_under_domain(Service *service, const Target *target)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    PortRecord port;
    Id org_id;

    if (ports_recall(service, target->sandbox_id, target->port, &port))
        return false;
    return target->port == ENVD_PORT || target->port == INTERPRETER_PORT ||
           (sandboxes_find_owner(service, target->sandbox_id, &org_id) &&
            sandboxes_get(service, org_id, target->sandbox_id, &view, NULL) && view.record.traffic);
}

static bool is_context_path(const char *path)
{
    return text_equal(path, "/contexts") || text_after(path, "/contexts/");
}

static bool find_by_headers(const HttpRequest *request, Target *out)
{
    const char *path = http_path(request);
    const char *port = http_header(request, "E2b-Sandbox-Port");
    uint64_t number = 0;

    out->naming = BY_HEADERS;
    e2b_parse_id(http_header(request, "E2b-Sandbox-Id"), &out->sandbox_id);
    /* Some clients send envd's port with calls of the management API too. */
    if (port && parse_decimal(port, UINT16_MAX, &number) && number && number != ENVD_PORT)
        out->port = (int64_t)number;
    else if (envd_has_path(path))
        out->port = ENVD_PORT;
    else if (text_equal(path, "/execute") || is_context_path(path))
        out->port = INTERPRETER_PORT;
    return out->port != 0;
}

static bool find_target(const HttpRequest *request, Service *service, Target *out)
{
    const char *host = http_header(request, "Host");

    *out = (Target){ .naming = BY_HOST };
    if (domain_covers(host, domain_name()))
        return domain_parse(host, domain_name(), &out->port, &out->sandbox_id) &&
               is_ours_under_domain(service, out);
    if (domain_covers(host, LOCAL_DOMAIN)) {
        domain_parse(host, LOCAL_DOMAIN, &out->port, &out->sandbox_id);
        return true;
    }

    /* With the domain @HOST, a client sends "PORT-ID." as its user. */
    AUTO_FREE char *user = e2b_basic_user(request);
    AUTO_FREE char *name = user ? xasprintf("%s" LOCAL_DOMAIN, user) : NULL;
    out->naming = BY_USER_INFO;
    return (name && domain_parse(name, LOCAL_DOMAIN, &out->port, &out->sandbox_id)) ||
           find_by_headers(request, out);
}

static bool claims(const HttpRequest *request, void *service)
{
    Target target;
    return find_target(request, service, &target);
}

static TokenClaim claim_of(const ApiCall *call, TokenUse use)
{
    const char *name = use == TOKEN_ACCESS ? ACCESS_HEADER : TRAFFIC_HEADER;
    return e2b_token_claim(call->api, use, http_header(call->http, name));
}

/* It fills *err only for a token that once opened the sandbox. */
static bool admit_by(ApiCall *call, TokenUse use, Id sandbox_id, Error **err)
{
    TokenClaim claim = claim_of(call, use);

    return id_is_set(sandbox_id) && id_equal(claim.sandbox_id, sandbox_id) &&
           api_admit_derived(call, claim.key_id, err);
}

static bool is_signed(const ApiCall *call, const Target *target)
{
    return target->port == ENVD_PORT && text_equal(http_path(call->http), "/files") &&
           api_query(call, "signature");
}

static bool check_signature(ApiCall *call, Target *target, Error **err)
{
    const char *expiry = api_query(call, "signature_expiration");
    TokenClaim claim = e2b_signature_claim(call, target->sandbox_id);

    if (!id_is_set(claim.sandbox_id))
        return error_set(err, ERR_UNAUTHORIZED, "the signature is not that of any sandbox");
    target->sandbox_id = claim.sandbox_id;
    if (expiry && strtoll(expiry, NULL, 10) < clock_wall() / SECOND)
        return error_set(err, ERR_UNAUTHORIZED, "signature is already expired");
    return api_admit_derived(call, claim.key_id, err);
}

/* The token for traffic is often handed to others, so it runs no code. */
static bool check_own_port(ApiCall *call, Target *target, Error **err)
{
    const char *path = http_path(call->http);
    AUTO_ERROR Error *refusal = NULL;

    if (is_signed(call, target))
        return check_signature(call, target, err);
    if (!id_is_set(target->sandbox_id))
        target->sandbox_id = claim_of(call, TOKEN_ACCESS).sandbox_id;
    if (admit_by(call, TOKEN_ACCESS, target->sandbox_id, &refusal) ||
        (target->port == INTERPRETER_PORT && is_context_path(path) &&
         admit_by(call, TOKEN_TRAFFIC, target->sandbox_id, &refusal)) ||
        (target->port == ENVD_PORT && text_equal(path, "/health")))
        return true;
    if (refusal)
        return error_move(err, &refusal);
    /* A token that names no sandbox counts as a dead one's. */
    return (!id_is_set(target->sandbox_id) && http_header(call->http, ACCESS_HEADER)) ||
           error_set(err, ERR_UNAUTHORIZED, "send the sandbox's access token as " ACCESS_HEADER);
}

bool e2b_check_up(const ApiCall *call, Id id, bool may_wake, SandboxView *view, Error **err)
{
    bool wakes = false;
    Id org_id;

    if (!sandboxes_find_owner(call->context, id, &org_id) ||
        !sandboxes_get(call->context, org_id, id, view, NULL) ||
        e2b_state(&view->record) == E2B_GONE)
        return error_set(err, ERR_UNAVAILABLE, "The sandbox was not found");
    lease_of(&view->record, &wakes);
    return e2b_state(&view->record) == E2B_RUNNING ||
           (may_wake && wakes && view->record.state <= SANDBOX_SUSPENDED) ||
           error_set(err, ERR_UNAVAILABLE, "The sandbox was not found running: it is %s%s%s",
                     view->record.failure_reason ? "down: " : "paused",
                     view->record.failure_reason ?: "", may_wake ? "; connect to resume it" : "");
}

static char *masked_host(const char *mask, int64_t port)
{
    Buffer host = { 0 };

    for (const char *mark; (mark = strstr(mask, "${PORT}")); mask = mark + strlen("${PORT}"))
        buffer_printf(&host, "%.*s%d", (int)(mark - mask), mask, (int)port);
    buffer_add_text(&host, mask);
    return buffer_take_text(&host);
}

static bool forward(ApiCall *call, const Target *target, const SandboxRecord *record, Error **err)
{
    const char *mask = json_get_text(record->traffic, "host_mask");
    AUTO_FREE char *host = mask ? masked_host(mask, target->port) : NULL;
    /* On the API's own origin, a page is confined. */
    ProxyTarget proxy = { .port = { record->org_id, record->id, .port = target->port },
                          .path = http_path(call->http),
                          .prefix = target->naming == BY_HOST ? NULL : "",
                          .drops_authorization = target->naming == BY_USER_INFO,
                          .host = host };
    PortRecord native;

    if (*proxy.path != '/')
        return error_set(err, ERR_INVALID, "the request's path must begin with a slash");
    if (target->port == INTERPRETER_PORT) {
        AUTO_JSON json_t *variables = sandboxes_environment(call->context, record);
        json_object_update_new(variables, e2b_variables(record));
        return interpreter_forward(call, proxy, variables, err);
    }

    bool is_native = ports_recall(call->context, record->id, target->port, &native);
    proxy.port.needs_open = is_native;
    if (admit_by(call, TOKEN_TRAFFIC, record->id, NULL))
        return proxy_forward(call, &proxy, err);
    proxy.port.needs_public = is_native;
    if (is_native ? !native.is_public : !json_get_bool(record->traffic, "is_public"))
        return error_set(err, ERR_FORBIDDEN,
                         "this sandbox's ports need its traffic token as " TRAFFIC_HEADER);
    return proxy_forward_public(call, &proxy, err);
}

static bool admit_and_serve(ApiCall *call, Target *target, Error **err)
{
    bool is_own_port = target->port == ENVD_PORT || target->port == INTERPRETER_PORT;
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };

    if (target->port == ENVD_PORT && target->naming == BY_USER_INFO)
        return error_set(err, ERR_INVALID, "set E2B_SANDBOX_URL, as `berth env` does");
    if ((is_own_port && !check_own_port(call, target, err)) ||
        !e2b_check_up(call, target->sandbox_id, true, &view, err))
        return false;
    call->caller.org_id = view.record.org_id;
    if (target->port != ENVD_PORT)
        return forward(call, target, &view.record, err);
    return envd_serve(call, &view.record, id_is_set(call->caller.credential_id), err);
}

/* To these clients 502 says that the sandbox, or its port, does not answer. */
static bool serve(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    Target target;

    find_target(call->http, call->context, &target);
    if (admit_and_serve(call, &target, err))
        return true;
    if (!*err || http_has_replied(call->http))
        return false;
    if ((*err)->kind != ERR_UNAUTHORIZED && (*err)->kind != ERR_FORBIDDEN &&
        (*err)->kind != ERR_INVALID)
        e2b_check_up(call, target.sandbox_id, true, &view, err);
    if (text_equal(error_get_detail(*err, "reason"), "port_not_listening"))
        error_fill(err, ERR_UNAVAILABLE, "The sandbox is running, but its port is not open: %d",
                   (int)target.port);
    if ((*err)->kind != ERR_UNAVAILABLE)
        return target.port == ENVD_PORT && envd_reply_failure(call, *err);
    return api_reply(call, 502,
                     json_pack("{si so}", "code", 502, "message", json_text((*err)->text)));
}

static bool locate(ApiCall *call, Id *node, Error **err)
{
    Target target;

    find_target(call->http, call->context, &target);
    if (!id_is_set(target.sandbox_id))
        target.sandbox_id = is_signed(call, &target)
                                ? e2b_signature_claim(call, target.sandbox_id).sandbox_id
                                : claim_of(call, TOKEN_ACCESS).sandbox_id;
    return custody_locate(call->context, target.sandbox_id, node, err);
}

void e2b_add_gate(Api *api, Service *service)
{
    /* The handler checks the token before it reads a body. */
    static const ApiGate gate = { claims,
                                  locate,
                                  { .access = API_PUBLIC, .shape = API_E2B, .handler = serve } };
    api_add_gate(api, &gate, service);
}
