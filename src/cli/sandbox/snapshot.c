/* `berth snapshot`, `berth rollback` and `berth fork`. */
#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/sandbox/capture.h"
#include "cli/sandbox/lookup.h"
#include "cli/sandbox/requests.h"
#include "cli/terminal.h"

/* Where there is no memory to take, the disk alone is what can be meant. That is said. */
static json_t *capture(Client *client, const Settings *settings, const char *verb, json_t *request,
                       Error **err)
{
    AUTO_JSON json_t *sandbox = lookup_sandbox(client, settings->operands.items[0], err);

    if (!sandbox)
        return NULL;
    AUTO_FREE char *reason = settings->disk_only ? NULL : capture_why_no_memory(client, sandbox);

    json_object_set_new(request, "memory", json_boolean(!settings->disk_only && !reason));
    json_t *result = client_act(client, json_get_text(sandbox, "id"), verb, request, err);
    if (result && reason)
        say("took the files but no processes, as with --disk-only: %s", reason);
    return result;
}

static bool take_snapshot(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *request = json_object();
    const char *label = settings->operands.count > 1 ? settings->operands.items[1] : NULL;

    if (!request_set_text(request, "label", label, err))
        return false;
    AUTO_JSON json_t *result = capture(client, settings, "checkpoint", request, err);
    const char *id =
        result ? client_get_id(result, "snapshot_id", snapshot_kind.prefix, err) : NULL;
    if (!id || !settings->json)
        return id && print_line(id, err);

    AUTO_FREE char *path = xasprintf("/v1/snapshots/%s", id);
    AUTO_JSON json_t *view = client_call(client, (Transfer){ "GET", .url = path }, err);
    return view && print_json(view, err);
}

int command_snapshot(const Settings *settings, Error **err)
{
    return exit_status(connection_use(settings, take_snapshot, err));
}

static bool roll_back(Client *client, const Settings *settings, Error **err)
{
    char *const *words = settings->operands.items;
    AUTO_FREE char *id = lookup_sandbox_id(client, words[0], err);
    AUTO_FREE char *snapshot = id ? lookup_snapshot_id(client, id, words[1], err) : NULL;

    if (!snapshot)
        return false;
    AUTO_JSON json_t *request =
        json_pack("{ss sb}", "snapshot_name", snapshot, "auto_restart", true);
    AUTO_JSON json_t *result = client_act(client, id, "rollback", request, err);
    if (!result || !settings->json)
        return result && print_line(words[0], err);

    AUTO_JSON json_t *view = lookup_sandbox(client, id, err);
    return view && print_json(view, err);
}

int command_rollback(const Settings *settings, Error **err)
{
    return exit_status(connection_use(settings, roll_back, err));
}

static bool print_children(const json_t *children, Error **err)
{
    const json_t *child;
    size_t index;

    json_array_foreach (children, index, child) {
        const char *id = json_get_text(child, "sandbox_id");
        if (id && !print_line(id, err))
            return false;
    }
    return true;
}

static bool fork_sandbox(Client *client, const Settings *settings, Error **err)
{
    AUTO_JSON json_t *request = json_pack("{sI}", "count", (json_int_t)settings->count);
    bool all_made = true;
    const json_t *child;
    size_t index;

    if (!request_set_pairs(request, "metadata", &settings->run.labels, err))
        return false;
    AUTO_JSON json_t *result = capture(client, settings, "fork", request, err);
    const json_t *children = json_object_get(result, "results");
    if (!json_is_array(children))
        return result && error_set(err, ERR_PRECONDITION, "the server's reply lists no children");

    json_array_foreach (children, index, child) {
        AUTO_ERROR Error *failure = NULL;
        if (json_get_text(child, "sandbox_id"))
            continue;
        all_made = client_refusal(child, 0, &failure);
        say("child %zu: %s", index + 1, failure->text);
    }
    return (settings->json ? print_json(children, err) : print_children(children, err)) && all_made;
}

int command_fork(const Settings *settings, Error **err)
{
    return exit_status(connection_use(settings, fork_sandbox, err));
}
