/* A connection that has left HTTP: a raw stream each way, until the handler returns. */
#pragma once

#include <poll.h>

#include "http/request.h"

enum { HTTP_WAIT_OTHERS_MAX = 4 };

/* Consumes the next item of a header's comma-separated list. */
bool http_list_next(Bytes *list, Bytes *item);

/* Whether the client asks for that protocol. With NULL, for any. */
bool http_wants_upgrade(const HttpRequest *request, const char *protocol);
/* Sends 101 with Connection, Upgrade and the headers that were added. */
void http_upgrade(HttpRequest *request, const char *protocol);

/* Neither waits. Each gives how many bytes it moved, 0 if it would have to wait, or -1 once the
 * client has closed its side (a read) or has gone (a write). */
ssize_t http_raw_read(HttpRequest *request, void *out, size_t size);
ssize_t http_raw_write(HttpRequest *request, Bytes data);
/* Until the connection is ready for one of `events` (POLLIN, POLLOUT, or none), one of the others
 * is, or the deadline. False if the connection is broken. */
bool http_raw_wait(HttpRequest *request, short events, struct pollfd *others, size_t count,
                   int64_t deadline);
/* Breaks the connection once what was written has not arrived for this long, at most a few days.
 * Otherwise TCP takes a quarter of an hour to give up on a client that has vanished. */
void http_raw_set_peer_timeout(HttpRequest *request, int64_t timeout);
