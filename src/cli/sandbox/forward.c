#include "cli/sandbox/forward.h"

#include <errno.h>
#include <sys/socket.h>

#include "cli/interrupt.h"
#include "cli/uplink.h"

enum { PIECE = 64 * KIB, BACKLOG_MAX = 4 * PIECE };

/* Neither direction waits for the other: each reads only once its last piece has gone. */
typedef struct {
    Uplink uplink;
    int local;
    Buffer to_local;
    bool is_attached;
    bool local_ended;
    bool guest_ended;
    bool is_closed;
} Relay;

static bool on_frame(Relay *relay, Bytes text, Error **err)
{
    AUTO_JSON json_t *frame = json_loadb((const char *)text.data, text.len, 0, NULL);
    const char *type = json_get_text(frame, "type");
    const char *reason = json_get_text(frame, "reason");

    if (text_equal(type, "error"))
        return client_refusal(frame, 0, err);
    relay->is_attached |= text_equal(type, "attached");
    if (!text_equal(type, "closed"))
        return true;
    relay->is_closed = true;
    return text_equal(reason, "backend_closed") || text_equal(reason, "client_closed") ||
           error_set(err, ERR_UNAVAILABLE, "the server ended the connection (%s)",
                     reason ? reason : "no reason");
}

static bool read_guest(Relay *relay, Error **err)
{
    Bytes message;
    WebSocketKind kind = websocket_receive(relay->uplink.websocket, &message);

    if (kind == WEBSOCKET_BINARY)
        buffer_add(&relay->to_local, message.data, message.len);
    if (kind != WEBSOCKET_CLOSED)
        return kind != WEBSOCKET_TEXT || on_frame(relay, message, err);
    relay->is_closed = true;
    return websocket_close_code(relay->uplink.websocket) == WEBSOCKET_NORMAL ||
           error_set(err, ERR_UNAVAILABLE, "the connection to the server was cut");
}

/* This and the next are false once the local side has gone, which is its own business. */
static bool write_local(Relay *relay)
{
    ssize_t wrote = send(relay->local, relay->to_local.data, relay->to_local.len, MSG_NOSIGNAL);

    buffer_consume(&relay->to_local, (size_t)MAX_OF(wrote, 0));
    return wrote >= 0 || errno == EAGAIN || errno == EINTR;
}

static bool read_local(Relay *relay)
{
    static uint8_t piece[PIECE];
    ssize_t got = read(relay->local, piece, sizeof piece);

    if (got > 0)
        websocket_send(relay->uplink.websocket, WEBSOCKET_BINARY, (Bytes){ piece, (size_t)got });
    relay->local_ended = got == 0;
    if (relay->local_ended)
        uplink_send_json(&relay->uplink, json_pack("{ss si}", "type", "close_stdin", "seq", 1));
    return got >= 0 || errno == EAGAIN || errno == EINTR;
}

static bool relay_bytes(Relay *relay, Error **err)
{
    while (!relay->is_closed) {
        websocket_flush(relay->uplink.websocket);
        bool reads_local = relay->is_attached && !relay->local_ended &&
                           websocket_backlog(relay->uplink.websocket) < BACKLOG_MAX;
        struct pollfd events[] = {
            { 0 },
            { relay->local, (reads_local ? POLLIN : 0) | (relay->to_local.len ? POLLOUT : 0), 0 },
        };

        if (!uplink_wait(&relay->uplink, !relay->to_local.len, events, COUNT_OF(events),
                         NO_DEADLINE, err) ||
            (!relay->to_local.len && !read_guest(relay, err)))
            return false;
        if ((events[1].revents & POLLERR) || (relay->to_local.len && !write_local(relay)) ||
            ((events[1].revents & POLLIN) && !read_local(relay)))
            break;
    }
    return true;
}

bool forward_connection(Client *client, const char *sandbox_id, int guest_port, int fd, Error **err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/port-sessions", sandbox_id);
    AUTO_JSON json_t *request = json_pack("{si ss}", "port", guest_port, "protocol", "tcp");
    Id key = id_new();
    AUTO_JSON json_t *session = client_call(
        client, (Transfer){ "POST", path, .body = request, .idempotency_key = key.text }, err);
    const char *id = session ? client_get_id(session, "id", "port_", err) : NULL;
    const char *token = id ? client_get_token(session, err) : NULL;
    Relay relay = { .local = fd };

    if (!token)
        return false;
    bool relayed =
        uplink_open(&relay.uplink, client, id, token, "", err) && relay_bytes(&relay, err);
    uplink_close(&relay.uplink);
    buffer_free(&relay.to_local);
    if (relayed)
        shutdown(fd, SHUT_WR);

    AUTO_FREE char *own_path = xasprintf("/v1/sandboxes/%s/sessions/%s", sandbox_id, id);
    AUTO_REPLY Reply reply = { 0 };
    interrupt_hold();
    client_send(client, (Transfer){ "DELETE", .url = own_path }, &reply, NULL);
    return relayed;
}
