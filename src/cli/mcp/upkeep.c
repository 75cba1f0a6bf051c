#include "cli/mcp/upkeep.h"

#include "base/log.h"
#include "cli/connection.h"

#define DELETE_TIME (5 * MINUTE)

static const char *id_at(const json_t *entries, size_t index)
{
    return json_get_text(json_array_get(entries, index), "sandbox_id");
}

json_t *upkeep_look_at(Roster *roster, Client *client, const char *sandbox_id, Error **err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s", sandbox_id);
    json_t *view = client_call(client, (Transfer){ "GET", .url = path }, err);

    if (!view && (*err)->kind == ERR_NOT_FOUND)
        roster_forget(roster, sandbox_id);
    return view;
}

json_t *upkeep_survey(Roster *roster, Client *client, Error **err)
{
    AUTO_JSON json_t *entries = roster_list(roster);
    AUTO_JSON json_t *left = json_array();
    json_t *entry;
    size_t index;

    json_array_foreach (entries, index, entry) {
        AUTO_ERROR Error *failure = NULL;
        AUTO_JSON json_t *view = upkeep_look_at(roster, client, id_at(entries, index), &failure);
        if (view) {
            json_object_set(entry, "state", json_object_get(view, "state"));
            json_array_append(left, entry);
        } else if (failure->kind != ERR_NOT_FOUND) {
            error_move(err, &failure);
            return NULL;
        }
    }
    return TAKE(left);
}

static bool renew(Client *client, const char *sandbox_id, const json_t *body, Error **err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s:set_timeout", sandbox_id);
    Id key = id_new();
    AUTO_JSON json_t *reply = client_call(
        client, (Transfer){ "POST", path, .body = body, .idempotency_key = key.text }, err);

    return reply != NULL;
}

void upkeep_renew(const Bounds *bounds)
{
    AUTO_JSON json_t *entries = roster_list(bounds->roster);
    AUTO_JSON json_t *body =
        json_pack("{sO}", "timeout", json_object_get(bounds->request, "idle_timeout"));
    AUTO_ERROR Error *failure = NULL;

    if (!json_array_size(entries))
        return;
    AUTO_CONNECTION Connection connection;
    bool is_open = connection_open(&connection, bounds->settings, false, &failure);
    for (size_t i = 0; is_open && i < json_array_size(entries); i++) {
        if (!renew(&connection.client, id_at(entries, i), body, &failure))
            log_debug("renew %s: %s", id_at(entries, i), failure->text);
    }
}

/* All are asked for before any is awaited, since a client kills its server within seconds. */
static bool delete_each(Client *client, const json_t *entries, Error **err)
{
    AUTO_JSON json_t *pending = json_array();
    bool all_gone = true;

    for (size_t i = 0; i < json_array_size(entries); i++) {
        AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s", id_at(entries, i));
        AUTO_ERROR Error *failure = NULL;
        Id key = id_new();
        json_array_append_new(
            pending, client_call(client, (Transfer){ "DELETE", path, .idempotency_key = key.text },
                                 &failure));
        if (failure && failure->kind == ERR_UNAVAILABLE)
            return error_move(err, &failure);
        if (failure && failure->kind != ERR_NOT_FOUND)
            all_gone = error_move(err, &failure);
    }
    for (size_t i = 0; i < json_array_size(pending); i++)
        all_gone &= client_await(client, json_array_get(pending, i), deadline_in(DELETE_TIME), err);
    return all_gone;
}

bool upkeep_delete_all(const Bounds *bounds, Error **err)
{
    AUTO_JSON json_t *entries = roster_list(bounds->roster);

    if (!json_array_size(entries))
        return true;
    for (size_t i = 0; i < json_array_size(entries); i++)
        roster_forget(bounds->roster, id_at(entries, i));
    AUTO_CONNECTION Connection connection;
    return (connection_open(&connection, bounds->settings, false, err) &&
            delete_each(&connection.client, entries, err)) ||
           error_wrap(err, "delete the sandboxes, which are left to expire in %s",
                      json_get_text(bounds->request, "idle_timeout"));
}
