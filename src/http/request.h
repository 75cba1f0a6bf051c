/* One request and its reply, used by the connection's thread alone. What these functions return
 * lives until the handler does. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "http/url.h"

typedef struct HttpRequest HttpRequest;

const char *http_method(const HttpRequest *request);
/* Without the query, and still percent-encoded. */
const char *http_path(const HttpRequest *request);
const HttpQuery *http_query(const HttpRequest *request);
/* The first value under that name in any case, or NULL. */
const char *http_header(const HttpRequest *request, const char *name);
/* For a header that may repeat: its value number `index`, or NULL. */
const char *http_header_at(const HttpRequest *request, const char *name, size_t index);

/* False only where the head shows that the body is empty. */
bool http_has_body(const HttpRequest *request);
/* The next piece of the body, valid until the next call; an empty one is the end. Fails with
 * ERR_TOO_LARGE past `max` bytes in all, ERR_TIMEOUT, or ERR_INVALID for broken framing. */
bool http_body_next(HttpRequest *request, uint64_t max, Bytes *piece, Error **err);
/* Appends the whole body. */
bool http_body_read(HttpRequest *request, size_t max, Buffer *out, Error **err);

/* Adds a header to the reply that follows. Control characters in the value become spaces. */
void http_add_header(HttpRequest *request, const char *name, const char *value);
/* Head and body in one write. `content_type` may be NULL. A client that has gone is no error. */
void http_reply(HttpRequest *request, int status, const char *content_type, Bytes body);
/* Whether a reply or a stream has begun. */
bool http_has_replied(const HttpRequest *request);

/* From any thread, until the handler returns: resets the connection. What is still unsent is
 * dropped, and to the handler the client has gone. */
void http_cut(HttpRequest *request);
/* Whether the client has closed its side, or a write has failed. One system call, no wait. */
bool http_client_gone(HttpRequest *request);
/* Whether the request came over TLS. */
bool http_is_secure(const HttpRequest *request);
/* Whether the server is stopping, so that an endless stream or a long wait should end. */
bool http_is_stopping(const HttpRequest *request);
