#include "api/access.h"

#include <string.h>

#include "api/call.h"
#include "api/internal.h"
#include "base/utf8.h"

static bool names_an_owner(const ApiCall *call)
{
    return http_header(call->http, FEDERATED_ORG_HEADER) ||
           http_header(call->http, FEDERATED_USER_HEADER);
}

static bool check_federation(const ApiCall *call, const Caller *caller, Error **err)
{
    return caller->may_federate || !names_an_owner(call) ||
           error_set(err, ERR_FORBIDDEN, "only an integration key may act for a federated owner");
}

static bool read_federated(const ApiCall *call, const char *name, const char **out, Error **err)
{
    const char *value = *out = http_header(call->http, name);

    if (value && *value && strlen(value) <= FEDERATED_ID_MAX &&
        !utf8_has_control(bytes_of_text(value)) && !http_header_at(call->http, name, 1))
        return true;
    error_fill(err, ERR_INVALID,
               "a federated owner needs " FEDERATED_ORG_HEADER " and " FEDERATED_USER_HEADER
               ", each once and with 1 to %d bytes",
               FEDERATED_ID_MAX);
    return error_detail(err, "field", name);
}

static bool read_owner(ApiCall *call, Error **err)
{
    const char *org;
    const char *user;

    if (!names_an_owner(call))
        return true;
    if (!read_federated(call, FEDERATED_ORG_HEADER, &org, err) ||
        !read_federated(call, FEDERATED_USER_HEADER, &user, err))
        return false;
    call->caller.owner_id = auth_owner_id(call->caller.org_id, org, user);
    return true;
}

bool api_admit(ApiCall *call, const char *token, Surface surface, Error **err)
{
    return auth_identify(call->auth, token, surface, &call->caller, err) &&
           check_federation(call, &call->caller, err) && read_owner(call, err) &&
           auth_hold(call->auth, &call->hold, &call->caller, err);
}

/* Clients send their headers everywhere. The token opens one thing, so an owner adds nothing. */
bool api_admit_derived(ApiCall *call, Id credential_id, Error **err)
{
    Caller source;

    if (!auth_recall(call->auth, credential_id, &source, err) ||
        !check_federation(call, &source, err))
        return false;
    call->caller = (Caller){ .org_id = source.org_id, .credential_id = credential_id };
    return auth_hold(call->auth, &call->hold, &source, err);
}

bool api_admit_attach(ApiCall *call, const char *token, Id session_id, Error **err)
{
    AttachGrant grant;

    return auth_attach_find(call->auth, token, &grant, err) &&
           api_admit_derived(call, grant.credential_id, err) &&
           (id_equal(grant.session_id, session_id) ||
            error_set(err, ERR_FORBIDDEN, "the attach token is for another session"));
}

bool api_admit_stranger(ApiCall *call, Id org_id, Error **err)
{
    return auth_hold(call->auth, &call->hold, &(Caller){ .org_id = org_id }, err);
}

bool api_bind_token(const ApiCall *call, const Token *token, Error **err)
{
    return auth_attach_bind(call->auth, token, call->caller.credential_id, err);
}

static bool check_management(ApiCall *call, Error **err)
{
    const char *token = api_bearer(call);

    if (!token)
        return error_set(err, ERR_UNAUTHORIZED,
                         "send an API key or a login token as \"Authorization: Bearer TOKEN\"");
    return api_admit(call, token, SURFACE_NATIVE, err);
}

/* A key that leaks must not be able to make more keys, or users. */
static bool check_login(const ApiCall *call, bool has_role, const char *role, Error **err)
{
    return (has_role && !id_is_set(call->caller.key_id)) ||
           error_set(err, ERR_FORBIDDEN, "this route needs the login token of %s", role);
}

static bool check_role(const ApiCall *call, Error **err)
{
    const Caller *caller = &call->caller;

    if (call->route->access == API_ADMIN)
        return check_login(call, caller->is_operator, "an admin of the managing organization", err);
    if (call->route->access == API_ORG_ADMIN)
        return check_login(call, caller->is_admin, "an admin", err);
    return check_login(call, true, "a user", err);
}

static bool check_admin(ApiCall *call, Error **err)
{
    if (!check_management(call, err) || !check_role(call, err))
        return false;
    api_audit_begin(call);
    return true;
}

static bool check_e2b_key(ApiCall *call, Error **err)
{
    const char *key = http_header(call->http, "X-API-Key") ?: api_bearer(call);

    if (!key)
        return error_set(err, ERR_UNAUTHORIZED, "send an API key as X-API-Key");
    return api_admit(call, text_after(key, "e2b_") ?: key, SURFACE_ECW, err);
}

static bool read_session_id(ApiCall *call, Error **err)
{
    static const char *const prefixes[] = { "proc_", "term_", "watch_", "port_", "proto_" };

    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (api_param_id(call, "session_id", prefixes[i], &call->session_id, NULL))
            return true;
    }
    return error_set(err, ERR_INVALID, "session_id must be a prefix such as proc_ and a UUID");
}

static bool check_session(ApiCall *call, Error **err)
{
    static const char *const token_keys[] = { "token", "access_token", "data_plane_token" };

    /* URLs end up in logs and histories. */
    for (size_t i = 0; i < COUNT_OF(token_keys); i++) {
        if (api_query(call, token_keys[i]))
            return error_set(err, ERR_INVALID,
                             "the query must not hold %s: send the token in Authorization",
                             token_keys[i]);
    }
    return read_session_id(call, err);
}

static bool check_attach(ApiCall *call, Error **err)
{
    if (!check_session(call, err))
        return false;
    const char *token = api_bearer(call);
    if (!token)
        return error_set(err, ERR_UNAUTHORIZED,
                         "send the session's attach token as \"Authorization: Bearer TOKEN\"");
    return api_admit_attach(call, token, call->session_id, err);
}

static bool check_level(ApiCall *call, Error **err)
{
    switch (call->route->access) {
    case API_PUBLIC:
        return true;
    case API_MANAGEMENT:
        return check_management(call, err);
    case API_LOGIN:
    case API_ORG_ADMIN:
        return check_management(call, err) && check_role(call, err);
    case API_ADMIN:
        return check_admin(call, err);
    case API_ATTACH:
        return check_attach(call, err);
    case API_SESSION:
        return check_session(call, err);
    case API_E2B_KEY:
        return check_e2b_key(call, err);
    }
    return error_set(err, ERR_INTERNAL, "the route names no access level");
}

bool access_check(ApiCall *call, Error **err)
{
    const Api *api = call->api;
    return check_level(call, err) && (!api->check || api->check(call, api->check_context, err));
}

bool access_confirm(ApiCall *call, Error **err)
{
    Caller now;

    if (!api_needs_login(call->route->access))
        return true;
    if (!auth_recall(call->auth, call->caller.credential_id, &now, err))
        return false;
    call->caller.is_admin = now.is_admin;
    call->caller.is_operator = now.is_operator;
    return check_role(call, err);
}
