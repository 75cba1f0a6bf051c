#include "api/admin/routes.h"

#include "api/audit.h"
#include "api/identity/accounts.h"
#include "api/internal.h"
#include "auth/directory.h"

#define ORG "/orgs/{org_id}"
#define USER "/users/{user_id}"

static bool create_org(ApiCall *call, Error **err)
{
    const char *name = NULL;
    const char *slug = NULL;
    Fields body;

    if (!api_body(call, &body, err) || !account_text(&body, "name", FIELD_REQUIRED, &name, err) ||
        !account_text(&body, "slug", FIELD_OPTIONAL, &slug, err))
        return false;
    json_t *org = auth_org_create(call->auth, name, slug, err);
    api_audit_org(call, json_get_id(org, "id"));
    return api_reply(call, 201, org);
}

static bool list_orgs(ApiCall *call, Error **err)
{
    return api_reply(call, 200, auth_org_list(call->auth, err));
}

static bool get_org(ApiCall *call, Error **err)
{
    Id org_id;
    return account_org(call, &org_id, err) &&
           api_reply(call, 200, auth_org_get(call->auth, org_id, err));
}

static bool change_org(ApiCall *call, Error **err)
{
    static const char *const known[] = { "name", "disabled", NULL };
    OrgChange change = { 0 };
    Fields body;
    Id org_id;

    if (!account_org(call, &org_id, err) || !api_body(call, &body, err) ||
        !fields_strict(&body, known, err) ||
        !account_text(&body, "name", FIELD_OPTIONAL, &change.name, err) ||
        !field_bool(&body, "disabled", FIELD_OPTIONAL, &change.disabled, err))
        return false;
    change.sets_disabled = field_get(&body, "disabled") != NULL;
    if (change.sets_disabled)
        api_audit_also(call, change.disabled ? "org.disable" : "org.enable");
    return api_reply(call, 200, auth_org_change(call->auth, org_id, &change, err));
}

static bool list_routes(ApiCall *call, Error **err)
{
    const Router *router = &call->api->router;
    json_t *all = json_array();

    (void)err;
    for (const RouterEntry *entry = router->entries; entry < router->entries + router->count;
         entry++) {
        const char *action = entry->audit.action;
        json_array_append_new(all,
                              json_pack("{ss ss ss?}", "method", entry->route->method, "path",
                                        entry->pattern, "audit_action", *action ? action : NULL));
    }
    return api_reply(call, 200, all);
}

static const ApiRoute routes[] = {
    { "GET", "/cluster", API_ADMIN, API_PLAIN, account_get_cluster },
    { "GET", "/routes", API_ADMIN, API_PLAIN, list_routes },
    { "GET", "/audit-events", API_ADMIN, API_PLAIN, account_list_events },
    { "POST", "/orgs", API_ADMIN, API_PLAIN, create_org },
    { "GET", "/orgs", API_ADMIN, API_PLAIN, list_orgs },
    { "GET", ORG, API_ADMIN, API_PLAIN, get_org },
    { "PATCH", ORG, API_ADMIN, API_PLAIN, change_org },
    { "POST", ORG "/users", API_ADMIN, API_PLAIN, account_create_user },
    { "GET", ORG "/users", API_ADMIN, API_PLAIN, account_list_users },
    { "GET", USER, API_ADMIN, API_PLAIN, account_get_user },
    { "PATCH", USER, API_ADMIN, API_PLAIN, account_change_user },
    { "DELETE", USER, API_ADMIN, API_PLAIN, account_delete_user },
    { "PUT", USER "/role", API_ADMIN, API_PLAIN, account_set_role },
    { "POST", ORG "/api-keys", API_ADMIN, API_PLAIN, account_create_key },
    { "GET", ORG "/api-keys", API_ADMIN, API_PLAIN, account_list_keys },
    { "DELETE", ORG "/api-keys/{key_id}", API_ADMIN, API_PLAIN, account_revoke_key },
};

void admin_add_routes(Api *api)
{
    api_add_routes(api, "/admin/api/v1", routes, COUNT_OF(routes), NULL);
}
