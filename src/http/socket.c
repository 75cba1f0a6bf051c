#include "http/socket.h"

#include <assert.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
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

void socket_close(Socket *socket)
{
    fd_close(&socket->fd);
    free(TAKE(socket->storage));
}

SocketResult http_socket_receive(Socket *socket, int64_t deadline)
{
    size_t kept = socket->input.len;

    assert(kept < STORAGE_SIZE);
    socket->input.data = memmove(socket->storage, socket->input.data, kept);
    while (fd_wait(socket->fd, POLLIN, deadline)) {
        ssize_t got = recv(socket->fd, socket->storage + kept, STORAGE_SIZE - kept, MSG_DONTWAIT);
        if (got > 0) {
            socket->input.len += (size_t)got;
            return SOCKET_OK;
        }
        if (got == 0 || (errno != EAGAIN && errno != EINTR))
            return SOCKET_CLOSED;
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

bool http_socket_send(Socket *socket, struct iovec *parts, size_t count, int64_t timeout)
{
    struct msghdr message = { .msg_iov = parts, .msg_iovlen = count };
    int64_t deadline = deadline_in(timeout);

    skip_sent(&message, 0);
    while (message.msg_iovlen > 0) {
        ssize_t sent = sendmsg(socket->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent > 0) {
            skip_sent(&message, (size_t)sent);
            deadline = deadline_in(timeout);
            continue;
        }
        if ((errno != EAGAIN && errno != EINTR) || clock_monotonic() >= deadline)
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
    ssize_t got = recv(socket->fd, out, size, MSG_DONTWAIT);
    if (got > 0)
        return got;
    return got < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
}

ssize_t socket_write_some(Socket *socket, Bytes data)
{
    ssize_t sent = send(socket->fd, data.data, data.len, MSG_DONTWAIT | MSG_NOSIGNAL);
    return sent < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : sent;
}

bool socket_wait(Socket *socket, short events, struct pollfd *others, size_t count,
                 int64_t deadline)
{
    struct pollfd all[1 + HTTP_WAIT_OTHERS_MAX] = { { .fd = socket->fd, .events = events } };
    bool has_input = (events & POLLIN) && socket->input.len;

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

    shutdown(socket->fd, SHUT_WR);
    do
        socket->input.len = 0;
    while (clock_monotonic() < deadline &&
           http_socket_receive(socket, deadline_in(LINGER_QUIET)) == SOCKET_OK);
}

void socket_reset_on_close(Socket *socket)
{
    const struct linger at_once = { .l_onoff = 1 };
    setsockopt(socket->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

void socket_interrupt(Socket *socket)
{
    shutdown(socket->fd, SHUT_RDWR);
}
