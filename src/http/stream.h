/* A reply of unknown length. Writes, and the head too, are buffered until a flush or until enough
 * has gathered. The stream ends well when the handler returns, unless it was aborted.
 *
 * A write is false once the client has gone or stalled, and for HEAD, where nobody wants the body.
 * From then on every write is. */
#pragma once

#include "http/request.h"

void http_stream_begin(HttpRequest *request, int status, const char *content_type);
/* With Content-Length. The reply is cut if it ends short of that, and a write past it fails. */
void http_stream_begin_sized(HttpRequest *request, int status, const char *content_type,
                             uint64_t len);
bool http_stream_write(HttpRequest *request, Bytes data);
bool http_stream_flush(HttpRequest *request);
/* Sends what is buffered and ends the connection so that the client sees the reply as cut. */
void http_stream_abort(HttpRequest *request);
/* How long this reply's writes may go without progress. */
void http_set_write_timeout(HttpRequest *request, int64_t timeout);

/* Server-sent events on such a stream. These do not flush. */
void sse_begin(HttpRequest *request, int status);
/* `event` and `id` may be NULL. Each line of `data` gets its own "data:". */
bool sse_event(HttpRequest *request, const char *event, const char *id, Bytes data);
bool sse_comment(HttpRequest *request, const char *text);
