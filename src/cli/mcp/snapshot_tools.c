/* Snapshots have no label: one with a label would outlive its sandbox, and could take the place of
 * someone else's of that name. */
#include "cli/interrupt.h"
#include "cli/mcp/tool_call.h"
#include "cli/mcp/upkeep.h"
#include "cli/sandbox/capture.h"
#include "cli/sandbox/lookup.h"

/* The operation's result. A cancel does not cut it short, so that what it makes is on the roster.
 */
static json_t *capture(ToolCall *call, const char *verb, json_t *request, Error **err)
{
    AUTO_JSON json_t *sandbox =
        upkeep_look_at(call->bounds->roster, call->client, call->sandbox_id, err);
    if (!sandbox)
        return NULL;
    AUTO_FREE char *reason = capture_why_no_memory(call->client, sandbox);

    json_object_set_new(request, "memory", json_boolean(!reason));
    interrupt_hold();
    return client_act(call->client, call->sandbox_id, verb, request, err);
}

static const char *contents_of(const json_t *request)
{
    return json_get_bool(request, "memory") ? "files and running processes"
                                            : "files, but no processes or variables";
}

static bool discard(Client *client, const char *snapshot_id, Error **err)
{
    AUTO_FREE char *path = xasprintf("/v1/snapshots/%s", snapshot_id);
    AUTO_ERROR Error *failure = NULL;
    AUTO_REPLY Reply reply = { 0 };

    return client_send(client, (Transfer){ "DELETE", .url = path }, &reply, &failure) ||
           failure->kind == ERR_NOT_FOUND || error_move(err, &failure);
}

bool tool_snapshot_sandbox(ToolCall *call, Error **err)
{
    AUTO_JSON json_t *request = json_object();
    AUTO_JSON json_t *result = capture(call, "checkpoint", request, err);
    const char *id =
        result ? client_get_id(result, "snapshot_id", snapshot_kind.prefix, err) : NULL;

    if (!id)
        return false;
    if (!roster_add_snapshot(call->bounds->roster, call->sandbox_id, id))
        return discard(call->client, id, err) &&
               error_set(err, ERR_INVALID,
                         "a sandbox may have %d snapshots; make room with delete_snapshot",
                         ROSTER_SNAPSHOTS_MAX);
    tool_call_say_json(call,
                       json_pack("{ss ss}", "snapshot_id", id, "holds", contents_of(request)));
    return true;
}

bool tool_restore_snapshot(ToolCall *call, Error **err)
{
    const char *id = json_get_text(call->arguments, "snapshot_id");
    AUTO_JSON json_t *request = json_pack("{ss sb}", "snapshot_name", id, "auto_restart", true);
    AUTO_JSON json_t *result = client_act(call->client, call->sandbox_id, "rollback", request, err);

    if (result)
        tool_call_say(call, "%s is back at %s.", call->sandbox_id, id);
    return result != NULL;
}

bool tool_delete_snapshot(ToolCall *call, Error **err)
{
    const char *id = json_get_text(call->arguments, "snapshot_id");

    if (!discard(call->client, id, err))
        return false;
    roster_forget_snapshot(call->bounds->roster, id);
    tool_call_say(call, "Deleted %s.", id);
    return true;
}

/* The children have their parent's network policy, profiles, size and idle policy. */
bool tool_fork_sandbox(ToolCall *call, Error **err)
{
    size_t count = (size_t)json_get_int(call->arguments, "count");
    AUTO_JSON json_t *request = json_pack("{sI}", "count", (json_int_t)count);
    AUTO_JSON json_t *made = json_array();

    if (!tool_call_reserve(call, count, err))
        return false;
    AUTO_JSON json_t *result = capture(call, "fork", request, err);
    for (size_t i = 0; i < count; i++) {
        const json_t *child = json_array_get(json_object_get(result, "results"), i);
        const char *id = client_get_id(child, "sandbox_id", sandbox_kind.prefix, NULL);
        roster_settle(call->bounds->roster, id);
        if (id)
            json_array_append_new(made, json_string(id));
        else if (result)
            client_refusal(child, 0, err);
    }
    if (json_array_size(made))
        tool_call_say_json(call,
                           json_pack("{sO ss}", "sandbox_ids", made, "hold", contents_of(request)));
    return json_array_size(made) == count ||
           error_wrap(err, "made %zu of %zu copies", json_array_size(made), count);
}
