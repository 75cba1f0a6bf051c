#include "http/relay.h"

#include <netdb.h>
#include <string.h>

#include "http/exchange.h"

const char *http_raw_query(const HttpRequest *request)
{
    const char *mark = strchr(parser_target(&request->parser), '?');
    return mark ? mark + 1 : NULL;
}

size_t http_headers(const HttpRequest *request, HttpPair *out)
{
    return parser_headers(&request->parser, out);
}

void http_peer_address(const HttpRequest *request, char out[HTTP_ADDRESS_SIZE])
{
    struct sockaddr_storage peer;
    struct sockaddr *address = (struct sockaddr *)&peer;
    socklen_t size = sizeof peer;

    if (request->forwarded.hops)
        text_copy(out, HTTP_ADDRESS_SIZE, request->forwarded.address);
    else if (getpeername(request->socket->fd, address, &size) < 0 ||
             getnameinfo(address, size, out, HTTP_ADDRESS_SIZE, NULL, 0, NI_NUMERICHOST) != 0)
        text_copy(out, HTTP_ADDRESS_SIZE, "unknown");
}

static BodyEvent fail(HttpRequest *request, const char *problem, Error **err)
{
    request->body_failed = true;
    request->must_close = true;
    error_fill(err, ERR_INVALID, "bad HTTP request: %s", problem);
    return BODY_FAILED;
}

BodyEvent http_body_poll(HttpRequest *request, Bytes *piece, Error **err)
{
    reply_continue(request);
    for (;;) {
        ParseResult result = parser_body(&request->parser, &request->socket->input, piece);
        if (result == PARSE_FAILED)
            return fail(request, request->parser.problem, err);
        request->body_len += piece->len;
        if (result == PARSE_DONE)
            return piece->len ? BODY_PIECE : BODY_END;

        SocketResult received = http_socket_receive(request->socket, 0);
        if (received == SOCKET_CLOSED)
            return fail(request, "the request ends inside its body", err);
        if (received == SOCKET_TIMEOUT)
            return BODY_NOT_YET;
    }
}

bool http_body_wait(HttpRequest *request, bool reads, struct pollfd *other, int64_t deadline)
{
    Socket *socket = request->socket;
    size_t kept = socket->input.len;

    /* Half of a chunk's size line is no reason to wake. */
    socket->input.len = 0;
    bool is_sound = socket_wait(socket, reads ? POLLIN : POLLRDHUP, other, 1, deadline);
    socket->input.len = kept;
    return is_sound && (reads || !http_client_gone(request));
}
