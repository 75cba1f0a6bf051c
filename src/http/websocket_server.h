/* A WebSocket on a request's connection. */
#pragma once

#include "http/upgrade.h"
#include "http/websocket.h"

/* Answers the handshake, or fails before any reply. `protocol` is one that was offered, or NULL. */
WebSocket *websocket_accept(HttpRequest *request, const char *protocol, size_t message_max,
                            Error **err);
/* Flushes, and waits until some of the backlog has gone, one of the others is ready, the deadline
 * passes or, if `reads`, there is input. False if the client has gone. */
bool websocket_wait(WebSocket *socket, HttpRequest *request, bool reads, struct pollfd *others,
                    size_t count, int64_t deadline);
/* Closes with that code, unless it is closed, and sends the backlog while that makes progress. */
void websocket_finish(WebSocket *socket, HttpRequest *request, WebSocketCode code);
