#include "cli/mcp/tool_call.h"
#include "cli/mcp/upkeep.h"

bool tool_create_sandbox(ToolCall *call, Error **err)
{
    const char *snapshot_id = json_get_text(call->arguments, "snapshot_id");
    AUTO_CREATION Creation creation = { .client = call->client };

    if (!tool_call_reserve(call, 1, err))
        return false;
    bool runs =
        bounds_prepare(call->bounds, snapshot_id, &creation, err) && creation_run(&creation, err);
    /* One that has failed and cannot be deleted still counts. */
    bool exists = runs || !creation_undo(&creation, NULL);
    roster_settle(call->bounds->roster, exists ? creation.id : NULL);
    if (runs)
        tool_call_say_json(call, json_pack("{ss ss* ss}", "sandbox_id", creation.id, "template",
                                           json_get_text(creation.request, "template"), "network",
                                           call->bounds->network));
    return runs;
}

bool tool_list_sandboxes(ToolCall *call, Error **err)
{
    json_t *entries = upkeep_survey(call->bounds->roster, call->client, err);

    if (entries)
        tool_call_say_json(call, json_pack("{so sI}", "sandboxes", entries, "max_sandboxes",
                                           (json_int_t)call->bounds->settings->mcp.max_sandboxes));
    return entries != NULL;
}

bool tool_delete_sandbox(ToolCall *call, Error **err)
{
    if (!client_delete_sandbox(call->client, call->sandbox_id, err))
        return false;
    roster_forget(call->bounds->roster, call->sandbox_id);
    tool_call_say(call, "Deleted %s.", call->sandbox_id);
    return true;
}
