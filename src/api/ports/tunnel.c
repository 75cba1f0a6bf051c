/* An upgraded connection: bytes each way, with one piece in flight toward the client. */
#include "api/ports/proxy.h"
#include "http/upgrade.h"

typedef struct {
    HttpRequest *request;
    Channel *channel;
    uint8_t *upward;
    uint8_t *downward;
    Bytes unsent;
    int64_t progress_at;
    bool has_moved;
    bool is_client_done;
} Tunnel;

/* Whether to wait for more from the client. */
static bool pass_to_guest(Tunnel *tunnel)
{
    size_t room = channel_room(tunnel->channel);
    if (!room)
        return false;

    ssize_t got = http_raw_read(tunnel->request, tunnel->upward, MIN_OF(room, PROXY_PIECE_SIZE));
    if (got < 0) {
        channel_end(tunnel->channel);
        tunnel->is_client_done = true;
        tunnel->progress_at = clock_monotonic();
    } else if (got > 0) {
        channel_write(tunnel->channel, (Bytes){ tunnel->upward, (size_t)got }, 0, NULL);
        tunnel->has_moved = true;
    }
    return got >= 0;
}

/* False once there is nothing more to pass, or nobody to take it. */
static bool pass_to_client(Tunnel *tunnel)
{
    AUTO_ERROR Error *error = NULL;
    Bytes done;

    if (!tunnel->unsent.len) {
        ssize_t got = channel_read(tunnel->channel, tunnel->downward, PROXY_PIECE_SIZE, 0, &error);
        if (got == 0)
            channel_end(tunnel->channel);
        if (got <= 0)
            return got < 0 && error->kind == ERR_NOT_READY;
        tunnel->unsent = (Bytes){ tunnel->downward, (size_t)got };
        tunnel->progress_at = clock_monotonic();
    }
    ssize_t sent = http_raw_write(tunnel->request, tunnel->unsent);
    if (sent > 0) {
        bytes_take(&tunnel->unsent, (size_t)sent, &done);
        tunnel->progress_at = clock_monotonic();
        tunnel->has_moved = true;
    }
    return sent >= 0;
}

void tunnel_run(HttpRequest *request, Channel *channel, Bytes first, int64_t stall)
{
    AUTO_FREE uint8_t *storage = xrealloc(NULL, 2, PROXY_PIECE_SIZE);
    Tunnel tunnel = { .request = request,
                      .channel = channel,
                      .upward = storage,
                      .downward = storage + PROXY_PIECE_SIZE,
                      .unsent = first,
                      .progress_at = clock_monotonic() };

    for (;;) {
        struct pollfd event = { .fd = channel_rearm(channel), .events = POLLIN };
        if (!port_is_allowed(channel, NULL) || http_is_stopping(request))
            return;
        tunnel.has_moved = false;
        bool reads = pass_to_guest(&tunnel);
        if (!pass_to_client(&tunnel))
            return;
        if (tunnel.has_moved)
            continue;

        /* A client that takes nothing, or a guest that outstays the client, holds no place. */
        bool is_owed = tunnel.unsent.len || tunnel.is_client_done;
        short events = (short)((reads ? POLLIN : 0) | (tunnel.unsent.len ? POLLOUT : 0));
        if ((is_owed && clock_monotonic() - tunnel.progress_at > stall) ||
            !http_raw_wait(request, events, &event, 1, deadline_in(PROXY_WAIT)))
            return;
    }
}
