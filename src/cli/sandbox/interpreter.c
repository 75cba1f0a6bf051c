#include "cli/sandbox/interpreter.h"

#include <string.h>

#define EVENT_MAX (256 * MIB)

typedef struct {
    InterpreterHandler *handle;
    void *context;
    bool has_ended;
} Execution;

static bool take_line(Execution *execution, Bytes line, Error **err)
{
    AUTO_JSON json_t *event = json_loadb((const char *)line.data, line.len,
                                         JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    const char *type = json_get_text(event, "type");

    if (!type)
        return error_set(err, ERR_INVALID, "the interpreter has sent a line that is no event");
    execution->has_ended |= text_equal(type, "end_of_execution");
    return execution->handle(event, line, execution->context, err);
}

static bool read_events(Body *body, void *execution, Error **err)
{
    AUTO_BUFFER Buffer line = { 0 };

    for (Bytes piece, part; body_read(body, &piece, err);) {
        if (!piece.len)
            return true;
        for (const uint8_t *end; (end = memchr(piece.data, '\n', piece.len));) {
            bytes_take(&piece, (size_t)(end - piece.data) + 1, &part);
            buffer_add(&line, part.data, part.len);
            if (!take_line(execution, buffer_bytes(&line), err))
                return false;
            buffer_truncate(&line, 0);
        }
        buffer_add(&line, piece.data, piece.len);
        if (line.len > EVENT_MAX)
            return error_set(err, ERR_TOO_LARGE, "a result is over %lld MiB", EVENT_MAX / MIB);
    }
    return false;
}

bool interpreter_run(Client *client, const char *sandbox_id, const json_t *request,
                     InterpreterHandler *handle, void *context, Error **err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s:run_code", sandbox_id);
    Execution execution = { handle, context, .has_ended = false };
    Transfer transfer = { "POST", path, .body = request, .reader = read_events,
                          .context = &execution };
    AUTO_REPLY Reply reply = { 0 };

    if (client_send(client, transfer, &reply, err))
        return execution.has_ended ||
               error_set(err, ERR_UNAVAILABLE, "the interpreter's answer broke off");
    /* The interpreter refuses in plain text. */
    if (reply.status / 100 == 4 && reply.body.len && *reply.body.data != '{')
        error_fill(err, ERR_PRECONDITION, "%.1000s", buffer_text(&reply.body));
    return false;
}
