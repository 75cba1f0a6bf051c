/* Organizations, users and keys. */
#include "cli/admin/session.h"
#include "cli/commands.h"
#include "cli/terminal.h"

/* Takes the reply, and prints its member or with --json all of it. */
static bool print_made(const Settings *settings, json_t *reply, const char *key, Error **err)
{
    AUTO_JSON json_t *owned = reply;

    return owned && (settings->json ? print_json(owned, err)
                                    : print_line(json_get_text(owned, key) ?: "", err));
}

static bool list_orgs(Client *client, const Settings *settings, Error **err)
{
    static const Column columns[] = {
        { "ID", "id" }, { "SLUG", "slug" }, { "NAME", "name" }, { "DISABLED", "disabled" }, { 0 }
    };
    AUTO_JSON json_t *orgs = admin_call(client, "GET", NULL, err, "/orgs");
    return admin_print(settings, orgs, columns, err);
}

static bool add_org(Client *client, const Settings *settings, Error **err)
{
    json_t *body = json_pack("{so so}", "name", json_text(OPERAND(settings, 0)), "slug",
                             json_text(settings->admin.slug));
    return print_made(settings, admin_call(client, "POST", body, err, "/orgs"), "slug", err);
}

static bool set_disabled(Client *client, const Settings *settings, bool disabled, Error **err)
{
    AUTO_JSON json_t *org = admin_find_org(client, OPERAND(settings, 0), err);

    return org && print_made(settings,
                             admin_call(client, "PATCH", json_pack("{sb}", "disabled", disabled),
                                        err, "/orgs/%s", json_get_text(org, "id")),
                             "slug", err);
}

static bool disable_org(Client *client, const Settings *settings, Error **err)
{
    return set_disabled(client, settings, true, err);
}

static bool enable_org(Client *client, const Settings *settings, Error **err)
{
    return set_disabled(client, settings, false, err);
}

static bool list_users(Client *client, const Settings *settings, Error **err)
{
    static const Column columns[] = {
        { "ID", "id" },     { "EMAIL", "email" },       { "ORG", "org" },
        { "ROLE", "role" }, { "NAME", "display_name" }, { 0 }
    };
    AUTO_JSON json_t *users = admin_gather(client, settings->admin.org, "users", err);
    return admin_print(settings, users, columns, err);
}

static json_t *user_fields(const Settings *settings, Error **err)
{
    json_t *password = settings->admin.sets_password ? admin_read_password(err) : json_null();

    return password ? json_pack("{so so so}", "password", password, "role",
                                json_text(settings->admin.role), "display_name",
                                json_text(settings->admin.name))
                    : NULL;
}

static bool add_user(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *org = admin_find_org(client, settings->admin.org, err);
    json_t *body = org ? user_fields(settings, err) : NULL;

    if (!body)
        return false;
    json_object_set_new(body, "email", json_text(OPERAND(settings, 0)));
    return print_made(
        settings, admin_call(client, "POST", body, err, "/orgs/%s/users", json_get_text(org, "id")),
        "id", err);
}

static bool set_user(Client *client, const Settings *settings, Error **err)
{
    if (!settings->admin.sets_password && !settings->admin.role && !settings->admin.name)
        return error_set(err, ERR_INVALID, "give --role, --name or --password");
    AUTO_JSON json_t *user = admin_find_user(client, OPERAND(settings, 0), err);
    json_t *body = user ? user_fields(settings, err) : NULL;

    return body && print_made(settings,
                              admin_call(client, "PATCH", body, err, "/users/%s",
                                         json_get_text(user, "id")),
                              "id", err);
}

static bool remove_user(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *user = admin_find_user(client, OPERAND(settings, 0), err);
    const char *id = json_get_text(user, "id");
    AUTO_JSON json_t *reply = id ? admin_call(client, "DELETE", NULL, err, "/users/%s", id) : NULL;

    return reply && print_line(id, err);
}

static bool list_keys(Client *client, const Settings *settings, Error **err)
{
    static const Column columns[] = { { "ID", "id" },
                                      { "NAME", "name" },
                                      { "ORG", "org" },
                                      { "SURFACES", "allowed_surfaces" },
                                      { "LAST USED", "last_used_at" },
                                      { "EXPIRES", "expires_at" },
                                      { "REVOKED", "revoked_at" },
                                      { 0 } };
    AUTO_JSON json_t *keys = admin_gather(client, settings->admin.org, "api-keys", err);
    return admin_print(settings, keys, columns, err);
}

static bool add_key(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *user = admin_find_user(client, OPERAND(settings, 0), err);
    int64_t lifetime = settings->admin.lifetime;

    if (!user)
        return false;
    json_t *surfaces = json_array();
    for (size_t i = 0; i < settings->admin.surfaces.count; i++)
        json_array_append_new(surfaces, json_text(settings->admin.surfaces.items[i]));
    json_t *body = json_pack("{so so sO so sb}", "name", json_text(OPERAND(settings, 1)),
                             "allowed_surfaces", surfaces, "user_id", json_object_get(user, "id"),
                             "expires_at", json_timestamp(lifetime ? clock_wall() + lifetime : 0),
                             "federation", settings->admin.federation);
    return print_made(settings,
                      admin_call(client, "POST", body, err, "/orgs/%s/api-keys",
                                 json_get_id(user, "org_id").text),
                      "secret", err);
}

static bool revoke_key(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *keys = admin_gather(client, NULL, "api-keys", err);
    Id id = id_of(OPERAND(settings, 0));

    for (size_t i = 0; id_is_set(id) && i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        if (!id_equal(json_get_id(key, "id"), id))
            continue;
        AUTO_JSON json_t *reply = admin_call(client, "DELETE", NULL, err, "/orgs/%s/api-keys/%s",
                                             json_get_id(key, "org_id").text, id.text);
        return reply && print_line(id.text, err);
    }
    /* What was typed may be the secret itself. */
    return keys &&
           error_set(err, ERR_NOT_FOUND, "no key has that id; `berth admin keys` lists them");
}

int command_admin_orgs(const Settings *settings, Error **err)
{
    return admin_run(settings, list_orgs, err);
}

int command_admin_add_org(const Settings *settings, Error **err)
{
    return admin_run(settings, add_org, err);
}

int command_admin_disable_org(const Settings *settings, Error **err)
{
    return admin_run(settings, disable_org, err);
}

int command_admin_enable_org(const Settings *settings, Error **err)
{
    return admin_run(settings, enable_org, err);
}

int command_admin_users(const Settings *settings, Error **err)
{
    return admin_run(settings, list_users, err);
}

int command_admin_add_user(const Settings *settings, Error **err)
{
    return admin_run(settings, add_user, err);
}

int command_admin_set_user(const Settings *settings, Error **err)
{
    return admin_run(settings, set_user, err);
}

int command_admin_rm_user(const Settings *settings, Error **err)
{
    return admin_run(settings, remove_user, err);
}

int command_admin_keys(const Settings *settings, Error **err)
{
    return admin_run(settings, list_keys, err);
}

int command_admin_add_key(const Settings *settings, Error **err)
{
    return admin_run(settings, add_key, err);
}

int command_admin_revoke_key(const Settings *settings, Error **err)
{
    return admin_run(settings, revoke_key, err);
}
