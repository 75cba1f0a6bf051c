/* WebSocket messages, for a server or a client, over reads and writes that never wait.
 * wslay does the framing. Its event layer is not used: that queues without bound, and takes the
 * close code 1012 for a fault. One thread at a time. */
#pragma once

#include "base/buffer.h"

typedef struct WebSocket WebSocket;

typedef struct {
    /* How many bytes were moved, 0 if it would have to wait, or -1 at the end. */
    ssize_t (*read)(void *context, void *out, size_t size);
    ssize_t (*write)(void *context, Bytes data);
    void *context;
    bool is_client;
    size_t message_max; /* a longer one closes with WEBSOCKET_TOO_BIG */
} WebSocketConfig;

typedef enum {
    WEBSOCKET_NORMAL = 1000,
    WEBSOCKET_PROTOCOL_ERROR = 1002,
    WEBSOCKET_UNSUPPORTED = 1003,
    WEBSOCKET_NO_CODE = 1005, /* this and the next are never sent */
    WEBSOCKET_CUT = 1006,
    WEBSOCKET_NOT_UTF8 = 1007,
    WEBSOCKET_POLICY = 1008,
    WEBSOCKET_TOO_BIG = 1009,
    WEBSOCKET_INTERNAL = 1011,
    WEBSOCKET_RESTART = 1012,
} WebSocketCode;

typedef enum {
    WEBSOCKET_NOTHING_YET,
    WEBSOCKET_TEXT,
    WEBSOCKET_BINARY,
    WEBSOCKET_CLOSED,
} WebSocketKind;

enum { WEBSOCKET_ACCEPT_SIZE = 29 };

/* The Sec-WebSocket-Accept that answers a Sec-WebSocket-Key. */
void websocket_accept_key(const char *key, char out[WEBSOCKET_ACCEPT_SIZE]);

/* Once the handshake is done. */
WebSocket *websocket_new(const WebSocketConfig *config);
void websocket_free(WebSocket **socket);
#define AUTO_WEBSOCKET __attribute__((cleanup(websocket_free)))
/* Between two messages. */
void websocket_set_message_max(WebSocket *socket, size_t max);

/* The next whole message, valid until the next call and followed by a NUL. It queues the answers to
 * pings, closes and faults, so flush afterwards. */
WebSocketKind websocket_receive(WebSocket *socket, Bytes *message);
/* Whether websocket_receive may have more to give even though nothing new arrives. */
bool websocket_has_input(const WebSocket *socket);
/* After WEBSOCKET_CLOSED: the peer's code, or the one for its fault. */
int websocket_close_code(const WebSocket *socket);

/* These only queue, without limit: the caller watches the backlog. Nothing follows a close. */
void websocket_send(WebSocket *socket, WebSocketKind kind, Bytes message);
void websocket_ping(WebSocket *socket);
void websocket_close(WebSocket *socket, WebSocketCode code);

/* Writes what it can. False once a write has failed. */
bool websocket_flush(WebSocket *socket);
size_t websocket_backlog(const WebSocket *socket);
