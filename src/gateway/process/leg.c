#include "gateway/process/leg.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"

#define LINGER_TIME (2 * SECOND)

/* A connection that has only ever carried little gets little memory. */
enum { FIRST_READ = 16 << 10, LARGEST_READ = 256 << 10 };

size_t leg_note(Leg *leg, ssize_t result, short events)
{
    if (result < 0 && errno == EAGAIN)
        leg->awaited |= events;
    else if (result < 0)
        leg->is_broken = true;
    leg->has_ended |= events == POLLIN && (result == 0 || (result < 0 && errno != EAGAIN));
    return result > 0 ? (size_t)result : 0;
}

void leg_note_tls(Leg *leg, int result)
{
    int cause = SSL_get_error(leg->tls, result);

    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE) {
        leg->awaited |= cause == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
        return;
    }
    leg->has_ended = true;
    leg->is_cut_short = ERR_GET_REASON(ERR_peek_error()) == SSL_R_UNEXPECTED_EOF_WHILE_READING;
    leg->is_broken |= cause != SSL_ERROR_ZERO_RETURN && !leg->is_cut_short;
}

static size_t read_tls(Leg *leg, uint8_t *out, size_t size)
{
    size_t len = 0;

    ERR_clear_error();
    while (len < size) {
        int got = SSL_read(leg->tls, out + len, (int)(size - len));
        if (got <= 0) {
            leg_note_tls(leg, got);
            break;
        }
        len += (size_t)got;
    }
    return len;
}

size_t leg_read(Leg *leg, Buffer *out)
{
    if (leg->has_ended)
        return 0;
    size_t size = MAX_OF(out->capacity - MIN_OF(out->capacity, out->len + 1), (size_t)FIRST_READ);
    uint8_t *room = buffer_reserve(out, size);
    size_t len =
        leg->tls ? read_tls(leg, room, size) : leg_note(leg, recv(leg->fd, room, size, 0), POLLIN);

    buffer_commit(out, len);
    if (len == size && out->capacity < LARGEST_READ)
        buffer_reserve(out, 3 * size);
    return len;
}

size_t leg_write(Leg *leg, Bytes data)
{
    size_t len = 0;

    if (!data.len || leg->is_broken)
        return 0;
    if (!leg->tls)
        return leg_note(leg, send(leg->fd, data.data, data.len, MSG_NOSIGNAL), POLLOUT);
    ERR_clear_error();
    while (len < data.len) {
        int sent = SSL_write(leg->tls, data.data + len, (int)(data.len - len));
        if (sent <= 0) {
            bool must_wait = SSL_get_error(leg->tls, sent) == SSL_ERROR_WANT_WRITE;
            leg->awaited |= must_wait ? POLLOUT : 0;
            leg->is_broken = !must_wait;
            break;
        }
        len += (size_t)sent;
    }
    return len;
}

size_t leg_send(Leg *leg, Outbox *outbox)
{
    if (!outbox->data.len)
        return 0;
    size_t len = leg_write(
        leg, (Bytes){ outbox->data.data + outbox->sent, outbox->data.len - outbox->sent });

    outbox->sent += len;
    if (outbox->sent == outbox->data.len) {
        buffer_truncate(&outbox->data, 0);
        outbox->sent = 0;
    }
    return len;
}

bool leg_write_all(Leg *leg, Bytes data, int64_t deadline)
{
    for (Bytes sent; data.len;) {
        bytes_take(&data, leg_write(leg, data), &sent);
        if (leg->is_broken || (!sent.len && !legs_wait(leg, NULL, deadline)))
            return false;
    }
    return true;
}

void leg_end_output(Leg *leg, const Leg *source)
{
    bool says_farewell = leg->tls && !leg->is_broken && !source->is_cut_short;

    ERR_clear_error();
    for (int64_t deadline = deadline_in(MINUTE); says_farewell && SSL_shutdown(leg->tls) < 0;) {
        leg->awaited |= POLLOUT;
        says_farewell = SSL_want_write(leg->tls) && legs_wait(leg, NULL, deadline);
    }
    shutdown(leg->fd, SHUT_WR);
}

void leg_linger(Leg *leg)
{
    int64_t deadline = deadline_in(LINGER_TIME);
    Leg bare = { .fd = leg->fd };
    AUTO_BUFFER Buffer dropped = { 0 };

    while (!bare.has_ended && clock_monotonic() < deadline) {
        buffer_truncate(&dropped, 0);
        if (!leg_read(&bare, &dropped) && !bare.has_ended)
            legs_wait(&bare, NULL, deadline);
    }
}

void leg_reset(const Leg *leg)
{
    const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };

    if (leg->fd >= 0 && connect(leg->fd, &nowhere, sizeof nowhere) < 0)
        shutdown(leg->fd, SHUT_RDWR);
}

void leg_close(Leg *leg)
{
    SSL_free(TAKE(leg->tls));
    fd_close(&leg->fd);
}

bool legs_wait(Leg *guest, Leg *upstream, int64_t deadline)
{
    struct pollfd both[] = {
        { guest->awaited || !guest->is_hung_up ? guest->fd : -1, guest->awaited, 0 },
        { upstream && upstream->awaited ? upstream->fd : -1, upstream ? upstream->awaited : 0, 0 },
    };
    bool is_in_time = poll(both, COUNT_OF(both), deadline_poll_ms(deadline)) != 0;

    guest->is_hung_up |= (both[0].revents & POLLHUP) != 0;
    guest->awaited = 0;
    if (upstream)
        upstream->awaited = 0;
    if (both[0].events || !(both[0].revents & POLLERR))
        return is_in_time;
    guest->is_broken = true;
    return false;
}
