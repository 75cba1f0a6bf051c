/* A TCP connection as binary messages. close_stdin ends the client's half, and the end of the
 * guest's half ends the stream. */
#include "api/ports/routes.h"
#include "sandbox/ports.h"

enum { PIECE_SIZE = 64 * KIB };
#define CONNECT_TIME (2 * MINUTE)

typedef struct {
    SessionSocket *socket;
    Channel *channel;
    ClientFrame frame;
    Bytes unsent; /* of that frame; no other is read meanwhile */
    Buffer piece;
    bool has_moved;
    bool is_client_done;
    bool is_guest_done;
} Bridge;

static void take_frame(Bridge *bridge)
{
    ClientFrame *frame = &bridge->frame;

    if (!socket_receive(bridge->socket, true, frame))
        return;
    bridge->has_moved = true;
    if (frame->type == FRAME_BINARY && bridge->is_client_done) {
        socket_refuse(bridge->socket, "input_not_supported", -1, "the input has been closed");
    } else if (frame->type == FRAME_BINARY) {
        bridge->unsent = frame->data;
    } else if (frame->type == FRAME_CLOSE_STDIN) {
        bridge->is_client_done = true;
        channel_end(bridge->channel);
        socket_accept(bridge->socket, "control_accepted", frame->seq);
    } else {
        socket_refuse_frame(bridge->socket, frame);
    }
}

static bool pass_to_guest(Bridge *bridge, Error **err)
{
    Bytes part;

    if (!bridge->unsent.len)
        take_frame(bridge);
    size_t room = channel_room(bridge->channel);
    if (!bridge->unsent.len || !room)
        return true;
    bytes_take(&bridge->unsent, MIN_OF(bridge->unsent.len, room), &part);
    bridge->has_moved = true;
    /* A failure shows in the read, after what the guest sent before it. */
    channel_write(bridge->channel, part, 0, NULL);
    return port_is_allowed(bridge->channel, err);
}

static bool pass_to_client(Bridge *bridge, Error **err)
{
    WebSocket *websocket = bridge->socket->websocket;
    uint8_t *room = buffer_reserve(&bridge->piece, PIECE_SIZE);
    AUTO_ERROR Error *error = NULL;

    if (!port_is_allowed(bridge->channel, err))
        return false;
    if (websocket_backlog(websocket) >= SOCKET_BACKLOG_FULL)
        return true;
    ssize_t got = channel_read(bridge->channel, room, PIECE_SIZE, 0, &error);
    if (got < 0)
        return error->kind == ERR_NOT_READY || error_move(err, &error);
    if (got > 0)
        websocket_send(websocket, WEBSOCKET_BINARY, (Bytes){ room, (size_t)got });
    bridge->is_guest_done = got == 0;
    bridge->has_moved = true;
    return true;
}

/* A client may send its last bytes and close at once. */
static void deliver_rest(Bridge *bridge)
{
    int64_t stall = service_settings(bridge->socket->call->context)->stream_stall;

    channel_end(bridge->channel);
    if (!bridge->is_guest_done)
        channel_drain(bridge->channel, deadline_in(stall), NULL);
}

static bool relay(Bridge *bridge, Error **err)
{
    SessionSocket *socket = bridge->socket;

    while (!bridge->is_guest_done) {
        int event = channel_rearm(bridge->channel);
        bridge->has_moved = false;
        if (!pass_to_guest(bridge, err) || !pass_to_client(bridge, err))
            return false;
        if (!socket_await(socket, !bridge->unsent.len, &event, 1,
                          bridge->has_moved ? 0 : NO_DEADLINE))
            break;
    }
    if (bridge->is_guest_done ||
        (websocket_close_code(socket->websocket) != WEBSOCKET_CUT &&
         text_equal(socket->closed_reason, "client_closed") && !bridge->unsent.len))
        deliver_rest(bridge);
    return true;
}

bool tcp_socket_serve(SessionSocket *socket, Error **err)
{
    const SessionRecord *session = &socket->session;

    if (!text_equal(session->target_protocol, "tcp")) {
        socket_refuse(socket, "unsupported_session_kind", -1,
                      "an http session is reached through /proxy");
        return socket_end(socket, "error", WEBSOCKET_POLICY);
    }
    PortRequest request = { .org_id = session->org_id,
                            .sandbox_id = session->sandbox_id,
                            .port = session->target_port,
                            .attachment = socket->attachment };
    AUTO_CHANNEL Channel *channel = port_connect_guest(socket->call->context, &request, err);
    Bridge bridge = { .socket = socket, .channel = channel };

    bool is_sound = channel && channel_await_opened(channel, deadline_in(CONNECT_TIME), err);
    if (is_sound) {
        sink_send_attached(&socket->sink, session);
        is_sound = relay(&bridge, err);
    }
    if (!is_sound)
        port_explain(request.port, err);
    client_frame_free(&bridge.frame);
    buffer_free(&bridge.piece);
    return is_sound;
}
