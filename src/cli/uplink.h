/* A WebSocket to a session. libcurl makes the connection, with its TLS and proxies. */
#pragma once

#include <poll.h>

#include "cli/client.h"
#include "cli/tunnel.h"
#include "http/websocket.h"

typedef struct {
    Tunnel *tunnel;
    Buffer early; /* what came right behind the handshake */
    WebSocket *websocket;
} Uplink;

/* Fails as client_send does. `query` is "" or "?...". Close it either way, and do not move it. */
bool uplink_open(Uplink *uplink, Client *client, const char *session_id, const char *token,
                 const char *query, Error **err);
void uplink_close(Uplink *uplink);

/* Takes the frame. */
void uplink_send_json(Uplink *uplink, json_t *frame);
/* Flushes, and waits until the socket or one of the others is ready, a signal comes or the deadline
 * passes. The first of `events` is filled in here. */
bool uplink_wait(Uplink *uplink, bool reads, struct pollfd *events, size_t count, int64_t deadline,
                 Error **err);
