#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "http/exchange.h"
#include "http/stream.h"

#define PENDING_MAX ((size_t)(64 * KIB))

static const char *reason_phrase(int status)
{
    static const struct {
        int status;
        const char *phrase;
    } phrases[] = {
        { 200, "OK" },
        { 201, "Created" },
        { 202, "Accepted" },
        { 204, "No Content" },
        { 206, "Partial Content" },
        { 301, "Moved Permanently" },
        { 302, "Found" },
        { 303, "See Other" },
        { 304, "Not Modified" },
        { 307, "Temporary Redirect" },
        { 308, "Permanent Redirect" },
        { 400, "Bad Request" },
        { 401, "Unauthorized" },
        { 403, "Forbidden" },
        { 404, "Not Found" },
        { 405, "Method Not Allowed" },
        { 408, "Request Timeout" },
        { 409, "Conflict" },
        { 412, "Precondition Failed" },
        { 413, "Content Too Large" },
        { 414, "URI Too Long" },
        { 415, "Unsupported Media Type" },
        { 416, "Range Not Satisfiable" },
        { 417, "Expectation Failed" },
        { 422, "Unprocessable Content" },
        { 429, "Too Many Requests" },
        { 431, "Request Header Fields Too Large" },
        { 500, "Internal Server Error" },
        { 502, "Bad Gateway" },
        { 503, "Service Unavailable" },
        { 504, "Gateway Timeout" },
        { 505, "HTTP Version Not Supported" },
    };

    for (size_t i = 0; i < COUNT_OF(phrases); i++) {
        if (phrases[i].status == status)
            return phrases[i].phrase;
    }
    return "";
}

static const char *date_now(void)
{
    static _Thread_local time_t cached_second;
    static _Thread_local char text[40];
    time_t now = clock_wall() / SECOND;
    struct tm parts;

    if (now != cached_second && gmtime_r(&now, &parts) &&
        strftime(text, sizeof text, "%a, %d %b %Y %H:%M:%S GMT", &parts))
        cached_second = now;
    return text;
}

static void add_without_controls(Buffer *out, const char *text)
{
    size_t from = out->len;

    buffer_add_text(out, text);
    for (size_t i = from; i < out->len; i++) {
        if (out->data[i] < ' ' || out->data[i] == 0x7f)
            out->data[i] = ' ';
    }
}

void http_add_header(HttpRequest *request, const char *name, const char *value)
{
    add_without_controls(&request->headers, name);
    buffer_add_text(&request->headers, ": ");
    add_without_controls(&request->headers, value);
    buffer_add_text(&request->headers, "\r\n");
}

static void build_head(HttpRequest *request, int status, const char *content_type)
{
    assert(request->reply == REPLY_NONE);
    if (!request->parser.wants_keep_alive || *request->stopping || !request_can_skip_body(request))
        request->must_close = true;

    progress_note_reply(request, status);
    if (content_type)
        http_add_header(request, "Content-Type", content_type);
    if (request->must_close || request->parser.is_http_1_0)
        http_add_header(request, "Connection", request->must_close ? "close" : "keep-alive");
    buffer_printf(&request->head, "HTTP/1.1 %d %s\r\nDate: %s\r\n%s\r\n", status,
                  reason_phrase(status), date_now(), buffer_text(&request->headers));
}

static struct iovec part_of(Bytes bytes)
{
    return (struct iovec){ (void *)bytes.data, bytes.len };
}

static bool send_parts(HttpRequest *request, struct iovec *parts, size_t count)
{
    if (!request->write_failed &&
        !http_socket_send(request->socket, parts, count, request->write_timeout))
        request->write_failed = true;
    return !request->write_failed;
}

static bool is_head(const HttpRequest *request)
{
    return text_equal(http_method(request), "HEAD");
}

void reply_continue(HttpRequest *request)
{
    if (!request->parser.wants_continue || request->reply != REPLY_NONE)
        return;
    struct iovec part = part_of(bytes_of_text("HTTP/1.1 100 Continue\r\n\r\n"));
    request->parser.wants_continue = false;
    send_parts(request, &part, 1);
}

void http_reply(HttpRequest *request, int status, const char *content_type, Bytes body)
{
    bool may_have_body = status != 204 && status != 304;

    if (may_have_body)
        buffer_printf(&request->headers, "Content-Length: %zu\r\n", body.len);
    build_head(request, status, content_type);
    request->reply = REPLY_DONE;

    struct iovec parts[] = { part_of(buffer_bytes(&request->head)), part_of(body) };
    send_parts(request, parts, may_have_body && !is_head(request) ? 2 : 1);
}

bool http_has_replied(const HttpRequest *request)
{
    return request->reply != REPLY_NONE;
}

void http_set_write_timeout(HttpRequest *request, int64_t timeout)
{
    request->write_timeout = timeout;
}

void http_stream_begin(HttpRequest *request, int status, const char *content_type)
{
    if (request->is_sized)
        buffer_printf(&request->headers, "Content-Length: %" PRIu64 "\r\n", request->size_left);
    else if (request->parser.is_http_1_0)
        request->must_close = true;
    else
        http_add_header(request, "Transfer-Encoding", "chunked");
    build_head(request, status, content_type);
    request->reply = REPLY_STREAMING;

    if (is_head(request)) {
        http_stream_flush(request);
        request->reply = REPLY_DONE;
    }
}

void http_stream_begin_sized(HttpRequest *request, int status, const char *content_type,
                             uint64_t len)
{
    request->is_sized = true;
    request->size_left = len;
    http_stream_begin(request, status, content_type);
}

/* In one write: the head if it is still here, and what is pending with `more` as one chunk. */
static bool send_chunk(HttpRequest *request, Bytes more, bool is_last)
{
    size_t len = request->pending.len + more.len;
    bool is_chunked = !request->parser.is_http_1_0 && !request->is_sized;
    char size_line[24] = "";

    if (is_chunked && len > 0)
        snprintf(size_line, sizeof size_line, "%zx\r\n", len);
    struct iovec parts[] = {
        part_of(buffer_bytes(&request->head)),
        part_of(bytes_of_text(size_line)),
        part_of(buffer_bytes(&request->pending)),
        part_of(more),
        part_of(bytes_of_text(*size_line ? "\r\n" : "")),
        part_of(bytes_of_text(is_chunked && is_last ? "0\r\n\r\n" : "")),
    };
    bool sent = send_parts(request, parts, COUNT_OF(parts));
    buffer_truncate(&request->head, 0);
    buffer_truncate(&request->pending, 0);
    return sent;
}

bool http_stream_write(HttpRequest *request, Bytes data)
{
    if (request->reply != REPLY_STREAMING || request->write_failed)
        return false;
    if (request->is_sized && data.len > request->size_left)
        return false;
    request->size_left -= request->is_sized ? data.len : 0;
    if (request->pending.len + data.len >= PENDING_MAX)
        return send_chunk(request, data, false);
    buffer_add(&request->pending, data.data, data.len);
    return true;
}

bool http_stream_flush(HttpRequest *request)
{
    return request->reply == REPLY_STREAMING && send_chunk(request, (Bytes){ 0 }, false);
}

void http_stream_abort(HttpRequest *request)
{
    if (request->reply != REPLY_STREAMING)
        return;
    http_stream_flush(request);
    request->reply = REPLY_CUT;
    request->must_close = true;
}

void reply_finish(HttpRequest *request)
{
    if (request->size_left)
        http_stream_abort(request);
    if (request->reply != REPLY_STREAMING)
        return;
    send_chunk(request, (Bytes){ 0 }, true);
    request->reply = REPLY_DONE;
}
