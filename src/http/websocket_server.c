#include "http/websocket_server.h"

#include <string.h>

#include "base/clock.h"
#include "http/exchange.h"

static ssize_t read_request(void *request, void *out, size_t size)
{
    return http_raw_read(request, out, size);
}

static ssize_t write_request(void *request, Bytes data)
{
    return http_raw_write(request, data);
}

static bool is_key(const char *key)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    return key && strspn(key, digits) == 22 && text_equal(key + 22, "==");
}

static bool check_handshake(HttpRequest *request, Error **err)
{
    if (!text_equal(http_method(request), "GET") || !http_wants_upgrade(request, "websocket"))
        return error_set(err, ERR_INVALID, "this route takes only a WebSocket handshake");
    if (!text_equal(http_header(request, "Sec-WebSocket-Version"), "13")) {
        http_add_header(request, "Sec-WebSocket-Version", "13");
        return error_set(err, ERR_INVALID, "Sec-WebSocket-Version must be 13");
    }
    return is_key(http_header(request, "Sec-WebSocket-Key")) ||
           error_set(err, ERR_INVALID, "Sec-WebSocket-Key must be 16 bytes in base64");
}

WebSocket *websocket_accept(HttpRequest *request, const char *protocol, size_t message_max,
                            Error **err)
{
    char answer[WEBSOCKET_ACCEPT_SIZE];

    if (!check_handshake(request, err))
        return NULL;
    websocket_accept_key(http_header(request, "Sec-WebSocket-Key"), answer);
    http_add_header(request, "Sec-WebSocket-Accept", answer);
    if (protocol)
        http_add_header(request, "Sec-WebSocket-Protocol", protocol);
    http_upgrade(request, "websocket");
    return websocket_new(&(WebSocketConfig){ .read = read_request,
                                             .write = write_request,
                                             .context = request,
                                             .message_max = message_max });
}

bool websocket_wait(WebSocket *socket, HttpRequest *request, bool reads, struct pollfd *others,
                    size_t count, int64_t deadline)
{
    size_t backlog = websocket_backlog(socket);

    if (!websocket_flush(socket))
        return false;
    /* The caller may have been holding back for the room that this has made. */
    if (websocket_backlog(socket) < backlog || (reads && websocket_has_input(socket)))
        deadline = 0;
    short events = (short)((reads ? POLLIN : 0) | (websocket_backlog(socket) ? POLLOUT : 0));
    return http_raw_wait(request, events, others, count, deadline);
}

void websocket_finish(WebSocket *socket, HttpRequest *request, WebSocketCode code)
{
    int64_t deadline = deadline_in(request->write_timeout);
    uint8_t dropped[4 * KIB];
    bool is_open = true;

    websocket_close(socket, code);
    size_t left = websocket_backlog(socket);
    while (websocket_flush(socket) && websocket_backlog(socket)) {
        if (websocket_backlog(socket) < left)
            deadline = deadline_in(request->write_timeout);
        left = websocket_backlog(socket);
        /* A client may read only once its own write is done. */
        is_open = is_open && http_raw_read(request, dropped, sizeof dropped) >= 0;
        if (clock_monotonic() >= deadline ||
            !http_raw_wait(request, is_open ? POLLIN | POLLOUT : POLLOUT, NULL, 0, deadline))
            request->write_failed = true;
    }
}
