/* Requests for a guest's host name. A private port takes a key of its organization or the token of
 * a session for that port. A browser swaps such a token for a cookie that names the session
 * and the token's credential. */
#include <sodium.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "api/access.h"
#include "api/gate.h"
#include "api/internal.h"
#include "api/ports/domain.h"
#include "api/ports/proxy.h"
#include "auth/credential.h"
#include "http/relay.h"
#include "http/upgrade.h"
#include "sandbox/custody/custody.h"
#include "sandbox/sandboxes.h"

/* Half of the server's usual places. */
enum { PUBLIC_REQUESTS_MAX = 2048 };

typedef struct {
    char text[2 * (sizeof(Id) + crypto_auth_BYTES) + 1];
} Pass;

/* SESSION.CREDENTIAL.MAC */
static Pass pass_of(const ApiCall *call, Id session_id, Id credential_id)
{
    uint8_t mac[crypto_auth_BYTES];
    Pass pass;
    int len = snprintf(pass.text, sizeof pass.text, "%s.%s.", session_id.text, credential_id.text);

    crypto_auth(mac, (const uint8_t *)pass.text, (size_t)len, call->api->cookie_key.bytes);
    hex_encode(mac, sizeof mac, pass.text + len);
    return pass;
}

static const char *cookie_name(const ApiCall *call)
{
    return proxy_is_secure(call->http) ? HOST_ONLY_PREFIX PORT_COOKIE : PORT_COOKIE;
}

static bool is_for_other_port(Error **err)
{
    return error_set(err, ERR_FORBIDDEN, "the token is not for this port");
}

static bool load_session(ApiCall *call, const PortRequest *port, Id id, SessionRecord *out,
                         Error **err)
{
    AUTO_SESSION_RECORD SessionRecord session = { 0 };
    AUTO_ERROR Error *error = NULL;

    if (!sessions_get(call->context, port->org_id, port->sandbox_id, id, &session, &error))
        return error->kind == ERR_NOT_FOUND ? is_for_other_port(err) : error_move(err, &error);
    if (session.target_port != port->port)
        return is_for_other_port(err);
    if (session.state >= SESSION_CLOSED)
        return error_set(err, ERR_UNAUTHORIZED, "the port's session was revoked or has expired");
    *out = session;
    session = (SessionRecord){ 0 };
    return true;
}

static bool check_token(ApiCall *call, const PortRequest *port, const char *token,
                        SessionRecord *session, Error **err)
{
    AttachGrant grant;

    if (text_after(token, AUTH_ATTACH_PREFIX))
        return auth_attach_find(call->auth, token, &grant, err) &&
               api_admit_derived(call, grant.credential_id, err) &&
               load_session(call, port, grant.session_id, session, err);
    AUTO_ERROR Error *failure = NULL;
    return api_admit(call, token, SURFACE_NATIVE, err) &&
           ((id_equal(call->caller.org_id, port->org_id) &&
             !sandboxes_is_hidden(call->context, AUDIENCE_OF(call->caller), port->sandbox_id,
                                  &failure)) ||
            (failure ? error_move(err, &failure) : is_for_other_port(err)));
}

/* All sandboxes are one site to a browser, so SameSite does not keep one's page from using the
 * cookie of another. A link may still be followed. */
static bool is_from_own_page(const HttpRequest *request)
{
    const char *origin = http_header(request, "Origin");
    const char *site = http_header(request, "Sec-Fetch-Site");
    const char *scheme = proxy_is_secure(request) ? "https://" : "http://";

    if (text_equal(site, "same-origin") || text_equal(site, "none"))
        return true;
    if (origin)
        return strcasecmp(text_after(origin, scheme) ?: "", http_header(request, "Host")) == 0;
    return !site || (text_equal(http_header(request, "Sec-Fetch-Dest"), "document") &&
                     text_equal(http_method(request), "GET"));
}

static bool is_pass(ApiCall *call, const PortRequest *port, const char *cookie,
                    SessionRecord *session)
{
    const char *value = text_after(text_after(cookie, cookie_name(call)) ?: "", "=");
    AUTO_FREE char *parts = xstrdup(value);
    char *rest = parts;
    Id id = id_of(strsep(&rest, "."));
    Id credential_id = id_of(strsep(&rest, "."));

    if (!value || !id_is_set(id) || !id_is_set(credential_id))
        return false;
    Pass pass = pass_of(call, id, credential_id);
    return strlen(value) == strlen(pass.text) && !sodium_memcmp(value, pass.text, strlen(value)) &&
           api_admit_derived(call, credential_id, NULL) &&
           load_session(call, port, id, session, NULL);
}

/* Each is tried, since a neighbour's script can add one of the same name. */
static bool check_cookie(ApiCall *call, const PortRequest *port, SessionRecord *session,
                         Error **err)
{
    const char *list;

    for (size_t i = 0; (list = http_header_at(call->http, "Cookie", i)); i++) {
        while (list) {
            AUTO_FREE char *cookie = list_take(&list, ';');
            if (is_pass(call, port, cookie, session))
                return is_from_own_page(call->http) ||
                       error_set(err, ERR_FORBIDDEN,
                                 "a private port's cookie does not count for another origin");
        }
    }
    return error_set(err, ERR_UNAUTHORIZED,
                     "this port is private: send a token in Authorization or " PORT_TOKEN_HEADER
                     ", or open it with ?" PORT_TOKEN_KEY "= and the token of a port session");
}

static bool authenticate(ApiCall *call, const PortRequest *port, SessionRecord *session,
                         Error **err)
{
    const char *in_query = api_query(call, PORT_TOKEN_KEY);
    const char *bearer = api_bearer(call);
    AUTO_FREE char *offered = api_offered_token(call);
    const char *token = in_query ?: http_header(call->http, PORT_TOKEN_HEADER) ?: offered;

    if (in_query && !text_after(in_query, AUTH_ATTACH_PREFIX))
        return error_set(err, ERR_INVALID,
                         "URLs end up in histories, so " PORT_TOKEN_KEY
                         " takes only the token of a port session");
    if (!token && bearer && auth_may_be_credential(call->auth, bearer))
        token = bearer;
    return token ? check_token(call, port, token, session, err)
                 : check_cookie(call, port, session, err);
}

static bool swap_for_cookie(ApiCall *call, const ProxyTarget *target, const SessionRecord *session)
{
    HttpRequest *http = call->http;
    Filter filter = proxy_filter(call, target);
    AUTO_BUFFER Buffer location = { 0 };
    AUTO_FREE char *cookie = xasprintf(
        "%s=%s; Path=/; Max-Age=%lld; HttpOnly; SameSite=Lax%s", cookie_name(call),
        pass_of(call, session->id, call->caller.credential_id).text,
        (session->expires_at - clock_wall()) / SECOND, proxy_is_secure(http) ? "; Secure" : "");

    /* With the host, or a path that begins with two slashes would name another. */
    buffer_printf(&location, "//%s%s", http_header(http, "Host"), target->path);
    filter_query(&filter, http_raw_query(http), &location);
    http_add_header(http, "Location", buffer_text(&location));
    http_add_header(http, "Set-Cookie", cookie);
    http_add_header(http, "Cache-Control", "no-store");
    http_reply(http, 303, NULL, (Bytes){ 0 });
    return true;
}

/* Strangers can hold these for any time, and a few sandboxes' worth would shut out the API. */
bool proxy_forward_public(ApiCall *call, const ProxyTarget *target, Error **err)
{
    static atomic_int in_flight;

    if (!api_admit_stranger(call, target->port.org_id, err))
        return false;
    bool is_served =
        ++in_flight <= PUBLIC_REQUESTS_MAX
            ? proxy_forward(call, target, err)
            : error_set(err, ERR_RATE_LIMITED,
                        "all public ports together have at most %d connections at once",
                        PUBLIC_REQUESTS_MAX);
    in_flight--;
    return is_served;
}

static bool serve(ApiCall *call, Error **err)
{
    ProxyTarget target = { .port = { .needs_open = true }, .path = http_path(call->http) };
    AUTO_SESSION_RECORD SessionRecord session = { 0 };
    AUTO_ATTACHMENT Attachment *attachment = NULL;
    PortRequest *port = &target.port;
    PortRecord record;

    if (!domain_parse(http_header(call->http, "Host"), domain_name(), &port->port,
                      &port->sandbox_id))
        return error_set(err, ERR_NOT_FOUND, "no open port has this host name");
    if (*target.path != '/')
        return error_set(err, ERR_INVALID, "the request's path must begin with a slash");
    if (!ports_find_open(call->context, port->sandbox_id, port->port, &record, &port->org_id, err))
        return false;
    port->needs_public = record.is_public;
    if (record.is_public)
        return proxy_forward_public(call, &target, err);
    if (!authenticate(call, port, &session, err))
        return false;
    if (!id_is_set(session.id))
        return proxy_forward(call, &target, err);

    if (api_query(call, PORT_TOKEN_KEY) && text_equal(http_method(call->http), "GET") &&
        !http_wants_upgrade(call->http, NULL))
        return swap_for_cookie(call, &target, &session);
    port->attachment = attachment = attachment_open(call->context, &session, ATTACH_PASSING, err);
    return attachment && proxy_forward(call, &target, err);
}

static bool claims(const HttpRequest *request, void *service)
{
    (void)service;
    return domain_covers(http_header(request, "Host"), domain_name());
}

static bool locate(ApiCall *call, Id *node, Error **err)
{
    int64_t port;
    Id id;

    return !domain_parse(http_header(call->http, "Host"), domain_name(), &port, &id) ||
           custody_locate(call->context, id, node, err);
}

void host_proxy_add(Api *api, Service *service)
{
    static const ApiGate gate = { claims,
                                  locate,
                                  { .access = API_PUBLIC, .shape = API_NESTED, .handler = serve } };
    api_add_gate(api, &gate, service);
}
