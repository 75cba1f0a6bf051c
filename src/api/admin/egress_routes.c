/* Organizations' ceilings, and the profiles of existing sandboxes. */
#include "api/admin/routes.h"
#include "api/call.h"
#include "api/space/network_request.h"
#include "auth/directory.h"
#include "sandbox/egress/egress.h"

#define CEILING "/orgs/{org_id}/egress-ceiling"

static bool find_org(const ApiCall *call, Id *out, Error **err)
{
    AUTO_JSON json_t *org =
        api_param_id(call, "org_id", "", out, err) ? auth_org_get(call->auth, *out, err) : NULL;
    return org != NULL;
}

static bool get_ceiling(ApiCall *call, Error **err)
{
    Id org_id;
    return find_org(call, &org_id, err) &&
           api_reply(call, 200, egress_ceiling_get(call->context, org_id, err));
}

static bool set_ceiling(ApiCall *call, Error **err)
{
    Fields body;
    Id org_id;

    if (!find_org(call, &org_id, err) || !api_body(call, &body, err))
        return false;
    AUTO_JSON json_t *rules = read_egress_rules(&body, err);
    return rules && egress_ceiling_set(call->context, org_id, rules, err) &&
           api_reply(call, 200, TAKE(rules));
}

static bool remove_ceiling(ApiCall *call, Error **err)
{
    Id org_id;
    return find_org(call, &org_id, err) && egress_ceiling_set(call->context, org_id, NULL, err) &&
           api_reply_empty(call);
}

static bool apply_profile(ApiCall *call, Error **err)
{
    int64_t count = egress_profile_apply(call->context, api_param(call, "name"), err);
    return count >= 0 &&
           api_reply(call, 200, json_pack("{sI}", "updated_sandboxes", (json_int_t)count));
}

static const ApiRoute routes[] = {
    { "GET", CEILING, API_ADMIN, API_PLAIN, get_ceiling },
    { "PUT", CEILING, API_ADMIN, API_PLAIN, set_ceiling },
    { "DELETE", CEILING, API_ADMIN, API_PLAIN, remove_ceiling },
    { "POST", "/egress-profiles/{name}:apply", API_ADMIN, API_PLAIN, apply_profile },
};

void admin_add_egress_routes(Api *api, Service *service)
{
    api_add_routes(api, "/admin/api/v1", routes, COUNT_OF(routes), service);
}
