#include "http/forward.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "http/exchange.h"
#include "http/relay.h"
#include "http/reply_parser.h"
#include "http/stream.h"
#include "http/upgrade.h"

#define PIECE_MAX ((size_t)(64 * KIB))

typedef struct {
    HttpRequest *request;
    Forwarding *how;
    ReplyParser *reply;
    Buffer outgoing;
    bool has_whole_request; /* in `outgoing`, or sent */
    bool peer_reads;
    bool client_has_closed;
    bool is_endless;
    bool has_ended;
} Passage;

int http_hops(const HttpRequest *request)
{
    return request->forwarded.hops;
}

/* HOPS SCHEME ADDRESS */
bool forward_receive(HttpRequest *request)
{
    Parser *parser = &request->parser;
    HttpPair headers[HTTP_HEADERS_MAX];

    if (!parser_headers(parser, headers) || !text_equal(headers[0].key, FORWARD_HEADER))
        return false;
    AUTO_FREE char *words = xstrdup(headers[0].value);
    char *rest = words;
    uint64_t hops;
    if (!parse_decimal(strsep(&rest, " "), INT8_MAX, &hops) || !hops || !rest)
        return false;
    request->forwarded.hops = (int)hops;
    request->forwarded.is_secure = text_equal(strsep(&rest, " "), "https");
    text_copy(request->forwarded.address, sizeof request->forwarded.address, rest ?: "unknown");
    memmove(parser->headers, parser->headers + 1, --parser->header_count * sizeof *parser->headers);
    return true;
}

static void write_head(Passage *passage)
{
    HttpRequest *request = passage->request;
    HttpPair headers[HTTP_HEADERS_MAX];
    size_t count = http_headers(request, headers);
    char address[HTTP_ADDRESS_SIZE];

    http_peer_address(request, address);
    buffer_printf(&passage->outgoing, "%s %s HTTP/1.%d\r\n" FORWARD_HEADER ": %d %s %s\r\n",
                  http_method(request), parser_target(&request->parser),
                  !request->parser.is_http_1_0, http_hops(request) + 1,
                  http_is_secure(request) ? "https" : "http", address);
    for (size_t i = 0; i < count; i++) {
        if (strcasecmp(headers[i].key, "Expect") != 0)
            buffer_printf(&passage->outgoing, "%s: %s\r\n", headers[i].key, headers[i].value);
    }
    buffer_add_text(&passage->outgoing, "\r\n");
}

/* These give 1 if anything moved, 0 if nothing could, and -1 on failure. */
static int take_body(Passage *passage, Error **err)
{
    bool is_chunked = passage->request->parser.is_chunked;
    Buffer *out = &passage->outgoing;
    int moved = 0;
    Bytes piece;

    while (!passage->has_whole_request && passage->peer_reads && out->len < PIECE_MAX) {
        BodyEvent event = http_body_poll(passage->request, &piece, err);
        if (event == BODY_NOT_YET || event == BODY_FAILED)
            return event == BODY_FAILED ? -1 : moved;
        if (is_chunked)
            buffer_printf(out, "%zx\r\n", piece.len);
        buffer_add(out, piece.data, piece.len);
        buffer_add_text(out, is_chunked ? "\r\n" : "");
        passage->has_whole_request = event == BODY_END;
        moved = 1;
    }
    return moved;
}

/* A peer that has stopped reading may still have a refusal on its way. */
static int send_some(Passage *passage)
{
    ssize_t sent = passage->outgoing.len && passage->peer_reads
                       ? socket_write_some(passage->how->peer, buffer_bytes(&passage->outgoing))
                       : 0;

    if (sent < 0)
        passage->peer_reads = false;
    else
        buffer_consume(&passage->outgoing, (size_t)sent);
    return sent != 0;
}

static void begin_reply(Passage *passage)
{
    static const char *const own[] = { "Date", "Content-Length", "Transfer-Encoding", "Connection",
                                       "Upgrade" };
    HttpRequest *request = passage->request;
    HttpPair headers[HTTP_HEADERS_MAX];
    size_t count = reply_parser_headers(passage->reply, headers);
    int status = reply_parser_status(passage->reply);
    const char *protocol = "";
    uint64_t length;

    buffer_truncate(&request->headers, 0);
    passage->how->is_reusable = request->parser.wants_keep_alive && status != 101;
    for (const HttpPair *header = headers; header < headers + count; header++) {
        bool is_own = false;
        for (size_t i = 0; i < COUNT_OF(own); i++)
            is_own |= strcasecmp(header->key, own[i]) == 0;
        if (!is_own || (status != 101 && strcasecmp(header->key, "Upgrade") == 0))
            http_add_header(request, header->key, header->value);
        else if (strcasecmp(header->key, "Upgrade") == 0)
            protocol = header->value;
        else if (strcasecmp(header->key, "Connection") == 0 &&
                 strcasecmp(header->value, "close") == 0)
            passage->how->is_reusable = false;
    }
    http_set_write_timeout(request, passage->how->stall);
    if (status == 101)
        http_upgrade(request, protocol);
    else if (status == 204 || status == 304)
        http_reply(request, status, NULL, (Bytes){ 0 });
    else if ((passage->is_endless = !reply_parser_length(passage->reply, &length)))
        http_stream_begin(request, status, NULL);
    else
        http_stream_begin_sized(request, status, NULL, length);
}

static bool has_failed(Error **err)
{
    return error_set(err, ERR_UNAVAILABLE, "it did not finish its reply");
}

static int take_reply(Passage *passage, Error **err)
{
    Socket *peer = passage->how->peer;
    SocketResult received = http_socket_receive(peer, 0);
    bool is_last = received == SOCKET_CLOSED;
    Bytes piece;

    if (received == SOCKET_TIMEOUT)
        return 0;
    for (;;) {
        ReplyEvent event = is_last && peer->is_broken
                               ? REPLY_BROKEN
                               : reply_parser_next(passage->reply, &peer->input, is_last, &piece);
        if (event == REPLY_HEAD)
            begin_reply(passage);
        else if (event == REPLY_DATA && !http_stream_write(passage->request, piece))
            return -1;
        else if (event == REPLY_BROKEN || (event == REPLY_NEEDS_MORE && is_last))
            return has_failed(err) - 1;
        passage->has_ended = event == REPLY_END;
        if (event == REPLY_END || event == REPLY_NEEDS_MORE)
            return 1;
    }
}

static bool may_wait(const Passage *passage, bool is_quiet, Error **err)
{
    if (passage->is_endless && http_is_stopping(passage->request))
        return false;
    return !is_quiet || !passage->how->is_gone(passage->how->context) ||
           error_set(err, ERR_UNAVAILABLE, "it has stopped answering");
}

static bool await_either(Passage *passage, Error **err)
{
    HttpRequest *request = passage->request;
    bool reads =
        !passage->has_whole_request && passage->peer_reads && passage->outgoing.len < PIECE_MAX;
    bool writes = passage->outgoing.len && passage->peer_reads;
    struct pollfd peer = { .fd = passage->how->peer->fd,
                           .events = POLLIN | (writes ? POLLOUT : 0) };
    int64_t deadline = deadline_in(SECOND);

    if (request->reply == REPLY_STREAMING && !http_stream_flush(request))
        return false;
    /* Whether a client that has closed its side has gone is for the peer to say. */
    if (passage->client_has_closed || (writes && !reads)) {
        if (!http_raw_wait(request, 0, &peer, 1, deadline))
            return false;
    } else if (!http_body_wait(request, reads, &peer, deadline)) {
        passage->client_has_closed = true;
        shutdown(peer.fd, SHUT_WR);
    }
    return may_wait(passage, clock_monotonic() >= deadline, err);
}

static bool pass_message(Passage *passage, Error **err)
{
    write_head(passage);
    while (!passage->has_ended) {
        int taken = take_body(passage, err);
        int sent = taken < 0 ? -1 : send_some(passage);
        int received = sent < 0 ? -1 : take_reply(passage, err);
        if (received < 0 || !(taken || sent || received ? may_wait(passage, false, err)
                                                        : await_either(passage, err)))
            return false;
    }
    return true;
}

typedef struct {
    Socket *from;
    Socket *to;
    uint8_t data[16 * KIB];
    Bytes held;
    bool has_ended;
} Direction;

static int move_along(Direction *way)
{
    ssize_t got = way->held.len || way->has_ended
                      ? 0
                      : socket_read_some(way->from, way->data, sizeof way->data);
    Bytes sent;

    if (got > 0)
        way->held = (Bytes){ way->data, (size_t)got };
    way->has_ended |= got < 0;
    ssize_t put = way->held.len ? socket_write_some(way->to, way->held) : 0;
    if (put < 0)
        return -1;
    bytes_take(&way->held, (size_t)put, &sent);
    return got || put;
}

static short events_of(const Direction *out_of, const Direction *into)
{
    return (short)((out_of->held.len || out_of->has_ended ? 0 : POLLIN) |
                   (into->held.len ? POLLOUT : 0));
}

/* The peer ends it, as it would have with the client itself. */
static void pass_raw(Passage *passage)
{
    HttpRequest *request = passage->request;
    Socket *peer = passage->how->peer;
    Direction up = { .from = request->socket, .to = peer };
    Direction down = { .from = peer, .to = request->socket };

    passage->is_endless = true;
    http_raw_set_peer_timeout(request, MAX_OF(passage->how->stall, MINUTE));
    while (!down.has_ended) {
        int sent = passage->peer_reads ? move_along(&up) : 0;
        int received = move_along(&down);
        if (passage->peer_reads && (sent < 0 || up.has_ended)) {
            passage->peer_reads = false;
            up.has_ended = true;
            up.held.len = 0;
            shutdown(peer->fd, SHUT_WR);
        }
        struct pollfd other = { .fd = peer->fd, .events = events_of(&down, &up) };
        int64_t deadline = deadline_in(SECOND);
        other.fd = other.events ? other.fd : -1;
        if (received < 0 ||
            !((sent || received ||
               http_raw_wait(request, events_of(&up, &down), &other, 1, deadline)) &&
              may_wait(passage, clock_monotonic() >= deadline, NULL)))
            return;
    }
}

bool http_forward(HttpRequest *request, Forwarding *how, Error **err)
{
    AUTO_REPLY_PARSER ReplyParser *reply =
        reply_parser_new(text_equal(http_method(request), "HEAD"));
    Passage passage = { request, how, reply, .peer_reads = true };

    /* A reset, as after a revocation, must reach even a client that does not read. */
    request->socket->source = how->peer;
    bool is_whole = pass_message(&passage, err);
    if (is_whole && request->reply == REPLY_UPGRADED)
        pass_raw(&passage);
    request->socket->source = NULL;
    if (is_whole ? request->reply == REPLY_UPGRADED : http_has_replied(request))
        request->write_failed |= how->peer->is_broken;
    how->is_reusable &= is_whole && passage.has_whole_request && !passage.outgoing.len &&
                        !passage.client_has_closed && !how->peer->input.len;
    request->parser.wants_keep_alive &= is_whole;
    buffer_free(&passage.outgoing);
    /* The peer was told that the client had left, so it is no fault that it broke off. */
    if (err && passage.client_has_closed && http_has_replied(request))
        error_clear(err);
    if (!is_whole && !http_has_replied(request) && !(err && *err))
        error_fill(err, ERR_UNAVAILABLE, "the client has gone");
    return is_whole;
}
