#include "http/socket.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "http/upgrade.h"

#define STORAGE_SIZE ((size_t)(64 * KIB))
#define LINGER_QUIET (2 * SECOND)
#define LINGER_MAX (30 * SECOND)

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

Socket socket_of(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    /* Finds, within two minutes, a peer that vanished while its request waits in silence. */
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 15);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 4);

    uint8_t *storage = xrealloc(NULL, STORAGE_SIZE, 1);
    return (Socket){ .fd = fd, .storage = storage, .input = { storage, 0 } };
}

static void end_tls(Socket *socket)
{
    if (!socket->tls)
        return;
    if (!socket->is_broken)
        SSL_shutdown(socket->tls);
    SSL_free(TAKE(socket->tls));
    ERR_clear_error();
}

/* The events that a call of OpenSSL which made no progress waits for, or 0 at the end. */
static short awaited_by_tls(Socket *socket, int result)
{
    int cause = SSL_get_error(socket->tls, result);

    ERR_clear_error();
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE)
        return cause == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    socket->is_broken |= cause != SSL_ERROR_ZERO_RETURN;
    return 0;
}

bool socket_shake_hands(Socket *socket, Tls *tls, bool accepts, int64_t deadline)
{
    socket->tls = fcntl(socket->fd, F_SETFL, O_NONBLOCK) == 0 ? tls_begin(tls, socket->fd) : NULL;
    /* No authority is trusted, so a server that shows a certificate in place of the key fails. */
    if (socket->tls && !accepts)
        SSL_set_verify(socket->tls, SSL_VERIFY_PEER, NULL);
    while (socket->tls && clock_monotonic() < deadline) {
        int result = accepts ? SSL_accept(socket->tls) : SSL_connect(socket->tls);
        if (result == 1)
            return true;
        short events = awaited_by_tls(socket, result);
        if (!events || !fd_wait(socket->fd, events, deadline))
            break;
    }
    socket->is_broken = true;
    return false;
}

bool socket_negotiate(Socket *socket, Tls *tls, int64_t idle_timeout, int64_t handshake_timeout)
{
    uint8_t first;

    return fd_wait(socket->fd, POLLIN, deadline_in(idle_timeout)) &&
           recv(socket->fd, &first, 1, MSG_PEEK | MSG_DONTWAIT) == 1 &&
           (first != SSL3_RT_HANDSHAKE ||
            socket_shake_hands(socket, tls, true, deadline_in(handshake_timeout)));
}

bool socket_is_local(const Socket *socket)
{
    union {
        struct sockaddr any;
        struct sockaddr_in four;
        struct sockaddr_in6 six;
    } own = { 0 }, peer = { 0 };

    if (getsockname(socket->fd, &own.any, &(socklen_t){ sizeof own }) < 0 ||
        getpeername(socket->fd, &peer.any, &(socklen_t){ sizeof peer }) < 0)
        return false;
    if (peer.any.sa_family == AF_INET6)
        return IN6_ARE_ADDR_EQUAL(&own.six.sin6_addr, &peer.six.sin6_addr);
    return own.four.sin_addr.s_addr == peer.four.sin_addr.s_addr ||
           ntohl(peer.four.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* Like the next, it gives 0 where it would have to wait, and -1 at the end. */
static ssize_t receive(Socket *socket, void *out, size_t size)
{
    if (socket->tls) {
        int got = SSL_read(socket->tls, out, (int)MIN_OF(size, INT_MAX));
        return got > 0 ? got : awaited_by_tls(socket, got) ? 0 : -1;
    }
    ssize_t got = recv(socket->fd, out, size, MSG_DONTWAIT);
    if (got > 0)
        return got;
    return got < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
}

/* After a 0, TLS needs the same bytes again. Connections' threads block SIGPIPE. */
static ssize_t transmit(Socket *socket, const struct msghdr *message)
{
    uint8_t record[SSL3_RT_MAX_PLAIN_LENGTH];
    size_t len = 0;

    if (!socket->tls) {
        ssize_t sent = sendmsg(socket->fd, message, MSG_DONTWAIT | MSG_NOSIGNAL);
        return sent < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : sent;
    }
    for (size_t i = 0; i < message->msg_iovlen; i++) {
        size_t part = MIN_OF(message->msg_iov[i].iov_len, sizeof record - len);
        if (part)
            memcpy(record + len, message->msg_iov[i].iov_base, part);
        len += part;
    }
    if (!len || socket->is_broken)
        return len ? -1 : 0;
    int sent = SSL_write(socket->tls, record, (int)len);
    return sent > 0 ? sent : awaited_by_tls(socket, sent) ? 0 : -1;
}

/* Decrypted already, and so out of poll's sight. */
static bool has_pending(const Socket *socket)
{
    return socket->tls && SSL_pending(socket->tls) > 0;
}

void socket_close(Socket *socket)
{
    end_tls(socket);
    fd_close(&socket->fd);
    free(TAKE(socket->storage));
}

SocketResult http_socket_receive(Socket *socket, int64_t deadline)
{
    size_t kept = socket->input.len;

    assert(kept < STORAGE_SIZE);
    socket->input.data = memmove(socket->storage, socket->input.data, kept);
    while (has_pending(socket) || fd_wait(socket->fd, POLLIN, deadline)) {
        ssize_t got = receive(socket, socket->storage + kept, STORAGE_SIZE - kept);
        if (got > 0) {
            socket->input.len += (size_t)got;
            return SOCKET_OK;
        }
        if (got < 0)
            return SOCKET_CLOSED;
        /* TLS can go on for ever without data. */
        if (clock_monotonic() >= deadline)
            break;
    }
    return SOCKET_TIMEOUT;
}

static void skip_sent(struct msghdr *message, size_t sent)
{
    while (message->msg_iovlen > 0 && sent >= message->msg_iov->iov_len) {
        sent -= message->msg_iov->iov_len;
        message->msg_iov++;
        message->msg_iovlen--;
    }
    if (message->msg_iovlen > 0) {
        message->msg_iov->iov_base = (char *)message->msg_iov->iov_base + sent;
        message->msg_iov->iov_len -= sent;
    }
}

static bool was_reset(const Socket *socket)
{
    struct pollfd state = { .fd = socket ? socket->fd : -1 };
    return socket && poll(&state, 1, 0) > 0 && state.revents & POLLERR;
}

bool http_socket_send(Socket *socket, struct iovec *parts, size_t count, int64_t timeout)
{
    struct msghdr message = { .msg_iov = parts, .msg_iovlen = count };
    int64_t deadline = deadline_in(timeout);

    skip_sent(&message, 0);
    while (message.msg_iovlen > 0) {
        ssize_t sent = transmit(socket, &message);
        if (sent > 0) {
            skip_sent(&message, (size_t)sent);
            deadline = deadline_in(timeout);
            continue;
        }
        if (sent < 0 || clock_monotonic() >= deadline || was_reset(socket->source))
            return false;
        /* poll reports only a large gap in the buffer, and a small one is progress too. */
        int64_t next_try = deadline_in(SECOND);
        fd_wait(socket->fd, POLLOUT, MIN_OF(deadline, next_try));
    }
    return true;
}

bool socket_peer_closed(const Socket *socket)
{
    return fd_wait(socket->fd, POLLRDHUP, 0);
}

ssize_t socket_read_some(Socket *socket, void *out, size_t size)
{
    Bytes part;

    if (socket->input.len) {
        bytes_take(&socket->input, MIN_OF(size, socket->input.len), &part);
        memcpy(out, part.data, part.len);
        return (ssize_t)part.len;
    }
    return receive(socket, out, size);
}

ssize_t socket_write_some(Socket *socket, Bytes data)
{
    struct iovec part = { (void *)data.data, data.len };
    return transmit(socket, &(struct msghdr){ .msg_iov = &part, .msg_iovlen = 1 });
}

bool socket_wait(Socket *socket, short events, struct pollfd *others, size_t count,
                 int64_t deadline)
{
    struct pollfd all[1 + HTTP_WAIT_OTHERS_MAX] = { { .fd = socket->fd, .events = events } };
    bool has_input = (events & POLLIN) && (socket->input.len || has_pending(socket));

    assert(count <= HTTP_WAIT_OTHERS_MAX);
    for (size_t i = 0; i < count; i++)
        all[1 + i] = (struct pollfd){ .fd = others[i].fd, .events = others[i].events };
    poll(all, 1 + count, has_input ? 0 : deadline_poll_ms(deadline));
    for (size_t i = 0; i < count; i++)
        others[i].revents = all[1 + i].revents;
    /* What arrived before a break can still be read, and that read then finds the end. */
    return has_input || (all[0].revents & POLLIN) || !(all[0].revents & (POLLERR | POLLHUP));
}

void socket_linger(Socket *socket)
{
    int64_t deadline = deadline_in(LINGER_MAX);

    end_tls(socket);
    shutdown(socket->fd, SHUT_WR);
    do
        socket->input.len = 0;
    while (clock_monotonic() < deadline &&
           http_socket_receive(socket, deadline_in(LINGER_QUIET)) == SOCKET_OK);
}

void socket_set_peer_timeout(Socket *socket, int64_t timeout)
{
    set_option(socket->fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)(timeout / MILLISECOND));
}

void socket_reset_on_close(Socket *socket)
{
    const struct linger at_once = { .l_onoff = 1 };

    socket->is_broken = true;
    setsockopt(socket->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

void socket_interrupt(Socket *socket)
{
    shutdown(socket->fd, SHUT_RDWR);
}

void socket_abort(Socket *socket)
{
    const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };

    /* This dissolves a TCP connection and keeps the descriptor, which its thread still uses. */
    (void)!connect(socket->fd, &nowhere, sizeof nowhere);
    socket_interrupt(socket);
}
