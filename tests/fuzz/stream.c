/* Runs of parts, frames and events, which mean the same however they are cut. */
#include "api/e2b/envd/envd.h"
#include "cli/events.h"
#include "cli/process/follower.h"
#include "cli/sandbox/interpreter.h"
#include "http/exchange.h"
#include "http/multipart.h"
#include "http/websocket.h"
#include "target.h"

#define TYPE "multipart/form-data; a=\"b;\"; boundary=b"

/* Writes down all that it is told. */
static MultipartEvent tell_form(Bytes input, size_t piece_size, Buffer *account)
{
    AUTO_MULTIPART Multipart parser = { 0 };
    Bytes piece;

    REQUIRE(multipart_begin(&parser, TYPE, NULL));
    for (;;) {
        AUTO_ERROR Error *failure = NULL;
        MultipartEvent event = multipart_next(&parser, &piece, &failure);
        REQUIRE((event == MULTIPART_BROKEN) == (failure != NULL));
        if (event == MULTIPART_PART)
            buffer_printf(account, "<%s|%s>", parser.name ?: "-", parser.filename ?: "-");
        else if (event == MULTIPART_DATA)
            buffer_add(account, piece.data, piece.len);
        else if (event != MULTIPART_NEEDS_MORE || !input.len)
            return event;
        else if (bytes_take(&input, MIN_OF(input.len, piece_size), &piece))
            multipart_add(&parser, piece);
        REQUIRE(parser.input.len <= MULTIPART_HEAD_MAX + piece_size);
    }
}

static bool read_form(Bytes input)
{
    AUTO_BUFFER Buffer at_once = { 0 };
    AUTO_BUFFER Buffer bytewise = { 0 };
    MultipartEvent outcome = tell_form(input, input.len + 1, &at_once);

    REQUIRE(outcome == tell_form(input, 1, &bytewise));
    REQUIRE(same_buffers(&at_once, &bytewise));
    if (same_bytes(input, target_subjects[0].samples[0]))
        REQUIRE(text_equal(buffer_text(&at_once), "<file|a\"\\;>one\r\n-b\r<file|->"));
    return outcome == MULTIPART_END;
}

typedef struct {
    Bytes rest;
    size_t piece_size;
    Buffer account; /* the messages, and how it ended */
} Peer;

static ssize_t read_peer(void *context, void *out, size_t size)
{
    Peer *peer = context;
    Bytes piece;

    if (!peer->rest.len)
        return -1;
    bytes_take(&peer->rest, MIN_OF(MIN_OF(size, peer->piece_size), peer->rest.len), &piece);
    memcpy(out, piece.data, piece.len);
    return (ssize_t)piece.len;
}

static ssize_t write_peer(void *context, Bytes data)
{
    (void)context;
    return (ssize_t)data.len;
}

static int tell_messages(Peer *peer, bool is_client)
{
    enum { MOST = 300 };
    AUTO_WEBSOCKET WebSocket *socket =
        websocket_new(&(WebSocketConfig){ read_peer, write_peer, peer, is_client, MOST });
    Bytes message;

    for (WebSocketKind kind; (kind = websocket_receive(socket, &message)) != WEBSOCKET_CLOSED;) {
        REQUIRE(websocket_flush(socket));
        if (kind == WEBSOCKET_NOTHING_YET)
            continue;
        REQUIRE(message.len <= MOST && !message.data[message.len]);
        buffer_printf(&peer->account, "<%d %zu>", kind, message.len);
        buffer_add(&peer->account, message.data, message.len);
    }
    return websocket_close_code(socket);
}

static bool read_websocket(Bytes input)
{
    bool is_client = input.len > 1 && input.data[1] < 0x80; /* a server's frames have no mask */
    Peer peers[] = { { input, .piece_size = SIZE_MAX },
                     { input, .piece_size = piece_size_of(input) } };
    int code = tell_messages(&peers[0], is_client);

    REQUIRE(code == tell_messages(&peers[1], is_client));
    REQUIRE(same_buffers(&peers[0].account, &peers[1].account));
    buffer_free(&peers[0].account);
    buffer_free(&peers[1].account);
    return code == WEBSOCKET_NORMAL;
}

static bool read_envelopes(Bytes input)
{
    static const HttpLimits limits = { HOUR, HOUR, HOUR, 1, HOUR, 1 };
    static const atomic_bool stopping;
    __attribute__((cleanup(request_free))) HttpRequest request;
    AUTO_BUFFER Buffer whole = { 0 };
    ApiCall call = { .http = &request };
    Envd envd = { .call = &call };
    bool is_read;
    int status;

    buffer_printf(&whole, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %zu\r\n\r\n", input.len);
    buffer_add(&whole, input.data, input.len);
    Socket socket = { .fd = -1, .input = buffer_bytes(&whole) };
    request_init(&request, &socket, &limits, &stopping);
    REQUIRE(request_read_head(&request, &status, NULL) == HEAD_READY);
    while ((is_read = ACCEPTS(connect_receive(&envd, err))) && envd.request.object)
        REQUIRE(json_is_object(envd.request.object));
    REQUIRE(!is_read || !envd.received.len);
    buffer_free(&envd.received);
    json_decref(call.body);
    return is_read;
}

STAND_IN(void, say, const char *format, ...)
{
    (void)format;
}

static void see_frame(const json_t *frame, void *account)
{
    buffer_printf(account, "<%s>", json_get_text(frame, "type"));
}

static void take_output(int fd, Bytes data, void *account)
{
    buffer_printf(account, "<%d>", fd);
    buffer_add(account, data.data, data.len);
}

static bool take_event(const char *id, Bytes data, void *follower, Error **err)
{
    AUTO_JSON json_t *frame = json_loadb((const char *)data.data, data.len, 0, NULL);

    return follower_take_frame(follower, frame, id, err);
}

static bool tell_events(Bytes input, size_t piece_size, Buffer *account)
{
    const Collector collector = { see_frame, take_output, account };
    AUTO_FOLLOWER Follower follower = { .only_reads = true, .collector = &collector };
    EventReader reader = { take_event, .context = &follower };
    bool is_sound = true;

    for (Bytes piece;
         is_sound && input.len && bytes_take(&input, MIN_OF(input.len, piece_size), &piece);)
        is_sound = ACCEPTS(event_reader_feed(&reader, piece, err));
    event_reader_reset(&reader);
    return is_sound && follower.exited;
}

static bool read_events(Bytes input)
{
    AUTO_BUFFER Buffer at_once = { 0 };
    AUTO_BUFFER Buffer in_pieces = { 0 };
    bool has_exited = tell_events(input, SIZE_MAX, &at_once);

    REQUIRE(has_exited == tell_events(input, piece_size_of(input), &in_pieces));
    REQUIRE(same_buffers(&at_once, &in_pieces));
    return has_exited;
}

struct Body {
    Bytes rest;
    size_t piece_size;
};

static Body answer;

STAND_IN(bool, body_read, Body *body, Bytes *piece, Error **err)
{
    (void)err;
    return bytes_take(&body->rest, MIN_OF(body->rest.len, body->piece_size), piece);
}

STAND_IN(bool, client_send, Client *client, Transfer transfer, Reply *reply, Error **err)
{
    (void)client, (void)reply;
    return transfer.reader(&answer, transfer.context, err);
}

static bool take_line(const json_t *event, Bytes line, void *account, Error **err)
{
    (void)err;
    REQUIRE(json_get_text(event, "type"));
    buffer_add(account, line.data, line.len);
    return true;
}

static bool read_execution(Bytes input)
{
    AUTO_BUFFER Buffer account = { 0 };

    answer = (Body){ input, piece_size_of(input) };
    bool has_ended = ACCEPTS(interpreter_run(NULL, "", NULL, take_line, &account, err));
    REQUIRE(account.len <= input.len &&
            same_bytes(buffer_bytes(&account), (Bytes){ input.data, account.len }));
    return has_ended;
}

static const Bytes form_samples[] = {
    SAMPLE("--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a%22\\\\;\"\r\n\r\n"
           "one\r\n-b\r\r\n--b \r\ncontent-disposition:x;name=file\r\nA: b\r\n\r\n\r\n--b--\r\n"),
    SAMPLE("preamble\r\n--b\r\n\r\nno head\r\n--b--"),
    { 0 },
};

static const Bytes websocket_samples[] = {
    SAMPLE("\x01\x81\0\0\0\0\xc3\x89\x81\0\0\0\0p\x80\x81\0\0\0\0\xa9\x88\x82\0\0\0\0\x03\xe8"),
    SAMPLE("\x82\x03xyz\x8a\0\x81\x02hi\x88\x04\x03\xe8ok"),
    { 0 },
};

static const Bytes connect_envelope_samples[] = {
    SAMPLE("\0\0\0\0\2{}\0\0\0\0\x1c{\"a\":[\"bcdefghijklmnopqrs\"]}"),
    { 0 },
};

static const Bytes event_stream_samples[] = {
    SAMPLE(": hi\n\nid: 1\r\ndata: {\"type\":\"process_started\",\n"
           "data:\"process_id\":\"proc_0190a1b2-c3d4-7e5f-8a6b-7c8d9e0f1a2b\"}\n\n"
           "data: {\"type\":\"stdout\",\"seq\":1,\"data_base64\":\"YQ==\"}\n\n"
           "data:{\"type\":\"resync_required\"}\n\ndata:{\"type\":\"process_exited\"}\n\n"),
    SAMPLE("data:{\"type\":\"stderr\",\"seq\":9223372036854775807,\"data_base64\":\"\"}\n\n"
           "data:{\"type\":\"stderr\",\"data_base64\":\"\"}\n\n"
           "data:{\"type\":\"process_exited\"}\n\n"),
    { 0 },
};

static const Bytes interpreter_samples[] = {
    SAMPLE("{\"type\":\"stdout\",\"text\":\"forty-two, and more\"}\n"
           "{\"type\":\"end_of_execution\"}\n"),
    { 0 },
};

const Subject target_subjects[] = {
    { "form", read_form, 3000, .samples = form_samples },
    { "WebSocket", read_websocket, 2000, .samples = websocket_samples },
    { "Connect envelope", read_envelopes, 2000, .samples = connect_envelope_samples },
    { "event stream", read_events, 2000, .samples = event_stream_samples },
    { "interpreter", read_execution, 1000, .samples = interpreter_samples },
    { 0 },
};
