#include "cli/transfer.h"

#include <string.h>

#include "base/clock.h"
#include "cli/interrupt.h"
#include "cli/request_handle.h"

#define BODY_MAX (256 * MIB)

enum { TRANSFER_BUFFER = 256 * KIB };

struct Body {
    const Transfer *transfer;
    Reply *reply;
    RequestHandle handle;
    struct curl_slist *headers;
    Buffer piece; /* for the reader */
    bool is_paused;
    Error *failure;
};

static void body_free(Body *body)
{
    request_handle_free(&body->handle);
    curl_slist_free_all(body->headers);
    buffer_free(&body->piece);
    error_clear(&body->failure);
}

void reply_free(Reply *reply)
{
    buffer_free(&reply->body);
    *reply = (Reply){ 0 };
}

char *transfer_escape(const char *text)
{
    char *escaped = curl_easy_escape(NULL, text, 0);
    char *copy = xstrdup(escaped);

    if (!escaped)
        abort();
    curl_free(escaped);
    return copy;
}

static bool is_for_the_caller(const Body *body)
{
    const char *type = NULL;
    long status = 0;

    curl_easy_getinfo(body->handle.curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(body->handle.curl, CURLINFO_CONTENT_TYPE, &type);
    return status / 100 == 2 && (body->transfer->reader || (body->transfer->sink && type &&
                                                            text_after(type, "text/event-stream")));
}

static size_t receive(char *data, size_t size, size_t count, void *context)
{
    Body *body = context;
    const Transfer *transfer = body->transfer;
    Reply *reply = body->reply;
    Bytes bytes = { (const uint8_t *)data, size * count };

    reply->streamed = is_for_the_caller(body);
    /* From a quick server, libcurl would hand over a hundred buffers in one go. */
    body->is_paused = body->piece.len >= TRANSFER_BUFFER;
    if (body->is_paused)
        return CURL_WRITEFUNC_PAUSE;
    if (reply->streamed && transfer->reader)
        buffer_add(&body->piece, bytes.data, bytes.len);
    else if (reply->streamed)
        transfer->sink(bytes, transfer->context, &body->failure);
    else if (reply->body.len + bytes.len <= BODY_MAX)
        buffer_add(&reply->body, bytes.data, bytes.len);
    else
        error_fill(&body->failure, ERR_TOO_LARGE, "the reply is larger than %lld MiB",
                   BODY_MAX / MIB);
    body->handle.deadline = deadline_in(transfer->patience);
    return body->failure ? 0 : bytes.len;
}

/* An abort leaves out the last chunk, so the server knows that the body is not whole. */
static size_t supply(char *out, size_t size, size_t count, void *context)
{
    Body *body = context;
    const Transfer *transfer = body->transfer;
    ssize_t len = transfer->source((uint8_t *)out, size * count, transfer->context, &body->failure);

    body->handle.deadline = deadline_in(transfer->patience);
    return len < 0 ? CURL_READFUNC_ABORT : (size_t)len;
}

static void add_header(Body *body, const char *start, const char *value)
{
    if (!value)
        return;
    AUTO_FREE char *line = xasprintf("%s%s", start, value);
    body->headers = curl_slist_append(body->headers, line);
}

static void set_headers(Body *body)
{
    const Transfer *transfer = body->transfer;
    AUTO_FREE char *wait = transfer->prefer_wait ? xasprintf("%d", transfer->prefer_wait) : NULL;

    add_header(body, "Accept: ",
               transfer->sink     ? "text/event-stream"
               : transfer->reader ? "*/*"
                                  : "application/json");
    add_header(body, "Authorization: Bearer ", transfer->token);
    add_header(body, "Content-Type: ", transfer->body ? "application/json" : NULL);
    add_header(body, "Content-Type: ", transfer->source ? "application/x-tar" : NULL);
    add_header(body, "Idempotency-Key: ", transfer->idempotency_key);
    add_header(body, "Last-Event-ID: ", transfer->last_event_id);
    add_header(body, "X-Space-Egress-Profiles: ", transfer->egress_profiles);
    add_header(body, "Prefer: wait=", wait);
    add_header(body, "Expect:", "");
    curl_easy_setopt(body->handle.curl, CURLOPT_HTTPHEADER, body->headers);
}

static void set_options(Body *body)
{
    const Transfer *transfer = body->transfer;
    CURL *curl = body->handle.curl;

    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, transfer->method);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)TRANSFER_BUFFER);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
    if (transfer->body) {
        AUTO_FREE char *text = json_compact(transfer->body);
        /* Without a size, libcurl refuses a text of over 8 MB and sends an empty body. */
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)strlen(text));
        curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, text);
    } else if (transfer->source) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)TRANSFER_BUFFER);
        curl_easy_setopt(curl, CURLOPT_READFUNCTION, supply);
        curl_easy_setopt(curl, CURLOPT_READDATA, body);
    }
}

/* Until the reader has a piece to take, or the exchange has ended well. */
static bool drive(Body *body, Error **err)
{
    RequestHandle *handle = &body->handle;

    handle->deadline = deadline_in(body->transfer->patience);
    if (body->is_paused && !body->piece.len) {
        body->is_paused = false;
        curl_easy_pause(handle->curl, CURLPAUSE_CONT);
    }
    for (;;) {
        request_handle_advance(handle);
        if (body->failure)
            return error_copy(err, body->failure);
        if (body->piece.len)
            return interrupt_check(err);
        if (handle->has_ended)
            return request_handle_check(handle, err);
        if (!request_handle_wait(handle, err))
            return false;
    }
}

bool body_read(Body *body, Bytes *piece, Error **err)
{
    if (!drive(body, err))
        return false;
    *piece = buffer_bytes(&body->piece);
    body->piece.len = 0; /* not buffer_truncate, whose NUL would land in the piece */
    return true;
}

bool transfer_run(const Transfer *transfer, Reply *reply, Error **err)
{
    __attribute__((cleanup(body_free))) Body body = { .transfer = transfer, .reply = reply };
    long request_size = 0;

    reply_free(reply);
    if (!request_handle_open(&body.handle, transfer->url, err))
        return false;
    set_options(&body);
    set_headers(&body);

    bool done = drive(&body, err);
    if (done && transfer->reader && is_for_the_caller(&body))
        done = transfer->reader(&body, transfer->context, err);
    curl_easy_getinfo(body.handle.curl, CURLINFO_RESPONSE_CODE, &reply->status);
    curl_easy_getinfo(body.handle.curl, CURLINFO_REQUEST_SIZE, &request_size);
    reply->sent = request_size > 0;
    return done;
}
