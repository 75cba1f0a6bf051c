#include <string.h>

#include "api/e2b/envd/envd.h"
#include "api/headers.h"
#include "http/relay.h"
#include "http/stream.h"

#define STREAM_TYPE "application/connect+json"
#define USUAL_KEEP_ALIVE (90 * SECOND)
/* Input travels in these, in base64. */
#define MESSAGE_MAX (24 * MIB)

enum { HEAD_SIZE = 5, FLAG_END = 2 };

json_t *connect_error(const Error *error, int *status)
{
    static const struct {
        const char *code;
        int status;
    } wordings[ERR_KIND_COUNT] = {
        [ERR_INTERNAL] = { "internal", 500 },
        [ERR_INVALID] = { "invalid_argument", 400 },
        [ERR_MALFORMED] = { "invalid_argument", 400 },
        [ERR_TOO_LARGE] = { "resource_exhausted", 429 },
        [ERR_MEDIA_TYPE] = { "unimplemented", 415 },
        [ERR_METHOD] = { "unimplemented", 501 },
        [ERR_TIMEOUT] = { "deadline_exceeded", 504 },
        [ERR_UNAUTHORIZED] = { "unauthenticated", 401 },
        [ERR_FORBIDDEN] = { "permission_denied", 403 },
        [ERR_NOT_FOUND] = { "not_found", 404 },
        [ERR_CONFLICT] = { "already_exists", 409 },
        [ERR_IDEMPOTENCY] = { "aborted", 409 },
        [ERR_PRECONDITION] = { "failed_precondition", 400 },
        [ERR_RATE_LIMITED] = { "resource_exhausted", 429 },
        [ERR_QUOTA] = { "resource_exhausted", 429 },
        [ERR_CAPACITY] = { "resource_exhausted", 429 },
        [ERR_NOT_READY] = { "unavailable", 503 },
        [ERR_UNAVAILABLE] = { "unavailable", 503 },
    };
    ErrorKind kind = text_after(error->text, LINK_NO_USER) ? ERR_UNAUTHORIZED : error->kind;

    *status = wordings[kind].status;
    return json_pack("{ss so}", "code", wordings[kind].code, "message", json_text(error->text));
}

static bool check_type(const Envd *envd, Error **err)
{
    const char *encoding = http_header(envd->call->http, "Content-Encoding") ?: "identity";

    return (content_type_is_json(http_header(envd->call->http, "Content-Type") ?: "") &&
            text_equal(encoding, "identity")) ||
           error_set(err, ERR_MEDIA_TYPE, "Berth takes these calls as JSON, not compressed");
}

bool connect_unary(Envd *envd, EnvdHandler *handler, Error **err)
{
    return check_type(envd, err) &&
           http_body_read(envd->call->http, MESSAGE_MAX, &envd->received, err) &&
           api_body_from(envd->call,
                         envd->received.len ? buffer_bytes(&envd->received) : bytes_of_text("{}"),
                         &envd->request, err) &&
           handler(envd, err);
}

/* A client may hold its stream open in silence. An empty piece is the end. */
static bool await_piece(Envd *envd, Bytes *piece, Error **err)
{
    HttpRequest *http = envd->call->http;

    for (BodyEvent event; (event = http_body_poll(http, piece, err)) != BODY_FAILED;) {
        if (event == BODY_END)
            *piece = (Bytes){ 0 };
        if (event != BODY_NOT_YET)
            return true;
        if (!http_body_wait(http, true, &(struct pollfd){ .fd = -1 }, deadline_in(E2B_GLANCE)) ||
            !connect_pause(envd, NULL, err))
            break;
    }
    return false;
}

bool connect_receive(Envd *envd, Error **err)
{
    for (Bytes piece;;) {
        Bytes rest = buffer_bytes(&envd->received);
        uint64_t flags = 0;
        uint64_t len = 0;
        Bytes message;
        bool has_head =
            bytes_take_number(&rest, 1, &flags) && bytes_take_number(&rest, HEAD_SIZE - 1, &len);
        if (flags)
            return error_set(err, ERR_MEDIA_TYPE, "Berth takes no compressed messages");
        if (len > MESSAGE_MAX)
            return error_set(err, ERR_TOO_LARGE, "a message has at most %lld MiB",
                             MESSAGE_MAX / MIB);
        if (has_head && bytes_take(&rest, len, &message)) {
            bool is_parsed = api_body_from(envd->call, message, &envd->request, err);
            buffer_consume(&envd->received, HEAD_SIZE + len);
            return is_parsed;
        }
        if (!await_piece(envd, &piece, err))
            return false;
        envd->request.object = NULL;
        if (!piece.len)
            return !envd->received.len ||
                   error_set(err, ERR_INVALID, "the last message is cut short");
        buffer_add(&envd->received, piece.data, piece.len);
    }
}

static bool send_frame(Envd *envd, uint8_t flags, Bytes message)
{
    HttpRequest *http = envd->call->http;
    size_t len = message.len;
    const uint8_t head[HEAD_SIZE] = { flags, len >> 24, len >> 16, len >> 8, len };

    if (!http_has_replied(http)) {
        http_set_write_timeout(http, service_settings(envd->service)->stream_stall);
        http_stream_begin(http, 200, STREAM_TYPE);
    }
    envd->quiet_since = clock_monotonic();
    return http_stream_write(http, (Bytes){ head, sizeof head }) &&
           http_stream_write(http, message);
}

bool connect_send_text(Envd *envd, Bytes message)
{
    return send_frame(envd, 0, message);
}

bool connect_send(Envd *envd, json_t *message)
{
    AUTO_JSON json_t *owned = message;
    AUTO_FREE char *text = json_compact(owned);
    return send_frame(envd, 0, bytes_of_text(text));
}

bool connect_time_out(Error **err)
{
    return error_set(err, ERR_TIMEOUT, "the call's timeout has passed");
}

bool connect_is_in_time(const Envd *envd, Error **err)
{
    return clock_monotonic() < envd->deadline || connect_time_out(err);
}

bool connect_pause(Envd *envd, const char *keep_alive, Error **err)
{
    HttpRequest *http = envd->call->http;
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    int64_t now = clock_monotonic();

    if (keep_alive && now - envd->quiet_since >= envd->keep_alive)
        connect_send_text(envd, bytes_of_text(keep_alive));
    if (http_has_replied(http) && (!http_stream_flush(http) || http_client_gone(http)))
        return false;
    if (http_is_stopping(http))
        return error_set(err, ERR_UNAVAILABLE, "the server is stopping; the sandbox goes on");
    if (now - envd->looked_at >= E2B_GLANCE) {
        envd->looked_at = now;
        if (!e2b_check_up(envd->call, envd->sandbox->id, false, &view, err))
            return false;
    }
    return connect_is_in_time(envd, err);
}

static int64_t header_duration(const Envd *envd, const char *name, int64_t unit)
{
    const char *text = http_header(envd->call->http, name);
    uint64_t number = 0;

    return text && parse_decimal(text, (uint64_t)(INT64_MAX / unit), &number)
               ? (int64_t)number * unit
               : 0;
}

bool connect_stream(Envd *envd, EnvdHandler *handler, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    AUTO_ERROR Error *failure = NULL;
    Bytes piece;
    int status;

    if (!check_type(envd, err))
        return false;
    envd->timeout = header_duration(envd, "Connect-Timeout-Ms", MILLISECOND);
    envd->deadline = envd->timeout ? deadline_in(envd->timeout) : NO_DEADLINE;
    envd->keep_alive = header_duration(envd, "Keepalive-Ping-Interval", SECOND) ?: USUAL_KEEP_ALIVE;
    /* Old clients also give each read the call's timeout, which must not run out before this one.
     */
    if (envd->timeout)
        envd->keep_alive = MIN_OF(envd->keep_alive, envd->timeout / 2);
    envd->looked_at = envd->quiet_since = clock_monotonic();
    /* With the request's end read, a client that leaves is noticed and its connection is kept. */
    bool is_served = connect_receive(envd, &failure) &&
                     (handler == envd_stream_input || await_piece(envd, &piece, &failure)) &&
                     handler(envd, &failure);
    if (!is_served && !failure)
        error_fill(&failure, ERR_UNAVAILABLE, "the client has gone");
    if (!is_served && (failure->kind == ERR_NOT_FOUND || failure->kind == ERR_CONFLICT))
        e2b_check_up(envd->call, envd->sandbox->id, false, &view, &failure);

    AUTO_JSON json_t *end =
        is_served ? json_object() : json_pack("{so}", "error", connect_error(failure, &status));
    AUTO_FREE char *text = json_compact(end);
    send_frame(envd, FLAG_END, bytes_of_text(text));
    return true;
}
