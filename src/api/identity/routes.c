#include "api/identity/routes.h"

#include "api/audit.h"
#include "api/client_address.h"
#include "api/identity/accounts.h"
#include "api/page.h"
#include "auth/audit.h"
#include "auth/directory.h"
#include "auth/login.h"

bool account_org(const ApiCall *call, Id *out, Error **err)
{
    *out = call->caller.org_id;
    return call->route->access != API_ADMIN || api_param_id(call, "org_id", "", out, err);
}

bool account_text(const Fields *body, const char *key, FieldNeed need, const char **out,
                  Error **err)
{
    return field_text(body, key, need, 0, SIZE_MAX, out, err);
}

/* {"user","org"} and one more member. */
static json_t *describe(Auth *auth, const Caller *caller, const char *key, const char *value,
                        Error **err)
{
    AUTO_JSON json_t *user = auth_user_get(auth, caller->user_id, err);
    AUTO_JSON json_t *org = user ? auth_org_get(auth, caller->org_id, err) : NULL;

    return org ? json_pack("{ss sO sO}", key, value, "user", user, "org", org) : NULL;
}

static bool log_in(ApiCall *call, Error **err)
{
    ClientAddress client = api_client_address(call);
    LoginAttempt attempt = { .place = client.place };
    Fields body;
    Token token;

    if (!api_body(call, &body, err) ||
        !field_text(&body, "email", FIELD_REQUIRED, 0, AUTH_EMAIL_MAX, &attempt.email, err) ||
        !field_text(&body, "password", FIELD_REQUIRED, 0, AUTH_PASSWORD_MAX, &attempt.password,
                    err) ||
        !auth_login(call->auth, &attempt, &token, &call->caller, err))
        return false;
    http_add_header(call->http, "Cache-Control", "no-store");
    return api_reply(call, 200, describe(call->auth, &call->caller, "token", token.text, err));
}

static bool log_out(ApiCall *call, Error **err)
{
    return auth_logout(call->auth, &call->caller, err) && api_reply_empty(call);
}

static bool change_password(ApiCall *call, Error **err)
{
    const char *current = NULL;
    const char *password = NULL;
    Fields body;

    api_audit_target(call, call->caller.user_id.text);
    return api_body(call, &body, err) &&
           field_text(&body, "current_password", FIELD_REQUIRED, 0, AUTH_PASSWORD_MAX, &current,
                      err) &&
           account_text(&body, "password", FIELD_REQUIRED, &password, err) &&
           auth_change_password(call->auth, &call->caller, current, password, err) &&
           api_reply_empty(call);
}

static bool get_me(ApiCall *call, Error **err)
{
    json_t *me = describe(call->auth, &call->caller, "substrate", "space", err);

    json_object_set_new(me, "is_operator", json_boolean(call->caller.is_operator));
    return api_reply(call, 200, me);
}

bool account_get_cluster(ApiCall *call, Error **err)
{
    return api_reply(call, 200, auth_cluster(call->auth, err));
}

/* If it is missing or empty, *out stays. */
static bool read_query_id(const ApiCall *call, const char *key, Id *out, Error **err)
{
    const char *text = api_query(call, key);

    if (!text || !*text || id_parse(text, out))
        return true;
    error_fill(err, ERR_INVALID, "%s must be a hyphenated UUID", key);
    return error_detail(err, "field", key);
}

bool account_list_events(ApiCall *call, Error **err)
{
    const char *action = api_query(call, "action");
    AuditFilter filter = { .action = action && *action ? action : NULL };
    Page page;

    if (call->route->access != API_ADMIN)
        filter.org_id = call->caller.org_id;
    else if (!read_query_id(call, "org_id", &filter.org_id, err))
        return false;
    if (!read_query_id(call, "before", &filter.before, err) || !api_page(call, "audit", &page, err))
        return false;
    filter.limit = page.limit;
    return api_reply(call, 200, audit_list(call->auth, &filter, err));
}

static const ApiRoute routes[] = {
    { "POST", "/sessions", API_PUBLIC, API_PLAIN, log_in },
    { "DELETE", "/session", API_MANAGEMENT, API_FLAT, log_out },
    { "GET", "/me", API_MANAGEMENT, API_FLAT, get_me },
    { "GET", "/cluster", API_MANAGEMENT, API_FLAT, account_get_cluster },
    { "PUT", "/password", API_LOGIN, API_FLAT, change_password },
    { "POST", "/api-keys", API_LOGIN, API_FLAT, account_create_key },
    { "GET", "/api-keys", API_LOGIN, API_FLAT, account_list_keys },
    { "DELETE", "/api-keys/{key_id}", API_LOGIN, API_FLAT, account_revoke_key },
    { "POST", "/users", API_ORG_ADMIN, API_FLAT, account_create_user },
    { "GET", "/users", API_ORG_ADMIN, API_FLAT, account_list_users },
    { "PATCH", "/users/{user_id}", API_ORG_ADMIN, API_FLAT, account_change_user },
    { "DELETE", "/users/{user_id}", API_ORG_ADMIN, API_FLAT, account_delete_user },
    { "GET", "/audit-events", API_ORG_ADMIN, API_FLAT, account_list_events },
};

void identity_add_routes(Api *api)
{
    api_add_routes(api, "/auth/v1", routes, COUNT_OF(routes), NULL);
}
