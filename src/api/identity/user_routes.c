#include "api/audit.h"
#include "api/identity/accounts.h"
#include "auth/directory.h"

bool account_create_user(ApiCall *call, Error **err)
{
    NewUser user = { 0 };
    int role = ROLE_MEMBER;
    Fields body;
    Id org_id;

    if (!account_org(call, &org_id, err) || !api_body(call, &body, err) ||
        !account_text(&body, "email", FIELD_REQUIRED, &user.email, err) ||
        !account_text(&body, "password", FIELD_OPTIONAL, &user.password, err) ||
        !account_text(&body, "display_name", FIELD_OPTIONAL, &user.display_name, err) ||
        !field_enum(&body, "role", FIELD_OPTIONAL, auth_role_names, &role, err))
        return false;
    user.role = (Role)role;
    return api_reply(call, 201, auth_user_create(call->auth, org_id, &user, err));
}

bool account_list_users(ApiCall *call, Error **err)
{
    Id org_id;
    return account_org(call, &org_id, err) &&
           api_reply(call, 200, auth_user_list(call->auth, org_id, err));
}

/* The path's {user_id}. To all but an operator, another organization's is missing. */
static bool find_user(const ApiCall *call, Id *out, Error **err)
{
    AUTO_JSON json_t *user =
        api_param_id(call, "user_id", "", out, err) ? auth_user_get(call->auth, *out, err) : NULL;

    return user && (call->route->access == API_ADMIN ||
                    id_equal(json_get_id(user, "org_id"), call->caller.org_id) ||
                    error_set(err, ERR_NOT_FOUND, "no such user"));
}

bool account_get_user(ApiCall *call, Error **err)
{
    Id id;
    return find_user(call, &id, err) && api_reply(call, 200, auth_user_get(call->auth, id, err));
}

static bool change_user(ApiCall *call, const char *const known[], FieldNeed needs_role, Error **err)
{
    UserChange change = { .by = &call->caller };
    int role = -1;
    Fields body;
    Id id;

    if (!find_user(call, &id, err) || !api_body(call, &body, err) ||
        !fields_strict(&body, known, err) ||
        !account_text(&body, "display_name", FIELD_OPTIONAL, &change.display_name, err) ||
        !account_text(&body, "password", FIELD_OPTIONAL, &change.password, err) ||
        !field_enum(&body, "role", needs_role, auth_role_names, &role, err))
        return false;
    change.sets_role = role >= 0;
    change.role = (Role)MAX_OF(role, 0);
    if (change.password)
        api_audit_also(call, "user.reset_password");
    if (change.sets_role)
        api_audit_also(call, change.role == ROLE_ADMIN ? "user.make_admin" : "user.make_member");
    return api_reply(call, 200, auth_user_change(call->auth, id, &change, err));
}

bool account_change_user(ApiCall *call, Error **err)
{
    static const char *const known[] = { "display_name", "role", "password", NULL };
    return change_user(call, known, FIELD_OPTIONAL, err);
}

bool account_set_role(ApiCall *call, Error **err)
{
    static const char *const known[] = { "role", NULL };
    return change_user(call, known, FIELD_REQUIRED, err);
}

bool account_delete_user(ApiCall *call, Error **err)
{
    Id id;
    return find_user(call, &id, err) && auth_user_delete(call->auth, id, err) &&
           api_reply_empty(call);
}
