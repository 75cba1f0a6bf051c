#include "cli/sandbox/forward.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/file.h"
#include "cli/uplink.h"

#define RENEWAL_TIME (12 * HOUR)
#define LINGER_TIME (5 * SECOND)

enum { PIECE = 64 * KIB, BACKLOG_MAX = 4 * PIECE };

/* Neither direction waits for the other: each reads only once its last piece has gone. */
typedef struct {
    Uplink uplink;
    int local;
    Buffer to_local;
    bool is_attached;
    bool local_ended;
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
        if ((events[1].revents & (POLLERR | POLLHUP)) ||
            (relay->to_local.len && !write_local(relay)) ||
            ((events[1].revents & POLLIN) && !read_local(relay)))
            break;
    }
    return true;
}

/* Closing a socket with unread bytes resets it, and the peer may lose the end of its reply. */
static void linger(int fd)
{
    int64_t deadline = deadline_in(LINGER_TIME);
    uint8_t unwanted[4 * KIB];

    shutdown(fd, SHUT_WR);
    while (clock_monotonic() < deadline && fd_wait(fd, POLLIN, deadline) &&
           read(fd, unwanted, sizeof unwanted) > 0) {
    }
}

static json_t *request_session(const Forward *forward, Id key, Error **err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/port-sessions", forward->sandbox_id);
    AUTO_JSON json_t *request =
        json_pack("{si ss}", "port", forward->guest_port, "protocol", "tcp");

    return client_call(forward->client,
                       (Transfer){ "POST", path, .body = request, .idempotency_key = key.text },
                       err);
}

bool forward_renew(Forward *forward, Error **err)
{
    if (clock_wall() < forward->renew_at)
        return true;
    Id key = id_new();
    AUTO_JSON json_t *session = request_session(forward, key, err);
    const char *id = session ? client_get_id(session, "id", "port_", err) : NULL;

    if (!id)
        return false;
    free(forward->session_id);
    forward->session_id = xstrdup(id);
    forward->key = key;
    forward->renew_at = clock_wall() + RENEWAL_TIME;
    return true;
}

bool forward_connection(const Forward *forward, int fd, Error **err)
{
    AUTO_JSON json_t *session = request_session(forward, forward->key, err);
    const char *token = session ? client_get_token(session, err) : NULL;
    Relay relay = { .local = fd };

    bool relayed =
        token && uplink_open(&relay.uplink, forward->client, forward->session_id, token, "", err) &&
        relay_bytes(&relay, err);
    uplink_close(&relay.uplink);
    buffer_free(&relay.to_local);
    if (relayed)
        linger(fd);
    return relayed;
}

void forward_close(Forward *forward)
{
    AUTO_FREE char *id = TAKE(forward->session_id);
    Client *client = forward->client;
    AUTO_REPLY Reply reply = { 0 };

    if (!id || (client->relocate && !client->relocate(client, NULL)))
        return;
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/sessions/%s", forward->sandbox_id, id);
    client_send(client, (Transfer){ "DELETE", .url = path }, &reply, NULL);
}
