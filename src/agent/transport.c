/* While the host is away a virtio-serial port reads as ended, refuses writes and polls as hung
 * up, so it is watched by edge, and only a hello marks a new connection. A socket is treated the
 * same, except that it is closed once it has ended or a newer one has come. */
#include "agent/transport.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>

#include "agent/loop.h"
#include "base/clock.h"
#include "link/decoder.h"

enum {
    READ_SIZE = 4096, /* a port gives one page at a time */
    SOCKET_READ_SIZE = 128 << 10,
    INPUT_PER_TURN = 128 << 10,
    /* It takes 32 KiB at once. Stopping short of that lets a full chunk leave with no rest. */
    BATCH_SIZE = 16 << 10,
    SOCKET_BATCH_SIZE = 96 << 10,
    BATCHES_PER_TURN = 8,
    BACKLOG_MAX = 1 << 20,
};
#define RETRY_DELAY (10 * MILLISECOND)

static Watch port = { .fd = -1 };
static Watch door = { .fd = -1 }; /* the listener, if the port is a socket */
static TransportHandlers on;
static LinkDecoder *decoder;
static Buffer unsent;
static bool readable;
static bool blocked;

static bool is_socket(void)
{
    return door.fd >= 0;
}

static bool is_passing(int failure)
{
    return failure == EAGAIN || failure == EINTR || failure == ENOMEM || failure == ENOBUFS;
}

static void hang_up(void)
{
    loop_close(&port);
    readable = false;
    transport_drop_unsent();
}

void transport_receive(void)
{
    size_t size = is_socket() ? SOCKET_READ_SIZE : READ_SIZE;

    for (ssize_t total = 0; readable && total < INPUT_PER_TURN;) {
        ssize_t got = read(port.fd, link_decoder_room(decoder, size), size);
        readable = got > 0;
        total += got;
        if (is_socket() && (got == 0 || (got < 0 && !is_passing(errno))))
            hang_up();
        link_decoder_filled(decoder, readable ? (size_t)got : 0);

        LinkMessage message;
        LinkResult result;
        while ((result = link_decoder_next(decoder, &message)) != LINK_NEED_MORE) {
            if (result == LINK_GOT_MESSAGE)
                on.receive(&message);
        }
    }
    if (readable)
        loop_wake_by(0);
}

static void port_ready(void *owner, uint32_t events)
{
    (void)owner;
    readable |= (events & (is_socket() ? EPOLLIN | EPOLLHUP | EPOLLERR : EPOLLIN)) != 0;
    if (events & EPOLLOUT)
        blocked = false;
}

static bool take_port(int fd)
{
    port = (Watch){ .fd = fd, .ready = port_ready };
    link_decoder_free(decoder);
    decoder = link_decoder_new(NULL);
    return loop_watch(&port, EPOLLIN | EPOLLET);
}

bool transport_open(int fd, TransportHandlers handlers, Error **err)
{
    on = handlers;
    return take_port(fd) || error_errno(err, "watch the link");
}

/* After a failure the host gets no welcome and dials again, which is a new edge. */
static void door_ready(void *owner, uint32_t events)
{
    (void)owner;
    (void)events;
    for (int fd; (fd = accept4(door.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0;) {
        hang_up();
        readable = take_port(fd);
        if (!readable)
            hang_up();
    }
}

bool transport_listen(int listener, TransportHandlers handlers, Error **err)
{
    on = handlers;
    door = (Watch){ .fd = listener, .ready = door_ready };
    return (fcntl(listener, F_SETFL, O_NONBLOCK) == 0 && loop_watch(&door, EPOLLIN | EPOLLET)) ||
           error_errno(err, "watch the link");
}

void transport_send(const LinkMessage *message)
{
    /* Only answers can pile up, for a host that asks without reading. It will ask again. */
    if (port.fd >= 0 && unsent.len < BACKLOG_MAX)
        link_encode(&unsent, message);
}

void transport_drop_unsent(void)
{
    buffer_truncate(&unsent, 0);
    blocked = false;
}

/* False when there is nothing more to do for now. */
static bool send_batch(void)
{
    while (unsent.len < (is_socket() ? SOCKET_BATCH_SIZE : BATCH_SIZE) && on.produce())
        continue;
    if (!unsent.len)
        return false;

    ssize_t wrote = is_socket() ? send(port.fd, unsent.data, unsent.len, MSG_NOSIGNAL)
                                : write(port.fd, unsent.data, unsent.len);
    if (wrote > 0)
        buffer_consume(&unsent, (size_t)wrote);
    else if (wrote < 0 && errno == EAGAIN)
        blocked = true;
    else if (wrote < 0 && is_socket() && !is_passing(errno))
        hang_up();
    else
        loop_wake_by(deadline_in(RETRY_DELAY)); /* the kernel is short of memory */
    return wrote > 0;
}

void transport_flush(void)
{
    int batches = 0;

    while (port.fd >= 0 && !blocked && batches < BATCHES_PER_TURN && send_batch())
        batches++;
    if (batches == BATCHES_PER_TURN)
        loop_wake_by(0);
    if (port.fd >= 0)
        loop_watch(&port, EPOLLIN | EPOLLET | (blocked ? EPOLLOUT : 0));
}
