#include "cli/mcp/tool_call.h"

#include <string.h>

#include "api/base64.h"
#include "base/file.h"
#include "cli/connection.h"
#include "cli/interrupt.h"
#include "cli/mcp/excerpt.h"
#include "cli/mcp/upkeep.h"

enum { COMPLAINT_MAX = 1000 };

static json_t *text_block(const char *text)
{
    return json_pack("{ss so}", "type", "text", "text", json_text(text));
}

json_t *tool_failure(const char *text)
{
    return json_pack("{s[o] sb}", "content", text_block(text), "isError", true);
}

void tool_call_say(ToolCall *call, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    json_array_append_new(call->content, text_block(text));
}

void tool_call_say_json(ToolCall *call, json_t *value)
{
    AUTO_JSON json_t *owned = value;
    AUTO_FREE char *text = json_compact(owned);

    tool_call_say(call, "%s", text);
}

const char *image_type_of(Bytes data)
{
    static const struct {
        size_t offset;
        const char *mark;
        const char *type;
    } kinds[] = {
        { 0, "\x89PNG\r\n\x1a\n", "image/png" },
        { 0, "\xff\xd8\xff", "image/jpeg" },
        { 0, "GIF87a", "image/gif" },
        { 0, "GIF89a", "image/gif" },
        { 8, "WEBPVP8", "image/webp" },
    };

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        Bytes rest = data;
        Bytes found;
        if (bytes_take(&rest, kinds[i].offset, &found) &&
            bytes_take(&rest, strlen(kinds[i].mark), &found) &&
            memcmp(found.data, kinds[i].mark, found.len) == 0)
            return kinds[i].type;
    }
    return NULL;
}

bool tool_call_show(ToolCall *call, Bytes image)
{
    const char *type = image_type_of(image);
    AUTO_BUFFER Buffer encoded = { 0 };

    if (!type || image.len > IMAGE_MAX)
        return false;
    base64_encode(image, &encoded);
    json_array_append_new(call->content, json_pack("{ss ss ss}", "type", "image", "mimeType", type,
                                                   "data", buffer_text(&encoded)));
    return true;
}

void tool_call_answer(ToolCall *call)
{
    if (call->result_fd < 0)
        return;
    AUTO_JSON json_t *result =
        json_pack("{sO sb}", "content", call->content, "isError", call->has_failed);
    AUTO_FREE char *text = json_compact(result);

    if (fd_write_all(call->result_fd, text, strlen(text), NULL))
        fd_write_all(call->result_fd, "\n", 1, NULL);
    call->result_fd = -1;
}

bool tool_call_reserve(ToolCall *call, size_t count, Error **err)
{
    Roster *roster = call->bounds->roster;

    if (roster_reserve(roster, count))
        return true;
    AUTO_JSON json_t *left = upkeep_survey(roster, call->client, err);
    return left &&
           (roster_reserve(roster, count) ||
            error_set(err, ERR_INVALID,
                      "this session may have %lld sandboxes at once, so there is no room for %zu "
                      "more; use one from list_sandboxes, or make room with delete_sandbox",
                      (long long)call->bounds->settings->mcp.max_sandboxes, count));
}

/* Another's sandbox gets the same answer as one that does not exist, and the server is not asked.
 */
static bool find_target(const ToolCall *call, char **sandbox_id, Error **err)
{
    const char *sandbox = json_get_text(call->arguments, "sandbox_id");
    const char *snapshot = json_get_text(call->arguments, "snapshot_id");
    Roster *roster = call->bounds->roster;

    *sandbox_id = snapshot                      ? roster_snapshot_owner(roster, snapshot)
                  : roster_has(roster, sandbox) ? xstrdup(sandbox)
                                                : NULL;
    return *sandbox_id || !(snapshot ?: sandbox) ||
           error_set(err, ERR_INVALID,
                     "this session has no %s \"%.100s\"; list_sandboxes shows what it has, and %s "
                     "makes one",
                     snapshot ? "snapshot" : "sandbox", snapshot ?: sandbox,
                     snapshot ? "snapshot_sandbox" : "create_sandbox");
}

static const char *advice_for(ToolCall *call, const Error *failure)
{
    if (failure->kind == ERR_INVALID || interrupt_signal())
        return "";
    if (!call->client)
        return "Berth's server cannot be used. Tell the user, who has to repair that.";
    if (failure->kind == ERR_UNAVAILABLE)
        return "This may pass. Check whether the call has had its effect, and try again; if it "
               "goes on failing, tell the user.";
    if (strstr(failure->text, "(unauthorized)"))
        return "The server refuses this session's key. Tell the user.";
    if (!call->sandbox_id)
        return "The user's settings decide this. Delete sandboxes if room is lacking; otherwise "
               "tell the user.";

    AUTO_ERROR Error *absence = NULL;
    AUTO_JSON json_t *view =
        upkeep_look_at(call->bounds->roster, call->client, call->sandbox_id, &absence);
    if (!view && absence->kind == ERR_NOT_FOUND)
        return "The sandbox has been deleted. Make another with create_sandbox.";
    if (view && !text_equal(json_get_text(view, "state"), "running"))
        return "The sandbox is not running. Ask the user to start it, or use restore_snapshot or "
               "create_sandbox.";
    return failure->kind == ERR_NOT_FOUND
               ? "list_files shows which paths exist."
               : "Change the arguments, or look for the cause with run_command.";
}

/* The text may quote a guest. */
static void report(ToolCall *call, const Error *failure)
{
    AUTO_EXCERPT Excerpt excerpt = { .limit = COMPLAINT_MAX };
    AUTO_BUFFER Buffer text = { 0 };
    const char *advice = advice_for(call, failure);

    excerpt_add(&excerpt, bytes_of_text(failure->text));
    excerpt_render(&excerpt, excerpt.limit, &text);
    tool_call_say(call, "Error: %s%s%s", buffer_text(&text), *advice ? "\n" : "", advice);
    call->has_failed = true;
}

void tool_call_serve(const Bounds *bounds, const Tool *tool, json_t *arguments, int result_fd)
{
    AUTO_ERROR Error *failure = NULL;
    AUTO_JSON json_t *checked = tool_check_arguments(tool, arguments, &failure);
    AUTO_JSON json_t *content = json_array();
    AUTO_FREE char *sandbox_id = NULL;
    ToolCall call = { bounds, .arguments = checked,
                      .budget = (size_t)bounds->settings->mcp.max_output, .content = content,
                      .result_fd = result_fd };

    if (!checked || !find_target(&call, &sandbox_id, &failure)) {
        report(&call, failure);
        tool_call_answer(&call);
        return;
    }
    AUTO_CONNECTION Connection connection;
    call.sandbox_id = sandbox_id;
    call.client =
        connection_open(&connection, bounds->settings, false, &failure) ? &connection.client : NULL;
    if (!call.client || !interrupt_check(&failure) || !tool->run(&call, &failure))
        report(&call, failure);
    tool_call_answer(&call);
}
