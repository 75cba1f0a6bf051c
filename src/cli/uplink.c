#include "cli/uplink.h"

#include <assert.h>
#include <openssl/evp.h>
#include <string.h>

#include "cli/events.h"
#include "cli/interrupt.h"

#define HANDSHAKE_TIME (1 * MINUTE)

enum { HANDSHAKE_MAX = 64 * KIB, KEY_BYTES = 16, KEY_SIZE = 25, WAITS_MAX = 8 };

static ssize_t read_uplink(void *context, void *out, size_t size)
{
    Uplink *uplink = context;
    size_t len = MIN_OF(size, uplink->early.len);

    if (!len)
        return tunnel_read(uplink->tunnel, out, size);
    memcpy(out, uplink->early.data, len);
    buffer_consume(&uplink->early, len);
    return (ssize_t)len;
}

static ssize_t write_uplink(void *context, Bytes data)
{
    return tunnel_write(((Uplink *)context)->tunnel, data);
}

static bool await_tunnel(const Uplink *uplink, short wanted, int64_t deadline, Error **err)
{
    struct pollfd events[] = { { tunnel_fd(uplink->tunnel), wanted, 0 },
                               { interrupt_fd(), POLLIN, 0 } };

    return (poll(events, COUNT_OF(events), deadline_poll_ms(deadline)) != 0 ||
            error_set(err, ERR_UNAVAILABLE, "the server does not answer")) &&
           interrupt_check(err);
}

static bool send_handshake(Uplink *uplink, Bytes request, int64_t deadline, Error **err)
{
    for (Bytes sent; request.len;) {
        ssize_t wrote = tunnel_write(uplink->tunnel, request);
        if (wrote < 0)
            return error_set(err, ERR_UNAVAILABLE, "the connection to the server was cut");
        if (!wrote && !await_tunnel(uplink, POLLOUT, deadline, err))
            return false;
        bytes_take(&request, (size_t)wrote, &sent);
    }
    return true;
}

static bool receive_more(Uplink *uplink, int64_t deadline, Error **err)
{
    Buffer *reply = &uplink->early;
    ssize_t got;

    if (reply->len > HANDSHAKE_MAX)
        return error_set(err, ERR_TOO_LARGE, "the reply to the WebSocket's handshake is too long");
    while (!(got = tunnel_read(uplink->tunnel, buffer_reserve(reply, 4 * KIB), 4 * KIB))) {
        if (!await_tunnel(uplink, POLLIN, deadline, err))
            return false;
    }
    buffer_commit(reply, (size_t)MAX_OF(got, 0));
    return got > 0 || error_set(err, ERR_UNAVAILABLE, "the connection to the server was cut");
}

/* Points into `head`, at a value that ends with its line. */
static const char *header_value(const char *head, const char *name)
{
    AUTO_FREE char *start = xasprintf("\r\n%s:", name);
    const char *found = strcasestr(head, start);

    return found ? found + strlen(start) + strspn(found + strlen(start), " \t") : "";
}

static bool read_handshake(Uplink *uplink, const char *key, int64_t deadline, Error **err)
{
    Buffer *reply = &uplink->early;
    char accept[WEBSOCKET_ACCEPT_SIZE];
    const char *end;

    while (!(end = strstr(buffer_text(reply), "\r\n\r\n"))) {
        if (!receive_more(uplink, deadline, err))
            return false;
    }
    AUTO_FREE char *head = xstrndup(buffer_text(reply), (size_t)(end - buffer_text(reply)));
    long status = strtol(head + strcspn(head, " "), NULL, 10);
    buffer_consume(reply, strlen(head) + 4);
    websocket_accept_key(key, accept);
    if (status == 101 && text_after(header_value(head, "Sec-WebSocket-Accept"), accept))
        return true;

    size_t length = strtoul(header_value(head, "Content-Length"), NULL, 10);
    while (reply->len < length && receive_more(uplink, deadline, NULL)) {
    }
    AUTO_JSON json_t *refusal = json_loadb(buffer_text(reply), reply->len, 0, NULL);
    return client_refusal(refusal, status, err);
}

bool uplink_open(Uplink *uplink, Client *client, const char *session_id, const char *token,
                 const char *query, Error **err)
{
    const char *url = client->endpoint.data_url;
    const char *host = url + strcspn(url, "/") + 2;
    const char *prefix = host + strcspn(host, "/");
    int64_t deadline = deadline_in(HANDSHAKE_TIME);
    AUTO_BUFFER Buffer request = { 0 };
    uint8_t random[KEY_BYTES];
    char key[KEY_SIZE];

    *uplink = (Uplink){ .tunnel = tunnel_open(url, err) };
    if (!uplink->tunnel)
        return false;
    random_fill(random, sizeof random);
    EVP_EncodeBlock((uint8_t *)key, random, sizeof random);
    buffer_printf(&request,
                  "GET %s/v1/sessions/%s/attach%s HTTP/1.1\r\nHost: %.*s\r\n"
                  "User-Agent: berth/" BERTH_VERSION "\r\nAuthorization: Bearer %s\r\n"
                  "Connection: Upgrade\r\nUpgrade: websocket\r\n"
                  "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n\r\n",
                  prefix, session_id, query, (int)(prefix - host), host, token, key);
    if (!send_handshake(uplink, buffer_bytes(&request), deadline, err) ||
        !read_handshake(uplink, key, deadline, err))
        return false;

    uplink->websocket = websocket_new(&(WebSocketConfig){
        read_uplink, write_uplink, uplink, .is_client = true, .message_max = EVENT_MAX });
    return true;
}

void uplink_close(Uplink *uplink)
{
    if (uplink->websocket) {
        websocket_close(uplink->websocket, WEBSOCKET_NORMAL);
        websocket_flush(uplink->websocket);
        websocket_free(&uplink->websocket);
    }
    tunnel_close(TAKE(uplink->tunnel));
    buffer_free(&uplink->early);
}

void uplink_send_json(Uplink *uplink, json_t *frame)
{
    AUTO_FREE char *text = json_compact(frame);

    websocket_send(uplink->websocket, WEBSOCKET_TEXT, bytes_of_text(text));
    json_decref(frame);
}

bool uplink_wait(Uplink *uplink, bool reads, struct pollfd *events, size_t count, int64_t deadline,
                 Error **err)
{
    struct pollfd all[WAITS_MAX] = { { interrupt_fd(), POLLIN, 0 } };
    /* A failed write is left for the reads to find, behind what the server had still sent. */
    bool writes = websocket_flush(uplink->websocket) && websocket_backlog(uplink->websocket);

    assert(count < WAITS_MAX);
    events[0] = (struct pollfd){ reads || writes ? tunnel_fd(uplink->tunnel) : -1,
                                 (reads ? POLLIN : 0) | (writes ? POLLOUT : 0), 0 };
    memcpy(all + 1, events, count * sizeof *events);
    poll(all, count + 1,
         reads && websocket_has_input(uplink->websocket) ? 0 : deadline_poll_ms(deadline));
    memcpy(events, all + 1, count * sizeof *events);
    return interrupt_check(err);
}
