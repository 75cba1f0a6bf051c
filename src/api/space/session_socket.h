/* A session's WebSocket: what every kind of session does with it in the same way. */
#pragma once

#include "api/space/handlers.h"
#include "http/websocket_server.h"
#include "sandbox/sessions.h"

enum {
    SOCKET_MESSAGE_MAX = 2 * MIB,
    UNAUTHENTICATED_MESSAGE_MAX = 4 * KIB,
    SOCKET_BACKLOG_FULL = 256 * KIB, /* send no more of a stream's data until there is less */
    UNAUTHENTICATED_SOCKETS_MAX = 128,
};
#define SOCKET_ATTACH_TIME (10 * SECOND)

typedef struct {
    ApiCall *call;
    WebSocket *websocket;
    EventSink sink; /* for JSON frames */
    SessionRecord session;
    Attachment *attachment;

    const char *closed_reason; /* set once the stream is to end */
    WebSocketCode close_code;
    int64_t pinged_at;
    int64_t progress_at;
} SessionSocket;

/* Sends `closed` and closes, for the reason given to socket_end or else "backend_closed". */
void socket_conclude(SessionSocket *socket);

/* The first reason stays. Always false. */
bool socket_end(SessionSocket *socket, const char *reason, WebSocketCode code);
/* An error frame, with the code that fits the error, and the end. Always false. */
bool socket_fail(SessionSocket *socket, const Error *error);
/* An error frame that leaves the stream open. A `seq` below 0 names no client frame. */
void socket_refuse(SessionSocket *socket, const char *code, int64_t seq, const char *message);
/* `type` is input_accepted or control_accepted. */
void socket_accept(SessionSocket *socket, const char *type, int64_t seq);

typedef enum {
    FRAME_NONE, /* for now, or the stream has ended */
    FRAME_BINARY,
    FRAME_INPUT,
    FRAME_SIGNAL,
    FRAME_CLOSE_STDIN,
    FRAME_RESIZE,
    FRAME_HEARTBEAT,
    FRAME_CLOSE,
    FRAME_ATTACH,
} FrameType;

typedef struct {
    FrameType type;
    int64_t seq;
    int64_t signal;
    int64_t cols; /* these two are 0 unless both are valid */
    int64_t rows;
    Bytes data; /* input, decoded; a token; or a binary message */
    Buffer storage;
} ClientFrame;

void client_frame_free(ClientFrame *frame);
#define AUTO_CLIENT_FRAME __attribute__((cleanup(client_frame_free)))
/* client_frame.c. `frame` starts zeroed, and may be used again. */
bool client_frame_parse(Bytes text, ClientFrame *frame, Error **err);

/* Whether there is a frame for the session's kind. It answers heartbeat, close and attach itself,
 * and ends the stream for what is malformed. Binary messages are refused unless `takes_binary`. */
bool socket_receive(SessionSocket *socket, bool takes_binary, ClientFrame *frame);
/* For a frame that this kind of session has no use for. */
void socket_refuse_frame(SessionSocket *socket, const ClientFrame *frame);

/* Flushes, and waits until the backlog has shrunk, one of at most three `others` is readable, the
 * deadline passes or, if `reads`, there is input. It may return sooner. False once the stream is to
 * end: revoked, the server stopping, the client gone or stalled. */
bool socket_await(SessionSocket *socket, bool reads, const int *others, size_t count,
                  int64_t deadline);
