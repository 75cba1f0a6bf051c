/* One call of a tool, in the worker that serves it. */
#pragma once

#include "cli/mcp/bounds.h"
#include "cli/mcp/tools.h"

enum { IMAGE_MAX = 3 * MIB };

struct ToolCall {
    const Bounds *bounds;
    Client *client;
    const json_t *arguments; /* checked */
    const char *sandbox_id;  /* on the roster; with a snapshot_id, that snapshot's sandbox */
    size_t budget;           /* for an output or a file */
    json_t *content;
    bool has_failed; /* the tool has worked, but what it ran has not */
    int result_fd;
};

/* Writes the result to `result_fd` as one line. */
void tool_call_serve(const Bounds *bounds, const Tool *tool, json_t *arguments, int result_fd);
/* Writes it now, for a tool that has more to do afterwards. */
void tool_call_answer(ToolCall *call);

PRINTF_LIKE(2) void tool_call_say(ToolCall *call, const char *format, ...);
/* Takes the value. */
void tool_call_say_json(ToolCall *call, json_t *value);
/* The media type of an image that models take, by its first bytes; or NULL. */
const char *image_type_of(Bytes data);
/* False, with nothing added, unless it is such an image and at most IMAGE_MAX. */
bool tool_call_show(ToolCall *call, Bytes image);
/* A whole result that says what went wrong. */
json_t *tool_failure(const char *text);

/* Takes room on the roster, or tells the model how to make some. */
bool tool_call_reserve(ToolCall *call, size_t count, Error **err);

bool tool_create_sandbox(ToolCall *call, Error **err);
bool tool_list_sandboxes(ToolCall *call, Error **err);
bool tool_delete_sandbox(ToolCall *call, Error **err);
bool tool_run_command(ToolCall *call, Error **err);
bool tool_run_code(ToolCall *call, Error **err);
bool tool_read_file(ToolCall *call, Error **err);
bool tool_write_file(ToolCall *call, Error **err);
bool tool_list_files(ToolCall *call, Error **err);
bool tool_snapshot_sandbox(ToolCall *call, Error **err);
bool tool_restore_snapshot(ToolCall *call, Error **err);
bool tool_delete_snapshot(ToolCall *call, Error **err);
bool tool_fork_sandbox(ToolCall *call, Error **err);
bool tool_expose_port(ToolCall *call, Error **err);
