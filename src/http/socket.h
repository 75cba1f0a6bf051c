/* Every read and write of a connection. */
#pragma once

#include <poll.h>
#include <sys/uio.h>

#include "http/tls.h"

typedef struct Socket {
    int fd;
    SSL *tls;       /* NULL for plain HTTP */
    bool is_broken; /* so TLS must not say that all was sent */
    uint8_t *storage;
    Bytes input;                 /* received and not yet consumed; borrows from `storage` */
    const struct Socket *source; /* of what is sent, if set: its reset ends a send that waits */
} Socket;

typedef enum { SOCKET_OK, SOCKET_TIMEOUT, SOCKET_CLOSED } SocketResult;

Socket socket_of(int fd);
void socket_close(Socket *socket);

bool socket_shake_hands(Socket *socket, Tls *tls, bool accepts, int64_t deadline);
/* Waits for the first byte and, if it starts TLS, does the handshake. False if that fails. */
bool socket_negotiate(Socket *socket, Tls *tls, int64_t idle_timeout, int64_t handshake_timeout);
/* Whether the peer is on this host. */
bool socket_is_local(const Socket *socket);

/* Adds to `input`, which may move. It must hold less than a few KiB. */
SocketResult http_socket_receive(Socket *socket, int64_t deadline);
/* All of it, or false once `timeout` passes without progress. Changes `parts`. */
bool http_socket_send(Socket *socket, struct iovec *parts, size_t count, int64_t timeout);
bool socket_peer_closed(const Socket *socket);

/* As http_raw_read, http_raw_write and http_raw_wait. What is in `input` comes first. */
ssize_t socket_read_some(Socket *socket, void *out, size_t size);
ssize_t socket_write_some(Socket *socket, Bytes data);
bool socket_wait(Socket *socket, short events, struct pollfd *others, size_t count,
                 int64_t deadline);

/* Ends the output and drops input until the peer closes: closing a socket with unread input resets
 * it, which can destroy a reply that is still on its way. */
void socket_linger(Socket *socket);
/* As http_raw_set_peer_timeout. */
void socket_set_peer_timeout(Socket *socket, int64_t timeout);
/* Makes the close a reset. */
void socket_reset_on_close(Socket *socket);
/* From another thread: ends every wait, now and later. */
void socket_interrupt(Socket *socket);
/* The same with a reset, which the peer cannot take for the end of the data. */
void socket_abort(Socket *socket);
