/* Commands, their output, and their processes. */
#include <signal.h>

#include "api/access.h"
#include "api/space/process_events.h"
#include "api/space/requests.h"
#include "api/space/views.h"
#include "http/stream.h"

enum { PROCESS_ID_MAX = 128, SIGNAL_MAX = 64 };

bool space_create_command(ApiCall *call, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord wanted = { .org_id = call->caller.org_id };
    AUTO_COMMAND_RECORD CommandRecord created = { 0 };
    bool attaches = api_accepts_events(call);
    StreamOpening opening = { .status = 201 };
    Idempotency idempotency;
    Fields body;
    Token token;

    if (!space_sandbox_id(call, &wanted.sandbox_id, err) || !api_body(call, &body, err) ||
        !read_command(&body, &wanted, err) ||
        (attaches && !space_last_event_id(call, &opening.last_event_id, err)))
        return false;
    if (attaches && wanted.pty)
        return field_fail(&body, "pty", err, ERR_INVALID, "needs a WebSocket, not an event stream");

    AUTO_JSON json_t *request = members_to_json(command_members, &wanted);
    if (!api_idempotency(call, request, &idempotency, err) ||
        !commands_create(call->context, &wanted, &idempotency, &created, &token, err) ||
        !api_bind_token(call, &token, err))
        return false;
    AUTO_JSON json_t *view = command_view(&created, &token);
    if (!attaches)
        return api_reply(call, 201, TAKE(view));
    opening.lead = view;
    SessionRecord session = session_of_command(&created);
    AUTO_ATTACHMENT Attachment *attachment =
        attachment_open(call->context, &session, ATTACH_SHARED, err);
    return attachment && process_events_serve(call, created.id, attachment, opening, err);
}

typedef struct {
    ApiCall *call;
    Collector *collector;
} History;

/* With a token while it runs, which is how an inherited command can be followed. */
static bool list_command(const void *item, void *context)
{
    const CommandRecord *record = item;
    const History *history = context;
    Token token;

    bool has_token =
        record->state == COMMAND_OPEN && !record->is_revoked &&
        auth_attach_issue(history->call->auth, record->org_id, record->id, &token, NULL) &&
        api_bind_token(history->call, &token, NULL);
    return collector_add(history->collector, record->id,
                         command_view(record, has_token ? &token : NULL));
}

bool space_list_commands(ApiCall *call, Error **err)
{
    AUTO_COLLECTOR Collector collector = { 0 };
    History history = { call, &collector };
    Id sandbox_id;

    return space_visible_sandbox(call, &sandbox_id, err) &&
           collector_open(&collector, call, "commands", err) &&
           commands_list(call->context, call->caller.org_id, sandbox_id,
                         collector_cursor(&collector), collector.page.limit + 1, list_command,
                         &history, err) &&
           collector_reply(&collector, call);
}

static bool find_command(ApiCall *call, CommandRecord *out, Error **err)
{
    Id sandbox_id;
    Id id;

    return api_param_id(call, "command_id", PROCESS_PREFIX, &id, err) &&
           space_visible_sandbox(call, &sandbox_id, err) &&
           commands_get(call->context, call->caller.org_id, sandbox_id, id, out, err);
}

bool space_get_command(ApiCall *call, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord record = { 0 };
    Token token;

    return find_command(call, &record, err) &&
           auth_attach_issue(call->auth, record.org_id, record.id, &token, err) &&
           api_bind_token(call, &token, err) && api_reply(call, 200, command_view(&record, &token));
}

static bool read_stream_name(const ApiCall *call, OutputStream *out, Error **err)
{
    const char *name = api_query(call, "stream");

    *out = text_equal(name, "stderr") ? STREAM_STDERR : STREAM_STDOUT;
    if (!name || *out == STREAM_STDERR || text_equal(name, "stdout"))
        return true;
    error_fill(err, ERR_INVALID, "stream must be stdout or stderr");
    return error_detail(err, "field", "stream");
}

static bool read_follow(const ApiCall *call, bool *out, Error **err)
{
    const char *value = api_query(call, "follow");

    *out = text_equal(value, "true");
    if (!value || *out || text_equal(value, "false"))
        return true;
    error_fill(err, ERR_INVALID, "follow must be true or false");
    return error_detail(err, "field", "follow");
}

/* Raw bytes have no last frame, so a reply that lacks the end of the output is cut. */
static bool check_followed(Stream *stream, bool was_lost, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord command = stream_command(stream);

    return (!command.error && command.output_lost == was_lost) ||
           error_set(err, ERR_CONFLICT, "the command's output broke off");
}

bool space_command_output(ApiCall *call, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord record = { 0 };
    OutputStream wanted;
    JournalEntry entry;
    uint64_t first;
    bool follows;

    if (!read_stream_name(call, &wanted, err) || !read_follow(call, &follows, err) ||
        !find_command(call, &record, err))
        return false;
    AUTO_STREAM Stream *stream = stream_open(call->context, record.org_id, record.id,
                                             follows ? STREAM_FOLLOW : STREAM_SO_FAR, err);
    if (!stream)
        return false;

    bool is_whole = stream_seek(stream, 1, &first) == SEEK_EXACT && !record.output_lost;
    http_add_header(call->http, "X-Output-Truncated", is_whole ? "false" : "true");
    http_set_write_timeout(call->http, service_settings(call->context)->stream_stall);
    http_stream_begin(call->http, 200, "application/octet-stream");
    for (int64_t deadline = 0;;) {
        ReadResult result = stream_read(stream, deadline, &entry, err);
        if (result == READ_FAILED || result == READ_END)
            return result == READ_END &&
                   (!follows || check_followed(stream, record.output_lost, err));
        if (result == READ_ENTRY
                ? entry.stream == wanted && !http_stream_write(call->http, entry.data)
                : !http_stream_flush(call->http) || http_client_gone(call->http) ||
                      http_is_stopping(call->http))
            return false;
        deadline = result == READ_ENTRY ? 0 : deadline_in(SINK_WAIT);
    }
}

static bool list_process(const void *item, void *collector)
{
    const CommandRecord *record = item;
    return collector_add(collector, record->id, process_view(record));
}

bool space_list_processes(ApiCall *call, Error **err)
{
    AUTO_COLLECTOR Collector collector = { 0 };
    Id sandbox_id;

    return space_sandbox_id(call, &sandbox_id, err) &&
           collector_open(&collector, call, "processes", err) &&
           processes_list(call->context, call->caller.org_id, sandbox_id,
                          collector_cursor(&collector), list_process, &collector, err) &&
           collector_reply(&collector, call);
}

/* Any short text is a well-formed process id; one that Berth did not issue gives no id. */
static bool read_process_ids(const ApiCall *call, Id *sandbox_id, Id *id, Error **err)
{
    const char *text = api_param(call, "process_id");

    *id = id_of(text_after(text, PROCESS_PREFIX));
    return space_sandbox_id(call, sandbox_id, err) &&
           (bytes_of_text(text).len <= PROCESS_ID_MAX ||
            error_set(err, ERR_INVALID, "a process id has at most %d bytes", PROCESS_ID_MAX));
}

bool space_get_process(ApiCall *call, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord record = { 0 };
    Id sandbox_id;
    Id id;

    return read_process_ids(call, &sandbox_id, &id, err) &&
           processes_get(call->context, call->caller.org_id, sandbox_id, id, &record, err) &&
           api_reply(call, 200, process_view(&record));
}

static bool send_signal(ApiCall *call, int number, Error **err)
{
    Id sandbox_id;
    Id id;

    return read_process_ids(call, &sandbox_id, &id, err) &&
           processes_signal(call->context, call->caller.org_id, sandbox_id, id, number, err) &&
           api_reply(call, 200, json_pack("{sb}", "ok", true));
}

bool space_kill_process(ApiCall *call, Error **err)
{
    return send_signal(call, SIGKILL, err);
}

bool space_signal_process(ApiCall *call, Error **err)
{
    int64_t number = 0;
    Fields body;

    return api_body(call, &body, err) &&
           field_int(&body, "signal", FIELD_REQUIRED, 1, SIGNAL_MAX, &number, err) &&
           send_signal(call, (int)number, err);
}
