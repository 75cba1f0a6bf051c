#include "api/space/session_socket.h"

#include <assert.h>

#include "http/stream.h"

#define PING_TIME (15 * SECOND)
/* Behind input that is not being read, only a write finds out that the client has gone. */
#define PING_TIME_UNREAD SECOND
/* With this much unsent, even frames that need only a short answer are left unread. */
#define BACKLOG_MAX ((size_t)(4 * MIB))

bool socket_end(SessionSocket *socket, const char *reason, WebSocketCode code)
{
    if (!socket->closed_reason) {
        socket->closed_reason = reason;
        socket->close_code = code;
    }
    return false;
}

static const char *detail_of(const Error *error, const char *key)
{
    for (size_t i = 0; i < error->detail_count; i++) {
        if (text_equal(error->details[i].key, key))
            return error->details[i].value;
    }
    return NULL;
}

bool socket_fail(SessionSocket *socket, const Error *error)
{
    const char *reason = detail_of(error, "reason");
    bool is_code = text_equal(reason, "session_already_attached") ||
                   text_equal(reason, "too_many_attached_streams");
    const char *code = is_code                               ? reason
                       : text_equal(reason, "session_ended") ? "session_not_found"
                       : error->kind == ERR_NOT_READY        ? "session_not_ready"
                       : error->kind == ERR_INTERNAL         ? "internal"
                                                             : "backend_stream_error";

    if (socket->attachment && attachment_is_revoked(socket->attachment))
        return socket_end(socket, "revoked", WEBSOCKET_NORMAL);
    sink_send_error(&socket->sink, code, error);
    return socket_end(socket, "error",
                      error->kind == ERR_INTERNAL ? WEBSOCKET_INTERNAL : WEBSOCKET_POLICY);
}

void socket_refuse(SessionSocket *socket, const char *code, int64_t seq, const char *message)
{
    sink_send_frame(&socket->sink, "error", 0,
                    json_pack("{ss so sb so*}", "code", code, "message", json_text(message),
                              "retryable", false, "seq", seq < 0 ? NULL : json_integer(seq)));
}

void socket_accept(SessionSocket *socket, const char *type, int64_t seq)
{
    sink_send_frame(&socket->sink, type, 0, json_pack("{sI}", "seq", (json_int_t)seq));
}

void socket_refuse_frame(SessionSocket *socket, const ClientFrame *frame)
{
    if (frame->type == FRAME_RESIZE)
        socket_refuse(socket, "resize_not_supported", -1, "this session has no terminal");
    else
        socket_refuse(socket, "input_not_supported", frame->seq,
                      "this session takes no such frame");
}

static bool may_read(const SessionSocket *socket)
{
    return !socket->closed_reason && websocket_backlog(socket->websocket) < BACKLOG_MAX;
}

/* What follows input that was refused must not be delivered, so these end the stream. */
static bool reject(SessionSocket *socket, const char *code, const char *message,
                   WebSocketCode close_code)
{
    socket_refuse(socket, code, -1, message);
    return socket_end(socket, "error", close_code);
}

bool socket_receive(SessionSocket *socket, bool takes_binary, ClientFrame *frame)
{
    AUTO_ERROR Error *fault = NULL;
    Bytes message;

    WebSocketKind kind =
        may_read(socket) ? websocket_receive(socket->websocket, &message) : WEBSOCKET_NOTHING_YET;
    if (kind == WEBSOCKET_NOTHING_YET)
        return false;
    if (kind == WEBSOCKET_CLOSED)
        return socket_end(socket, "client_closed", WEBSOCKET_NORMAL);
    if (kind == WEBSOCKET_BINARY) {
        frame->type = FRAME_BINARY;
        frame->data = message;
        return takes_binary || reject(socket, "binary_client_frames_not_supported",
                                      "send JSON in text frames", WEBSOCKET_UNSUPPORTED);
    }
    if (!client_frame_parse(message, frame, &fault))
        return reject(socket, "attach_frame_invalid", fault->text, WEBSOCKET_POLICY);

    if (!socket->attachment)
        return frame->type == FRAME_ATTACH ||
               reject(socket, "attach_required", "the first frame must be attach, with the token",
                      WEBSOCKET_POLICY);
    if (frame->type == FRAME_HEARTBEAT)
        socket_accept(socket, "control_accepted", frame->seq);
    else if (frame->type == FRAME_ATTACH)
        socket_refuse(socket, "already_attached", -1, "this WebSocket is attached already");
    else if (frame->type == FRAME_CLOSE)
        socket_end(socket, "client_closed", WEBSOCKET_NORMAL);
    return frame->type < FRAME_HEARTBEAT;
}

/* False if the client has taken nothing of the backlog for too long. */
static bool keep_alive(SessionSocket *socket, bool reads, size_t backlog_before)
{
    size_t backlog = websocket_backlog(socket->websocket);
    int64_t now = clock_monotonic();

    if (!backlog || backlog < backlog_before)
        socket->progress_at = now;
    if (!backlog && now - socket->pinged_at >= (reads ? PING_TIME : PING_TIME_UNREAD)) {
        websocket_ping(socket->websocket);
        socket->pinged_at = now;
    }
    return now - socket->progress_at < service_settings(socket->call->context)->stream_stall;
}

bool socket_await(SessionSocket *socket, bool reads, const int *others, size_t count,
                  int64_t deadline)
{
    struct pollfd watched[HTTP_WAIT_OTHERS_MAX];
    HttpRequest *http = socket->call->http;
    size_t backlog = websocket_backlog(socket->websocket);
    int64_t next_look = deadline_in(SINK_WAIT);

    assert(count < COUNT_OF(watched));
    if (socket->closed_reason)
        return false;
    for (size_t i = 0; i < count; i++)
        watched[i] = (struct pollfd){ .fd = others[i], .events = POLLIN };
    if (socket->attachment)
        watched[count++] =
            (struct pollfd){ .fd = attachment_event(socket->attachment), .events = POLLIN };

    reads = reads && may_read(socket);
    if (!websocket_wait(socket->websocket, http, reads, watched, count,
                        MIN_OF(deadline, next_look)))
        return socket_end(socket, "client_closed", WEBSOCKET_NORMAL);
    if (socket->attachment && attachment_is_revoked(socket->attachment))
        return socket_end(socket, "revoked", WEBSOCKET_NORMAL);
    if (http_is_stopping(http))
        return socket_end(socket, "backend_reconnecting", WEBSOCKET_RESTART);
    if (keep_alive(socket, reads, backlog))
        return true;
    http_set_write_timeout(http, 0);
    return socket_end(socket, "idle_timeout", WEBSOCKET_POLICY);
}

void socket_conclude(SessionSocket *socket)
{
    bool was_attached = socket->attachment != NULL;

    /* First, so that a client which sees the close can attach again at once. */
    attachment_close(&socket->attachment);
    socket_end(socket, "backend_closed", WEBSOCKET_NORMAL);
    if (was_attached)
        sink_send_closed(&socket->sink, socket->closed_reason);
    websocket_finish(socket->websocket, socket->call->http, socket->close_code);
    websocket_free(&socket->websocket);
    session_record_free(&socket->session);
}
