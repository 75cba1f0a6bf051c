/* The nodes of a cluster. */
#include "cli/admin/session.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/terminal.h"

static bool list_nodes(Client *client, const Settings *settings, Error **err)
{
    static const Column columns[] = { { "ID", "id" },
                                      { "NAME", "name" },
                                      { "STATE", "state" },
                                      { "SANDBOXES", "sandboxes" },
                                      { "FREE MIB", "memory_free_mib" },
                                      { "RUNTIMES", "runtimes" },
                                      { "VERSION", "version" },
                                      { "ADDRESS", "address" },
                                      { 0 } };
    AUTO_JSON json_t *nodes = admin_call(client, "GET", NULL, err, "/nodes");
    return admin_print(settings, nodes, columns, err);
}

static bool await_drained(Client *client, const char *id, Error **err)
{
    for (int64_t said = -1; interrupt_sleep(250 * MILLISECOND, err);) {
        AUTO_JSON json_t *node = admin_call(client, "GET", NULL, err, "/nodes/%s", id);
        if (!node || json_get_bool(node, "is_drained"))
            return node != NULL;
        if (!text_equal(json_get_text(node, "state"), "draining"))
            return error_set(err, ERR_CONFLICT, "the node is %s now", json_get_text(node, "state"));
        if (said != json_get_int(node, "sandboxes"))
            say("sandboxes on the node: %lld", (long long)(said = json_get_int(node, "sandboxes")));
    }
    return false;
}

static bool act(Client *client, const Settings *settings, const char *verb, Error **err)
{
    AUTO_JSON json_t *node = admin_find_node(client, OPERAND(settings, 0), err);
    const char *id = json_get_text(node, "id");
    AUTO_JSON json_t *reply =
        id ? admin_call(client, "POST", NULL, err, "/nodes/%s:%s", id, verb) : NULL;

    return reply && (!settings->wait || await_drained(client, id, err)) && print_line(id, err);
}

static bool cordon(Client *client, const Settings *settings, Error **err)
{
    return act(client, settings, "cordon", err);
}

static bool uncordon(Client *client, const Settings *settings, Error **err)
{
    return act(client, settings, "uncordon", err);
}

static bool drain(Client *client, const Settings *settings, Error **err)
{
    return act(client, settings, "drain", err);
}

static bool forget(Client *client, const Settings *settings, Error **err)
{
    return act(client, settings, "terminate", err);
}

int command_admin_nodes(const Settings *settings, Error **err)
{
    return admin_run(settings, list_nodes, err);
}

int command_admin_cordon(const Settings *settings, Error **err)
{
    return admin_run(settings, cordon, err);
}

int command_admin_uncordon(const Settings *settings, Error **err)
{
    return admin_run(settings, uncordon, err);
}

int command_admin_drain(const Settings *settings, Error **err)
{
    return admin_run(settings, drain, err);
}

int command_admin_forget(const Settings *settings, Error **err)
{
    return admin_run(settings, forget, err);
}
