/* /v1/sessions/ID/proxy, with any method and anything after it. */
#include <string.h>

#include "api/access.h"
#include "api/forwarding.h"
#include "api/gate.h"
#include "api/ports/proxy.h"
#include "api/space/session_views.h"
#include "auth/credential.h"
#include "http/public_url.h"

#define BEFORE_ID "/v1/sessions/"
#define AFTER_ID "/proxy"

/* What follows /proxy, or NULL for another route. */
static const char *guest_path(const HttpRequest *request)
{
    const char *id = text_after(http_path(request), BEFORE_ID);
    const char *rest = id ? text_after(id + strcspn(id, "/"), AFTER_ID) : NULL;

    return !rest || *rest == '/' ? rest : *rest ? NULL : "/";
}

static bool claims(const HttpRequest *request, void *service)
{
    (void)service;
    return guest_path(request) != NULL;
}

/* An application may have a `token` of its own. */
static bool check_query(const ApiCall *call, Error **err)
{
    static const char *const keys[] = { "token", "access_token", "data_plane_token" };

    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (auth_may_be_credential(call->auth, api_query(call, keys[i]) ?: ""))
            return error_set(err, ERR_INVALID,
                             "the query must not hold %s: send the token in Authorization",
                             keys[i]);
    }
    return true;
}

static char *find_token(const ApiCall *call)
{
    const char *header = http_header(call->http, PORT_TOKEN_HEADER);
    return xstrdup(header) ?: api_offered_token(call) ?: xstrdup(api_bearer(call));
}

static bool find_session(ApiCall *call, const char *name, SessionRecord *out, Error **err)
{
    SessionKind kind = session_kind_of(name);
    AUTO_FREE char *token = find_token(call);
    Id id;

    if (kind == SESSION_KIND_COUNT || !id_parse(name + strlen(session_prefixes[kind]), &id))
        return error_set(err, ERR_INVALID, "session_id must be a prefix such as port_ and a UUID");
    if (!token)
        return error_set(err, ERR_UNAUTHORIZED,
                         "send the session's attach token as \"Authorization: Bearer TOKEN\"");
    if (!api_admit_attach(call, token, id, err) ||
        !sessions_get(call->context, call->caller.org_id, (Id){ 0 }, id, out, err))
        return false;
    if (out->kind != kind)
        return error_set(err, ERR_NOT_FOUND, "no such session");
    return (out->target_port && !text_equal(out->target_protocol, "tcp")) ||
           error_set(err, ERR_INVALID, "only http and cdp sessions have a proxy: use /attach");
}

/* What a proxy in front takes off each path. */
static const char *public_path(void)
{
    const char *scheme_end = strstr(http_public_url(), "://");
    return scheme_end ? strchrnul(scheme_end + strlen("://"), '/') : "";
}

static bool serve(ApiCall *call, Error **err)
{
    const char *id = http_path(call->http) + strlen(BEFORE_ID);
    AUTO_FREE char *name = xstrndup(id, strcspn(id, "/"));
    AUTO_SESSION_RECORD SessionRecord session = { 0 };

    if (!check_query(call, err) || !find_session(call, name, &session, err))
        return false;
    AUTO_ATTACHMENT Attachment *attachment =
        attachment_open(call->context, &session, ATTACH_PASSING, err);
    AUTO_FREE char *prefix = xasprintf("%s" BEFORE_ID "%s" AFTER_ID, public_path(), name);
    ProxyTarget target = {
        .port = { .org_id = session.org_id,
                  .sandbox_id = session.sandbox_id,
                  .port = session.target_port,
                  .attachment = attachment },
        .path = guest_path(call->http),
        .prefix = prefix,
        .is_cdp = session.kind == SESSION_PROTOCOL,
    };
    return attachment && proxy_forward(call, &target, err);
}

static bool locate(ApiCall *call, Id *node, Error **err)
{
    const char *id = http_path(call->http) + strlen(BEFORE_ID);
    AUTO_FREE char *name = xstrndup(id, strcspn(id, "/"));

    return forwarding_locate_session(call->context, name, node, err);
}

void session_proxy_add(Api *api, Service *service)
{
    static const ApiGate gate = { claims,
                                  locate,
                                  { .access = API_PUBLIC, .shape = API_NESTED, .handler = serve } };
    api_add_gate(api, &gate, service);
}
