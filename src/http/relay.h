/* What a proxy needs of the request that it passes on. */
#pragma once

#include <poll.h>

#include "http/request.h"

enum { HTTP_ADDRESS_SIZE = 48 };

/* What follows the "?", as it was sent; NULL if there is none. */
const char *http_raw_query(const HttpRequest *request);
/* Fills at most HTTP_HEADERS_MAX, in their order, and gives their number. */
size_t http_headers(const HttpRequest *request, HttpPair *out);
/* The client's IP address, or "unknown". */
void http_peer_address(const HttpRequest *request, char out[HTTP_ADDRESS_SIZE]);

typedef enum { BODY_NOT_YET, BODY_PIECE, BODY_END, BODY_FAILED } BodyEvent;

/* As http_body_next, but it never waits, and so has no limits of time. It may be used while the
 * reply is under way. */
BodyEvent http_body_poll(HttpRequest *request, Bytes *piece, Error **err);
/* Until `other` is ready, the deadline passes or, if `reads`, more of the body has come. False
 * once the client has gone. */
bool http_body_wait(HttpRequest *request, bool reads, struct pollfd *other, int64_t deadline);
