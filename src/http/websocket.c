#include "http/websocket.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>
#include <wslay/wslay.h>

#include "base/id.h"
#include "base/utf8.h"

#define INPUT_SIZE ((size_t)(64 * KIB))

/* Then the caller gets a turn, however fast the peer sends frames that complete no message. */
enum { PIECES_PER_CALL = 1024, CONTROL_MAX = 125 };

struct WebSocket {
    WebSocketConfig config;
    wslay_frame_context_ptr frames;

    uint8_t *storage;
    Bytes input;
    bool is_drained; /* the last read found nothing */
    uint64_t frame_offset;
    WebSocketKind assembling;
    Buffer message;
    Buffer control;
    int close_code;

    Buffer output;
    size_t output_sent;
    Buffer pong; /* only the latest ping is answered, so that pings cannot pile up output */
    bool owes_pong;
    bool close_queued;
    bool write_failed;
};

void websocket_accept_key(const char *key, char out[WEBSOCKET_ACCEPT_SIZE])
{
    AUTO_FREE char *salted = xasprintf("%s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", key);
    uint8_t digest[SHA_DIGEST_LENGTH];

    SHA1((const uint8_t *)salted, strlen(salted), digest);
    EVP_EncodeBlock((uint8_t *)out, digest, sizeof digest);
}

static ssize_t give_input(uint8_t *out, size_t size, int flags, void *context)
{
    WebSocket *socket = context;
    Bytes part;

    (void)flags;
    if (!socket->input.len) {
        ssize_t got = socket->config.read(socket->config.context, socket->storage, INPUT_SIZE);
        if (got < 0)
            socket->close_code = WEBSOCKET_CUT;
        socket->is_drained = got <= 0;
        if (got <= 0)
            return -1;
        socket->input = (Bytes){ socket->storage, (size_t)got };
    }
    bytes_take(&socket->input, MIN_OF(size, socket->input.len), &part);
    memcpy(out, part.data, part.len);
    return (ssize_t)part.len;
}

static ssize_t take_output(const uint8_t *data, size_t len, int flags, void *context)
{
    WebSocket *socket = context;

    (void)flags;
    buffer_add(&socket->output, data, len);
    return (ssize_t)len;
}

static int make_mask(uint8_t *out, size_t len, void *context)
{
    (void)context;
    random_fill(out, len);
    return 0;
}

WebSocket *websocket_new(const WebSocketConfig *config)
{
    static const struct wslay_frame_callbacks callbacks = { take_output, give_input, make_mask };
    WebSocket *socket = xcalloc(1, sizeof *socket);

    socket->config = *config;
    socket->storage = xrealloc(NULL, INPUT_SIZE, 1);
    if (wslay_frame_context_init(&socket->frames, &callbacks, socket) != 0)
        abort();
    return socket;
}

void websocket_free(WebSocket **socket)
{
    WebSocket *freed = TAKE(*socket);
    if (!freed)
        return;
    wslay_frame_context_free(freed->frames);
    buffer_free(&freed->message);
    buffer_free(&freed->control);
    buffer_free(&freed->output);
    buffer_free(&freed->pong);
    free(freed->storage);
    free(freed);
}

void websocket_set_message_max(WebSocket *socket, size_t max)
{
    socket->config.message_max = max;
}

static void queue_frame(WebSocket *socket, uint8_t opcode, Bytes payload)
{
    struct wslay_frame_iocb frame = { .fin = 1,
                                      .opcode = opcode,
                                      .payload_length = payload.len,
                                      .mask = socket->config.is_client,
                                      .data = payload.data,
                                      .data_length = payload.len };
    if (!socket->close_queued && !socket->write_failed)
        wslay_frame_send(socket->frames, &frame);
}

static void queue_pong(WebSocket *socket)
{
    if (socket->owes_pong)
        queue_frame(socket, WSLAY_PONG, buffer_bytes(&socket->pong));
    socket->owes_pong = false;
}

void websocket_send(WebSocket *socket, WebSocketKind kind, Bytes message)
{
    queue_pong(socket);
    queue_frame(socket, kind == WEBSOCKET_TEXT ? WSLAY_TEXT_FRAME : WSLAY_BINARY_FRAME, message);
}

void websocket_ping(WebSocket *socket)
{
    queue_frame(socket, WSLAY_PING, (Bytes){ 0 });
}

void websocket_close(WebSocket *socket, WebSocketCode code)
{
    const uint8_t payload[] = { (uint8_t)(code >> 8), (uint8_t)code };

    queue_pong(socket);
    queue_frame(socket, WSLAY_CONNECTION_CLOSE,
                (Bytes){ payload, code == WEBSOCKET_NO_CODE ? 0 : sizeof payload });
    socket->close_queued = true;
}

size_t websocket_backlog(const WebSocket *socket)
{
    return socket->output.len - socket->output_sent;
}

bool websocket_flush(WebSocket *socket)
{
    while (!socket->write_failed) {
        if (!websocket_backlog(socket))
            queue_pong(socket);
        if (!websocket_backlog(socket))
            break;
        Bytes rest = { socket->output.data + socket->output_sent, websocket_backlog(socket) };
        ssize_t sent = socket->config.write(socket->config.context, rest);
        socket->write_failed = sent < 0;
        if (sent <= 0)
            break;
        socket->output_sent += (size_t)sent;
    }
    if (socket->output_sent && socket->output_sent >= websocket_backlog(socket)) {
        buffer_consume(&socket->output, socket->output_sent);
        socket->output_sent = 0;
    }
    return !socket->write_failed;
}

static bool is_utf8(Bytes text)
{
    for (size_t at = 0, len; at < text.len; at += len) {
        len =
            text.data[at] < 0x80 ? 1 : utf8_character_len((Bytes){ text.data + at, text.len - at });
        if (!len)
            return false;
    }
    return true;
}

static void end_with(WebSocket *socket, int code)
{
    socket->close_code = code;
    websocket_close(socket, (WebSocketCode)code);
}

/* The code with which to answer a close frame. */
static int read_close(Bytes payload)
{
    uint64_t code = 0;

    if (!payload.len)
        return WEBSOCKET_NO_CODE;
    bytes_take_number(&payload, 2, &code);
    bool is_known = (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) ||
                    (code >= 3000 && code <= 4999);
    return !is_known ? WEBSOCKET_PROTOCOL_ERROR : is_utf8(payload) ? (int)code : WEBSOCKET_NOT_UTF8;
}

/* 0, or the close code that the head of this frame earns. */
static int check_frame(const WebSocket *socket, const struct wslay_frame_iocb *frame)
{
    if (frame->rsv || frame->mask == socket->config.is_client)
        return WEBSOCKET_PROTOCOL_ERROR;
    if (wslay_is_ctrl_frame(frame->opcode))
        return frame->fin && frame->opcode <= WSLAY_PONG && frame->payload_length <= CONTROL_MAX
                   ? 0
                   : WEBSOCKET_PROTOCOL_ERROR;
    if (frame->opcode > WSLAY_BINARY_FRAME ||
        (frame->opcode == WSLAY_CONTINUATION_FRAME) != (socket->assembling != 0))
        return WEBSOCKET_PROTOCOL_ERROR;
    return frame->payload_length > socket->config.message_max - socket->message.len
               ? WEBSOCKET_TOO_BIG
               : 0;
}

static void on_control(WebSocket *socket, uint8_t opcode)
{
    if (opcode == WSLAY_CONNECTION_CLOSE) {
        end_with(socket, read_close(buffer_bytes(&socket->control)));
    } else if (opcode == WSLAY_PING) {
        buffer_truncate(&socket->pong, 0);
        buffer_add(&socket->pong, socket->control.data, socket->control.len);
        socket->owes_pong = true;
    }
    buffer_truncate(&socket->control, 0);
}

/* Whether this piece of a frame completes a message. */
static bool take_piece(WebSocket *socket, const struct wslay_frame_iocb *frame)
{
    bool is_control = wslay_is_ctrl_frame(frame->opcode);
    int fault = socket->frame_offset ? 0 : check_frame(socket, frame);

    if (fault) {
        end_with(socket, fault);
        return false;
    }
    if (frame->opcode == WSLAY_TEXT_FRAME || frame->opcode == WSLAY_BINARY_FRAME)
        socket->assembling = frame->opcode == WSLAY_TEXT_FRAME ? WEBSOCKET_TEXT : WEBSOCKET_BINARY;
    buffer_add(is_control ? &socket->control : &socket->message, frame->data, frame->data_length);
    socket->frame_offset += frame->data_length;
    if (socket->frame_offset < frame->payload_length)
        return false;
    socket->frame_offset = 0;
    if (is_control)
        on_control(socket, frame->opcode);
    return !is_control && frame->fin;
}

WebSocketKind websocket_receive(WebSocket *socket, Bytes *message)
{
    if (!socket->assembling)
        buffer_truncate(&socket->message, 0);
    socket->is_drained = false;
    for (int i = 0; i < PIECES_PER_CALL && !socket->close_code && !socket->is_drained; i++) {
        struct wslay_frame_iocb frame;
        ssize_t result = wslay_frame_recv(socket->frames, &frame);

        if (result < 0 && result != WSLAY_ERR_WANT_READ)
            end_with(socket, WEBSOCKET_PROTOCOL_ERROR);
        if (result < 0 || !take_piece(socket, &frame))
            continue;
        WebSocketKind kind = socket->assembling;
        socket->assembling = WEBSOCKET_NOTHING_YET;
        *message = (Bytes){ (const uint8_t *)buffer_text(&socket->message), socket->message.len };
        if (kind == WEBSOCKET_BINARY || is_utf8(*message))
            return kind;
        end_with(socket, WEBSOCKET_NOT_UTF8);
    }
    return socket->close_code ? WEBSOCKET_CLOSED : WEBSOCKET_NOTHING_YET;
}

bool websocket_has_input(const WebSocket *socket)
{
    return !socket->is_drained && !socket->close_code;
}

int websocket_close_code(const WebSocket *socket)
{
    return socket->close_code;
}
