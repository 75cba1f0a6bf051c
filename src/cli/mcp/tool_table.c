#include "cli/mcp/tool_call.h"

#define SANDBOX_ID                                                                                 \
    {                                                                                              \
        "sandbox_id", PARAMETER_TEXT, "An id from create_sandbox, fork_sandbox or list_sandboxes", \
            .is_required = true                                                                    \
    }
#define SNAPSHOT_ID                                                                                \
    {                                                                                              \
        "snapshot_id", PARAMETER_TEXT, "An id from snapshot_sandbox or list_sandboxes",            \
            .is_required = true                                                                    \
    }
#define FILE_PATH                                                                                  \
    {                                                                                              \
        "path", PARAMETER_TEXT, "Absolute, or relative to the user's home", .is_required = true    \
    }
#define TIMEOUT                                                                                    \
    {                                                                                              \
        "timeout_seconds", PARAMETER_NUMBER, "Stop it after this long",                            \
            .min = 1, .max = DAY / SECOND, .preset = 120                                           \
    }
#define VARIABLES                                                                                  \
    {                                                                                              \
        "env", PARAMETER_VARIABLES, .description = "Environment variables for this call"           \
    }
#define OFFSET_MAX (1LL << 50)

static const char *const languages[] = { "python", "javascript", "typescript", "bash", NULL };
static const char *const encodings[] = { "text", "base64", NULL };

const Tool tool_table[] = {
    { "create_sandbox", "Create a sandbox", tool_create_sandbox, EFFECT_ADDS,
      "Start an isolated Linux machine, and get the sandbox_id that the other tools need. Files "
      "and processes last from call to call, so use one sandbox for a whole task. Its image, size "
      "and network access are fixed by the user.",
      .parameters = { { "snapshot_id", PARAMETER_TEXT,
                        .description = "Start from this snapshot instead of a clean image" } } },
    { "list_sandboxes", "List sandboxes", tool_list_sandboxes, EFFECT_READS,
      .description =
          "List the sandboxes of this session, with their states, snapshots and exposed ports." },
    { "run_command",
      "Run a command",
      tool_run_command,
      EFFECT_DESTROYS,
      "Run a shell command in a sandbox, and get its exit code, stdout and stderr. Each call is a "
      "new shell (bash if there is one) with no input. The middle of a long output is left out; "
      "redirect it to a file to keep it all. To leave a server running, use `COMMAND > /tmp/log "
      "2>&1 &`.",
      { SANDBOX_ID,
        { "command", PARAMETER_TEXT, "A command line or a script", .is_required = true },
        { "cwd", PARAMETER_TEXT, .description = "The directory to start in" },
        VARIABLES,
        TIMEOUT },
      .uses_network = true },
    { "run_code",
      "Run code",
      tool_run_code,
      EFFECT_DESTROYS,
      "Run code in a sandbox as a notebook's cell: variables and imports last from call to call. "
      "Gives what it printed, the value of its last expression, and figures as images.",
      { SANDBOX_ID,
        { "code", PARAMETER_TEXT, "The source", .is_required = true },
        { "language", PARAMETER_TEXT, "The default is python", .choices = languages },
        VARIABLES,
        TIMEOUT },
      .uses_network = true },
    { "read_file", "Read a file", tool_read_file, EFFECT_READS,
      "Read a file in a sandbox. A long one comes in parts, each with the offset of the next. A "
      "PNG, JPEG, GIF or WebP file comes as an image.",
      .parameters = { SANDBOX_ID,
                      FILE_PATH,
                      { "offset", PARAMETER_NUMBER, "The byte to start at", .max = OFFSET_MAX },
                      { "length", PARAMETER_NUMBER,
                        "How many bytes; the default is all that one result holds", .min = 1,
                        .max = OFFSET_MAX },
                      { "encoding", PARAMETER_TEXT, "base64 gives the exact bytes of any file",
                        .choices = encodings } } },
    { "write_file", "Write a file", tool_write_file, EFFECT_DESTROYS,
      "Create or replace a file in a sandbox, or append to it. Missing directories are made.",
      .parameters = { SANDBOX_ID,
                      FILE_PATH,
                      { "content", PARAMETER_DATA, "What to write", .is_required = true },
                      { "encoding", PARAMETER_TEXT, "Of content; base64 is for binary data",
                        .choices = encodings },
                      { "append", PARAMETER_SWITCH,
                        .description = "Add to the file's end instead of replacing it" } } },
    { "list_files", "List files", tool_list_files, EFFECT_READS,
      "List a directory in a sandbox, one entry a line: a directory with a final /, a file with "
      "its size, a link with its target.",
      .parameters = { SANDBOX_ID,
                      { "path", PARAMETER_TEXT,
                        .description = "The directory; the default is the user's home" },
                      { "depth", PARAMETER_NUMBER, "How many levels", .min = 1, .max = 32,
                        .preset = 1 },
                      { "offset", PARAMETER_NUMBER, "How many entries to skip",
                        .max = OFFSET_MAX } } },
    { "snapshot_sandbox", "Take a snapshot", tool_snapshot_sandbox, EFFECT_ADDS,
      "Save a sandbox's files and, where the runtime can, its running processes, such as before a "
      "risky step. Go back with restore_snapshot, or give the id to create_sandbox. A snapshot is "
      "deleted with its sandbox.",
      .parameters = { SANDBOX_ID } },
    { "restore_snapshot",
      "Go back to a snapshot",
      tool_restore_snapshot,
      EFFECT_DESTROYS,
      "Take the sandbox that a snapshot was made of back to that moment. All changes since are "
      "lost.",
      { SNAPSHOT_ID },
      .is_idempotent = true },
    { "delete_snapshot",
      "Delete a snapshot",
      tool_delete_snapshot,
      EFFECT_DESTROYS,
      "Delete a snapshot. Sandboxes that were made from it are not affected.",
      { SNAPSHOT_ID },
      .is_idempotent = true },
    { "fork_sandbox", "Fork a sandbox", tool_fork_sandbox, EFFECT_ADDS,
      "Make independent copies of a sandbox, with its files and, where the runtime can, its "
      "running processes, to try several things from one state. The original is unchanged.",
      .parameters = { SANDBOX_ID,
                      { "count", PARAMETER_NUMBER, "How many copies", .min = 1,
                        .max = ROSTER_SANDBOXES_MAX, .preset = 1 } } },
    { "expose_port",
      "Expose a port",
      tool_expose_port,
      EFFECT_ADDS,
      "Make a TCP port of a sandbox reachable from the user's own machine, such as to show them a "
      "web app. Gives an address on that machine's loopback, which works until the sandbox is "
      "deleted or this session ends. Start the server with run_command.",
      { SANDBOX_ID,
        { "port", PARAMETER_NUMBER, "The port in the sandbox", true, .min = 1,
          .max = UINT16_MAX } },
      .is_idempotent = true },
    { "delete_sandbox",
      "Delete a sandbox",
      tool_delete_sandbox,
      EFFECT_DESTROYS,
      "Delete a sandbox for good, with its files, processes and snapshots.",
      { SANDBOX_ID },
      .is_idempotent = true },
    { 0 },
};
