/* From what the operator typed to an organization, a user or a node. */
#include <strings.h>

#include "cli/admin/session.h"

/* Of the items that have a well-formed id, which is then safe in a path. */
static json_t *find(json_t *items, const char *const keys[], const char *typed, const char *noun,
                    Error **err)
{
    AUTO_JSON json_t *owned = items;

    for (const char *const *key = keys; owned && *key; key++) {
        json_t *found = NULL;
        for (size_t i = 0; i < json_array_size(owned); i++) {
            json_t *item = json_array_get(owned, i);
            if (!id_is_set(json_get_id(item, "id")) ||
                strcasecmp(json_get_text(item, *key) ?: "", typed) != 0)
                continue;
            if (found) {
                error_fill(err, ERR_CONFLICT, "more than one %s is named %s", noun, typed);
                return NULL;
            }
            found = item;
        }
        if (found)
            return json_incref(found);
    }
    if (owned)
        error_fill(err, ERR_NOT_FOUND, "there is no %s %s", noun, typed);
    return NULL;
}

json_t *admin_find_org(Client *client, const char *typed, Error **err)
{
    static const char *const keys[] = { "id", "slug", "name", NULL };
    AUTO_JSON json_t *cluster = typed ? NULL : admin_call(client, "GET", NULL, err, "/cluster");
    Id managing = json_get_id(cluster, "managing_org_id");

    return typed || cluster ? find(admin_call(client, "GET", NULL, err, "/orgs"), keys,
                                   typed ?: managing.text, "organization", err)
                            : NULL;
}

json_t *admin_gather(Client *client, const char *typed_org, const char *collection, Error **err)
{
    AUTO_JSON json_t *orgs = typed_org ? json_pack("[o]", admin_find_org(client, typed_org, err))
                                       : admin_call(client, "GET", NULL, err, "/orgs");
    AUTO_JSON json_t *all = orgs ? json_array() : NULL;

    for (size_t i = 0; i < json_array_size(orgs); i++) {
        const json_t *org = json_array_get(orgs, i);
        AUTO_JSON json_t *items = admin_call(client, "GET", NULL, err, "/orgs/%s/%s",
                                             json_get_id(org, "id").text, collection);
        if (!items)
            return NULL;
        for (size_t j = 0; j < json_array_size(items); j++)
            json_object_set(json_array_get(items, j), "org", json_object_get(org, "slug"));
        json_array_extend(all, items);
    }
    return TAKE(all);
}

json_t *admin_find_user(Client *client, const char *typed, Error **err)
{
    static const char *const keys[] = { "id", "email", NULL };
    return find(admin_gather(client, NULL, "users", err), keys, typed, "user", err);
}

json_t *admin_find_node(Client *client, const char *typed, Error **err)
{
    static const char *const keys[] = { "id", "name", NULL };
    return find(admin_call(client, "GET", NULL, err, "/nodes"), keys, typed, "node", err);
}
