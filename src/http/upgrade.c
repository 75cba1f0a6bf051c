#include "http/upgrade.h"

#include <assert.h>
#include <ctype.h>
#include <string.h>

#include "http/exchange.h"

bool http_list_next(Bytes *list, Bytes *item)
{
    Bytes skipped;

    if (!list->len)
        return false;
    const uint8_t *comma = memchr(list->data, ',', list->len);
    bytes_take(list, comma ? (size_t)(comma - list->data) : list->len, item);
    bytes_take(list, 1, &skipped);
    while (item->len && isblank(item->data[0]))
        bytes_take(item, 1, &skipped);
    while (item->len && isblank(item->data[item->len - 1]))
        item->len--;
    return true;
}

/* Whether a header of that name lists `word`, in any case. */
static bool http_header_lists(const HttpRequest *request, const char *name, const char *word)
{
    const char *value;
    Bytes item;

    for (size_t i = 0; (value = http_header_at(request, name, i)); i++) {
        for (Bytes list = bytes_of_text(value); http_list_next(&list, &item);) {
            if (item.len == strlen(word) && !strncasecmp((const char *)item.data, word, item.len))
                return true;
        }
    }
    return false;
}

bool http_wants_upgrade(const HttpRequest *request, const char *protocol)
{
    if (request->parser.is_http_1_0 || http_has_body(request) ||
        !http_header_lists(request, "Connection", "upgrade"))
        return false;
    return protocol ? http_header_lists(request, "Upgrade", protocol)
                    : http_header(request, "Upgrade") != NULL;
}

void http_upgrade(HttpRequest *request, const char *protocol)
{
    assert(request->reply == REPLY_NONE);
    http_add_header(request, "Connection", "Upgrade");
    http_add_header(request, "Upgrade", protocol);
    buffer_printf(&request->head, "HTTP/1.1 101 Switching Protocols\r\n%s\r\n",
                  buffer_text(&request->headers));
    request->reply = REPLY_UPGRADED;
    progress_note_reply(request, 101);
    request->must_close = true;

    struct iovec head = { request->head.data, request->head.len };
    request->write_failed = !http_socket_send(request->socket, &head, 1, request->write_timeout);
}

ssize_t http_raw_read(HttpRequest *request, void *out, size_t size)
{
    return socket_read_some(request->socket, out, size);
}

ssize_t http_raw_write(HttpRequest *request, Bytes data)
{
    ssize_t sent = request->write_failed ? -1 : socket_write_some(request->socket, data);

    request->write_failed = sent < 0;
    return sent;
}

bool http_raw_wait(HttpRequest *request, short events, struct pollfd *others, size_t count,
                   int64_t deadline)
{
    return !request->write_failed && socket_wait(request->socket, events, others, count, deadline);
}

void http_raw_set_peer_timeout(HttpRequest *request, int64_t timeout)
{
    socket_set_peer_timeout(request->socket, timeout);
}
