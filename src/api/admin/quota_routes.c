/* Quotas and usage of organizations and users. */
#include <string.h>

#include "api/admin/service_routes.h"
#include "api/call.h"
#include "auth/directory.h"
#include "sandbox/quota/quota.h"

/* What any JSON reader holds exactly. */
#define QUOTA_MAX ((1LL << 53) - 1)

static json_t *account_view(Service *service, Id id, Error **err)
{
    Quota quota;
    Usage usage;

    if (!quota_get(service, id, &quota, err) || !quota_usage(service, id, &usage, err))
        return NULL;
    json_t *used = json_object();
    for (Resource each = 0; each < RESOURCE_COUNT; each++)
        json_object_set_new(used, resource_names[each], json_integer(usage.used.of[each]));
    return json_pack("{so so s{sI sI sI}}", "quota", quota_to_json(&quota), "used", used, "totals",
                     "sandboxes_created", (json_int_t)usage.sandboxes_created, "vcpu_seconds",
                     (json_int_t)usage.vcpu_seconds, "memory_mib_seconds",
                     (json_int_t)usage.memory_mib_seconds);
}

static bool find_account(const ApiCall *call, Id *out, Error **err)
{
    bool is_org = strstr(call->route->pattern, "{org_id}");

    if (!api_param_id(call, is_org ? "org_id" : "user_id", "", out, err))
        return false;
    AUTO_JSON json_t *found =
        is_org ? auth_org_get(call->auth, *out, err) : auth_user_get(call->auth, *out, err);
    return found != NULL;
}

static bool read_quota(const Fields *body, Quota *out, Error **err)
{
    const char *known[RESOURCE_COUNT + 3] = { [RESOURCE_COUNT] = "requests_per_second", "share" };

    *out = (Quota){ .requests_per_second = UNLIMITED, .share = UNLIMITED };
    for (Resource each = 0; each < RESOURCE_COUNT; each++) {
        known[each] = resource_names[each];
        out->most.of[each] = UNLIMITED;
        if (!field_int(body, known[each], FIELD_OPTIONAL, 0, QUOTA_MAX, &out->most.of[each], err))
            return false;
    }
    return fields_strict(body, known, err) &&
           field_int(body, "requests_per_second", FIELD_OPTIONAL, 1, REQUEST_RATE_MAX,
                     &out->requests_per_second, err) &&
           field_int(body, "share", FIELD_OPTIONAL, 1, SHARE_MAX, &out->share, err);
}

static bool get_quota(ApiCall *call, Error **err)
{
    Quota quota;
    Id id;

    return find_account(call, &id, err) && quota_get(call->context, id, &quota, err) &&
           api_reply(call, 200, quota_to_json(&quota));
}

static bool set_quota(ApiCall *call, Error **err)
{
    Fields body;
    Quota quota;
    Id id;

    return find_account(call, &id, err) && api_body(call, &body, err) &&
           read_quota(&body, &quota, err) && quota_set(call->context, id, &quota, err) &&
           api_reply(call, 200, quota_to_json(&quota));
}

static bool get_usage(ApiCall *call, Error **err)
{
    Id id;
    return find_account(call, &id, err) &&
           api_reply(call, 200, account_view(call->context, id, err));
}

static bool get_own_usage(ApiCall *call, Error **err)
{
    if (id_is_set(call->caller.owner_id))
        return error_set(err, ERR_FORBIDDEN,
                         "a federated owner cannot see the organization's usage");
    return api_reply(call, 200,
                     json_pack("{so so}", "org",
                               account_view(call->context, call->caller.org_id, err), "user",
                               account_view(call->context, call->caller.user_id, err)));
}

static const ApiRoute routes[] = {
    { "GET", "/orgs/{org_id}/quota", API_ADMIN, API_PLAIN, get_quota },
    { "PUT", "/orgs/{org_id}/quota", API_ADMIN, API_PLAIN, set_quota },
    { "GET", "/orgs/{org_id}/usage", API_ADMIN, API_PLAIN, get_usage },
    { "GET", "/users/{user_id}/quota", API_ADMIN, API_PLAIN, get_quota },
    { "PUT", "/users/{user_id}/quota", API_ADMIN, API_PLAIN, set_quota },
    { "GET", "/users/{user_id}/usage", API_ADMIN, API_PLAIN, get_usage },
};

void admin_add_quota_routes(Api *api, Service *service)
{
    static const ApiRoute own = { "GET", "/usage", API_MANAGEMENT, API_FLAT, get_own_usage };

    api_add_routes(api, "/admin/api/v1", routes, COUNT_OF(routes), service);
    api_add_routes(api, "/v1", &own, 1, service);
    api_add_routes(api, "/api/v1", &own, 1, service);
}
