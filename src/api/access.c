#include "api/call.h"
#include "api/internal.h"

static bool check_management(ApiCall *call, Error **err)
{
    const char *token = api_bearer(call);

    if (!token)
        return error_set(err, ERR_UNAUTHORIZED,
                         "send an API key or a login token as \"Authorization: Bearer TOKEN\"");
    return auth_identify(call->auth, token, SURFACE_NATIVE, &call->caller, err);
}

static bool check_admin(ApiCall *call, Error **err)
{
    if (!check_management(call, err))
        return false;
    return (call->caller.is_operator && !id_is_set(call->caller.key_id)) ||
           error_set(err, ERR_FORBIDDEN,
                     "this route needs the login token of an admin of the managing organization");
}

static bool check_e2b_key(ApiCall *call, Error **err)
{
    const char *key = http_header(call->http, "X-API-Key") ?: api_bearer(call);

    if (!key)
        return error_set(err, ERR_UNAUTHORIZED, "send an API key as X-API-Key");
    return auth_identify(call->auth, text_after(key, "e2b_") ?: key, SURFACE_ECW, &call->caller,
                         err);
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
    return auth_attach_check(call->auth, token, call->session_id, &call->caller.org_id, err);
}

bool access_check(ApiCall *call, Error **err)
{
    switch (call->route->access) {
    case API_PUBLIC:
        return true;
    case API_MANAGEMENT:
        return check_management(call, err);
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
