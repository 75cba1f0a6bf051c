#include <string.h>

#include "base/clock.h"
#include "http/exchange.h"

#define SKIPPED_BODY_MAX (64 * KIB)

void request_init(HttpRequest *request, Socket *socket, const HttpLimits *limits,
                  const atomic_bool *stopping)
{
    *request = (HttpRequest){
        .socket = socket,
        .limits = limits,
        .stopping = stopping,
        .write_timeout = limits->write_timeout,
    };
    parser_init(&request->parser);
}

void request_free(HttpRequest *request)
{
    parser_free(&request->parser);
    free(request->path);
    http_query_free(&request->query);
    buffer_free(&request->headers);
    buffer_free(&request->head);
    buffer_free(&request->pending);
}

/* Sets the path, and returns the query. A target may also be a whole URL. */
static const char *split_target(HttpRequest *request)
{
    const char *target = parser_target(&request->parser);
    const char *scheme_end = *target == '/' ? NULL : strstr(target, "://");

    if (scheme_end)
        target = scheme_end + 3 + strcspn(scheme_end + 3, "/?");
    size_t len = strcspn(target, "?");
    request->path = scheme_end && len == 0 ? xstrdup("/") : xstrndup(target, len);
    return target[len] ? target + len + 1 : "";
}

HeadResult request_read_head(HttpRequest *request, int *status, Error **err)
{
    Socket *socket = request->socket;
    Parser *parser = &request->parser;
    SocketResult received = SOCKET_OK;
    ParseResult parsed = PARSE_MORE;

    if (socket->input.len == 0 &&
        http_socket_receive(socket, deadline_in(request->limits->idle_timeout)) != SOCKET_OK)
        return HEAD_NONE;
    int64_t deadline = deadline_in(request->limits->head_timeout);
    while (received == SOCKET_OK && (parsed = parser_head(parser, &socket->input)) == PARSE_MORE)
        received = http_socket_receive(socket, deadline);
    /* Some clients send an empty line after a body. */
    if (parsed == PARSE_MORE && !parser->has_request_line && parser->line_len == 0)
        return HEAD_NONE;

    const char *query = split_target(request);
    *status = 400;
    if (received == SOCKET_TIMEOUT) {
        *status = 408;
        error_fill(err, ERR_TIMEOUT, "the request's head did not arrive within %g s",
                   (double)request->limits->head_timeout / SECOND);
    } else if (received == SOCKET_CLOSED) {
        error_fill(err, ERR_INVALID, "the request ends inside its head");
    } else if (parsed == PARSE_FAILED) {
        *status = parser->status;
        error_fill(err, ERR_INVALID, "bad HTTP request: %s", parser->problem);
    } else if (http_query_parse(query, &request->query, err)) {
        return HEAD_READY;
    }
    return HEAD_REFUSED;
}

const char *http_method(const HttpRequest *request)
{
    return parser_method(&request->parser);
}

const char *http_path(const HttpRequest *request)
{
    return request->path;
}

const HttpQuery *http_query(const HttpRequest *request)
{
    return &request->query;
}

const char *http_header(const HttpRequest *request, const char *name)
{
    return parser_header(&request->parser, name, 0);
}

const char *http_header_at(const HttpRequest *request, const char *name, size_t index)
{
    return parser_header(&request->parser, name, index);
}

bool http_has_body(const HttpRequest *request)
{
    return request->parser.is_chunked || !request->parser.body_done || request->body_len > 0;
}

/* Only time spent waiting counts against the client, since the handler may be the slow one. */
static bool await_body(HttpRequest *request, Error **err)
{
    const HttpLimits *limits = request->limits;
    double earned = (double)request->body_len * SECOND / (double)limits->body_rate;
    double behind = MAX_OF((double)request->body_waited - earned, 0.0);
    int64_t start = clock_monotonic();
    int64_t deadline = time_add(start, limits->body_timeout - (int64_t)behind);

    reply_continue(request);
    SocketResult result =
        deadline > start ? http_socket_receive(request->socket, deadline) : SOCKET_TIMEOUT;
    request->body_waited += clock_monotonic() - start;
    if (result == SOCKET_TIMEOUT)
        return error_set(err, ERR_TIMEOUT,
                         "the request's body stalled for %g s or fell below %lld bytes a second",
                         (double)limits->body_timeout / SECOND, (long long)limits->body_rate);
    return result == SOCKET_OK || error_set(err, ERR_INVALID, "the request ends inside its body");
}

static bool next_piece(HttpRequest *request, uint64_t max, Bytes *piece, Error **err)
{
    Parser *parser = &request->parser;

    for (;;) {
        ParseResult result = parser_body(parser, &request->socket->input, piece);
        if (result == PARSE_FAILED)
            return error_set(err, ERR_INVALID, "bad HTTP request: %s", parser->problem);
        request->body_len += piece->len;
        /* What is announced counts already, so the refusal does not wait for it. */
        if (request->body_len > max || parser->data_left > max - request->body_len)
            return error_set(err, ERR_TOO_LARGE, "the request's body is larger than %llu bytes",
                             (unsigned long long)max);
        if (result == PARSE_DONE)
            return true;
        if (!await_body(request, err))
            return false;
    }
}

bool http_body_next(HttpRequest *request, uint64_t max, Bytes *piece, Error **err)
{
    if (request->body_failed)
        return error_set(err, ERR_INVALID, "the rest of the request's body cannot be read");
    request->body_failed = !next_piece(request, max, piece, err);
    return !request->body_failed;
}

bool http_body_read(HttpRequest *request, size_t max, Buffer *out, Error **err)
{
    Bytes piece;

    while (http_body_next(request, max, &piece, err)) {
        if (piece.len == 0)
            return true;
        buffer_add(out, piece.data, piece.len);
    }
    return false;
}

bool request_can_skip_body(const HttpRequest *request)
{
    const Parser *parser = &request->parser;

    /* A client that was never told to continue may send its body or not. */
    return parser->body_done || (!request->body_failed && !parser->wants_continue &&
                                 !parser->is_chunked && parser->data_left <= SKIPPED_BODY_MAX);
}

bool request_skip_body(HttpRequest *request)
{
    Bytes piece;

    while (!request->parser.body_done) {
        if (!http_body_next(request, UINT64_MAX, &piece, NULL))
            return false;
    }
    return true;
}

void http_cut(HttpRequest *request)
{
    socket_abort(request->socket);
}

bool http_client_gone(HttpRequest *request)
{
    return request->write_failed || socket_peer_closed(request->socket);
}

bool http_is_secure(const HttpRequest *request)
{
    return request->forwarded.hops ? request->forwarded.is_secure : request->socket->tls != NULL;
}

bool http_is_stopping(const HttpRequest *request)
{
    return *request->stopping;
}
