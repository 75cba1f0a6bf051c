/* The audit log, and every organization's sandboxes. */
#include "base/members.h"
#include "cli/admin/session.h"
#include "cli/commands.h"
#include "cli/sandbox/lookup.h"
#include "cli/terminal.h"

/* A query that chooses --org, or all; for the caller to free. */
static char *org_filter(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *org =
        settings->admin.org ? admin_find_org(client, settings->admin.org, err) : NULL;

    return org ? xasprintf("org_id=%s", json_get_text(org, "id"))
               : xstrdup(settings->admin.org ? NULL : "");
}

static bool show_audit(Client *client, const Settings *settings, Error **err)
{
    static const Column columns[] = { { "TIME", "created_at" },
                                      { "WHO", "actor_email" },
                                      { "ACTION", "action" },
                                      { "OUTCOME", "outcome" },
                                      { "TARGET", "target" },
                                      { "FROM", "address" },
                                      { 0 } };
    AUTO_FREE char *filter = org_filter(client, settings, err);
    AUTO_FREE char *action = transfer_escape(settings->admin.action ?: "");
    AUTO_JSON json_t *events =
        filter ? admin_call(client, "GET", NULL, err, "/audit-events?limit=%lld&%s%s%s",
                            (long long)settings->count, filter, *action ? "&action=" : "", action)
               : NULL;
    return admin_print(settings, events, columns, err);
}

static json_t *all_sandboxes(Client *client, const Settings *settings, Error **err)
{
    AUTO_FREE char *filter = org_filter(client, settings, err);
    AUTO_FREE char *path =
        filter ? xasprintf("/admin/api/v1/sandboxes%s%s", *filter ? "?" : "", filter) : NULL;
    return path ? lookup_list(client, &sandbox_kind, path, err) : NULL;
}

static bool list_sandboxes(Client *client, const Settings *settings, Error **err)
{
    static const Column columns[] = { { "ID", "id" },
                                      { "NAME", "name" },
                                      { "STATE", "state" },
                                      { "USER", "email" },
                                      { "ORG", "org" },
                                      { "CREATED", "created_at" },
                                      { 0 } };
    AUTO_JSON json_t *sandboxes = all_sandboxes(client, settings, err);
    AUTO_JSON json_t *users =
        sandboxes ? admin_gather(client, settings->admin.org, "users", err) : NULL;
    AUTO_JSON json_t *by_id = json_object();

    for (size_t i = 0; i < json_array_size(users); i++) {
        json_t *user = json_array_get(users, i);
        json_object_set(by_id, json_get_id(user, "id").text, user);
    }
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        json_t *sandbox = json_array_get(sandboxes, i);
        const json_t *user = json_object_get(by_id, json_get_id(sandbox, "user_id").text);
        json_object_set(sandbox, "email", json_object_get(user, "email"));
        json_object_set(sandbox, "org", json_object_get(user, "org"));
    }
    return users && admin_print(settings, sandboxes, columns, err);
}

static bool force(Client *client, const Settings *settings, Error **err)
{
    static const char *const verbs[] = { "suspend", "stop", "kill", "delete", NULL };
    const char *verb = OPERAND(settings, 0);

    if (name_index(verbs, verb) < 0)
        return error_set(err, ERR_INVALID, "\"%s\" is not suspend, stop, kill or delete", verb);
    AUTO_JSON json_t *sandboxes = all_sandboxes(client, settings, err);
    for (size_t i = 1; sandboxes && i < settings->operands.count; i++) {
        const char *id =
            json_get_text(lookup_match(&sandbox_kind, sandboxes, OPERAND(settings, i), err), "id");
        AUTO_JSON json_t *reply =
            id ? admin_call(client, "POST", NULL, err, "/sandboxes/%s:force-%s", id, verb) : NULL;
        if (!reply || !print_line(id, err))
            return false;
    }
    return sandboxes != NULL;
}

int command_admin_audit(const Settings *settings, Error **err)
{
    return admin_run(settings, show_audit, err);
}

int command_admin_sandboxes(const Settings *settings, Error **err)
{
    return admin_run(settings, list_sandboxes, err);
}

int command_admin_force(const Settings *settings, Error **err)
{
    return admin_run(settings, force, err);
}
