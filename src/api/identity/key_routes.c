#include "api/audit.h"
#include "api/identity/accounts.h"
#include "auth/directory.h"

enum { SURFACE_ITEMS_MAX = 16 };

static unsigned surface_of(const json_t *name)
{
    for (unsigned bit = 0; auth_surface_names[bit]; bit++) {
        if (text_equal(json_string_value(name), auth_surface_names[bit]) &&
            !json_string_has_nul(name))
            return 1U << bit;
    }
    return 0;
}

static bool read_surfaces(const Fields *body, unsigned *out, Error **err)
{
    json_t *names = NULL;

    if (!field_array(body, "allowed_surfaces", FIELD_REQUIRED, 0, SURFACE_ITEMS_MAX, &names, err))
        return false;
    for (size_t i = 0; i < json_array_size(names); i++) {
        unsigned surface = surface_of(json_array_get(names, i));
        if (!surface)
            return field_fail(body, "allowed_surfaces", err, ERR_MALFORMED,
                              "may hold only native and ecw");
        *out |= surface;
    }
    return true;
}

static bool read_key_user(const ApiCall *call, const Fields *body, Id org_id, Id *out, Error **err)
{
    const char *text = NULL;

    if (!account_text(body, "user_id", FIELD_OPTIONAL, &text, err))
        return false;
    if (text)
        return id_parse(text, out) ||
               field_fail(body, "user_id", err, ERR_MALFORMED, "must be a hyphenated UUID");
    *out = call->caller.user_id;
    return id_equal(org_id, call->caller.org_id) ||
           field_fail(body, "user_id", err, ERR_INVALID,
                      "is required for another organization's key");
}

static bool read_expiry(const Fields *body, int64_t *out, Error **err)
{
    const char *text = NULL;

    if (!account_text(body, "expires_at", FIELD_OPTIONAL, &text, err))
        return false;
    if (text && !timestamp_parse(text, out))
        return field_fail(body, "expires_at", err, ERR_MALFORMED,
                          "must be a time such as 2030-01-31T12:00:00Z, before the year 2262");
    /* 0 would mean never. */
    if (text && *out == 0)
        *out = -1;
    return true;
}

/* A member has only their own keys. None stands for all. */
static Id sole_user(const ApiCall *call)
{
    return call->caller.is_admin ? (Id){ 0 } : call->caller.user_id;
}

static bool may_create(const Caller *caller, const NewKey *key, Error **err)
{
    if (caller->is_admin)
        return true;
    if (key->federation)
        return error_set(err, ERR_FORBIDDEN, "only an admin can create an integration key");
    return id_equal(key->user_id, caller->user_id) ||
           error_set(err, ERR_FORBIDDEN, "only an admin can create a key for another user");
}

bool account_create_key(ApiCall *call, Error **err)
{
    static const char *const known[] = { "name",       "allowed_surfaces", "user_id",
                                         "expires_at", "federation",       NULL };
    NewKey key = { .created_by = call->caller.user_id };
    Token secret;
    Fields body;
    Id org_id;

    if (!account_org(call, &org_id, err))
        return false;
    AUTO_JSON json_t *org = auth_org_get(call->auth, org_id, err);
    if (!org || !api_body(call, &body, err) || !fields_strict(&body, known, err) ||
        !account_text(&body, "name", FIELD_REQUIRED, &key.name, err) ||
        !read_surfaces(&body, &key.surfaces, err) ||
        !read_key_user(call, &body, org_id, &key.user_id, err) ||
        !read_expiry(&body, &key.expires_at, err) ||
        !field_bool(&body, "federation", FIELD_OPTIONAL, &key.federation, err) ||
        !may_create(&call->caller, &key, err))
        return false;

    json_t *created = auth_key_create(call->auth, org_id, &key, &secret, err);
    if (!created)
        return false;
    api_audit_target(call, json_get_text(created, "id"));
    http_add_header(call->http, "Cache-Control", "no-store");
    return api_reply(call, 201, json_pack("{so ss}", "api_key", created, "secret", secret.text));
}

bool account_list_keys(ApiCall *call, Error **err)
{
    Id org_id;
    return account_org(call, &org_id, err) &&
           api_reply(call, 200, auth_key_list(call->auth, org_id, sole_user(call), err));
}

bool account_revoke_key(ApiCall *call, Error **err)
{
    Id org_id;
    Id key_id;

    return account_org(call, &org_id, err) && api_param_id(call, "key_id", "", &key_id, err) &&
           auth_key_revoke(call->auth, org_id, sole_user(call), key_id, err) &&
           api_reply_empty(call);
}
