#include "api/ports/proxy.h"

#include <string.h>

#include "api/failure.h"
#include "base/log.h"
#include "http/relay.h"
#include "http/reply_parser.h"
#include "http/stream.h"
#include "http/upgrade.h"

typedef struct {
    ApiCall *call;
    const ProxyTarget *target;
    Channel *channel;
    int64_t stall;
    bool has_moved;

    Buffer to_guest;
    bool is_request_read;
    bool awaits_client;

    ReplyParser *parser;
    Buffer from_guest;
    bool has_begun;
    bool has_head;
    int64_t patience; /* what is left of the time for the head */
    bool holds_body;  /* to rewrite it */
    Buffer held;
    bool is_done;
    int fault; /* the status of a failure that is the guest's */
} Exchange;

static bool blame_guest(Exchange *exchange, int status, const char *reason, const char *problem,
                        Error **err)
{
    exchange->fault = status;
    error_fill(err, ERR_UNAVAILABLE, "port %d in the sandbox gave no valid HTTP reply: %s",
               (int)exchange->target->port.port, problem);
    return error_detail(err, "reason", reason);
}

static bool take_body(Exchange *exchange, Error **err)
{
    HttpRequest *http = exchange->call->http;
    bool is_chunked = http_header(http, "Transfer-Encoding") != NULL;
    Bytes piece;

    BodyEvent event = http_body_poll(http, &piece, err);
    exchange->awaits_client = event == BODY_NOT_YET;
    exchange->is_request_read = event == BODY_END;
    if (event == BODY_NOT_YET || event == BODY_FAILED)
        return event != BODY_FAILED;
    if (is_chunked)
        buffer_printf(&exchange->to_guest, "%zx\r\n", piece.len);
    buffer_add(&exchange->to_guest, piece.data, piece.len);
    if (is_chunked)
        buffer_add_text(&exchange->to_guest, "\r\n");
    return true;
}

static bool pass_request(Exchange *exchange, Error **err)
{
    Buffer *waiting = &exchange->to_guest;

    if (!waiting->len && !exchange->is_request_read && !take_body(exchange, err))
        return false;
    size_t room = channel_room(exchange->channel);
    size_t len = MIN_OF(waiting->len, room);
    /* A failure shows in the read, after what the guest sent before it. */
    if (len && channel_write(exchange->channel, (Bytes){ waiting->data, len }, 0, NULL)) {
        buffer_consume(waiting, len);
        exchange->has_moved = true;
        exchange->patience = exchange->has_begun ? exchange->patience : PROXY_REPLY_TIME;
    }
    return true;
}

static void add_header(void *http, const char *name, const char *value)
{
    http_add_header(http, name, value);
}

static void add_headers(const Exchange *exchange)
{
    Filter filter = proxy_filter(exchange->call, exchange->target);
    HttpPair items[HTTP_HEADERS_MAX];
    Headers headers = { items, reply_parser_headers(exchange->parser, items) };

    filter_reply(&filter, headers, add_header, exchange->call->http);
}

static bool upgrade(Exchange *exchange, Bytes rest, Error **err)
{
    HttpRequest *http = exchange->call->http;
    HttpPair items[HTTP_HEADERS_MAX];
    Headers headers = { items, reply_parser_headers(exchange->parser, items) };

    if (!http_wants_upgrade(http, "websocket") ||
        strcasecmp(headers_get(headers, "Upgrade") ?: "", "websocket") != 0)
        return blame_guest(exchange, 502, "bad_reply", "nobody asked for its upgrade", err);
    add_headers(exchange);

    /* A browser that has offered its token as a protocol insists on an answer. */
    AUTO_FREE char *token = api_offered_token(exchange->call);
    if (token && !headers_get(headers, "Sec-WebSocket-Protocol"))
        http_add_header(http, "Sec-WebSocket-Protocol", token);
    http_upgrade(http, "websocket");
    tunnel_run(http, exchange->channel, rest, exchange->stall);
    exchange->is_done = true;
    return true;
}

static bool begin_reply(Exchange *exchange, Bytes rest, Error **err)
{
    HttpRequest *http = exchange->call->http;
    int status = reply_parser_status(exchange->parser);
    bool is_cdp_list = exchange->target->is_cdp && cdp_lists_targets(exchange->target->path);
    uint64_t length;

    exchange->has_head = true;
    if (status == 101)
        return upgrade(exchange, rest, err);
    exchange->holds_body = is_cdp_list && status == 200 && !text_equal(http_method(http), "HEAD");
    if (exchange->holds_body)
        return true;

    add_headers(exchange);
    if (status == 204 || status == 304)
        http_reply(http, status, NULL, (Bytes){ 0 });
    else if (reply_parser_length(exchange->parser, &length) && !is_cdp_list)
        http_stream_begin_sized(http, status, NULL, length);
    else
        http_stream_begin(http, status, NULL);
    return true;
}

static bool add_data(Exchange *exchange, Bytes piece, Error **err)
{
    if (!exchange->holds_body)
        return http_stream_write(exchange->call->http, piece);
    buffer_add(&exchange->held, piece.data, piece.len);
    return exchange->held.len <= CDP_JSON_MAX ||
           blame_guest(exchange, 502, "bad_reply", "its list of targets is over 1 MiB", err);
}

static void end_reply(Exchange *exchange)
{
    AUTO_BUFFER Buffer body = { 0 };

    exchange->is_done = true;
    /* The guest's server then sees a close, and not a reset. */
    if (exchange->is_request_read && !exchange->to_guest.len)
        channel_end(exchange->channel);
    if (!exchange->holds_body)
        return;
    cdp_rewrite(exchange->call->http, exchange->target, buffer_bytes(&exchange->held), &body);
    add_headers(exchange);
    http_reply(exchange->call->http, 200, NULL, buffer_bytes(&body));
}

static bool parse_reply(Exchange *exchange, bool is_last, Error **err)
{
    Bytes rest = buffer_bytes(&exchange->from_guest);
    Bytes piece;

    while (!exchange->is_done) {
        ReplyEvent event = reply_parser_next(exchange->parser, &rest, is_last, &piece);
        if (event == REPLY_NEEDS_MORE)
            break;
        if (event == REPLY_BROKEN)
            return blame_guest(exchange, 502, "bad_reply", reply_parser_problem(exchange->parser),
                               err);
        if ((event == REPLY_HEAD && !begin_reply(exchange, rest, err)) ||
            (event == REPLY_DATA && !add_data(exchange, piece, err)))
            return false;
        if (event == REPLY_END)
            end_reply(exchange);
    }
    buffer_consume(&exchange->from_guest, exchange->from_guest.len - rest.len);
    if (!exchange->is_done)
        http_stream_flush(exchange->call->http);
    return true;
}

static bool pass_reply(Exchange *exchange, Error **err)
{
    uint8_t *room = buffer_reserve(&exchange->from_guest, PROXY_PIECE_SIZE);
    AUTO_ERROR Error *error = NULL;

    ssize_t got = channel_read(exchange->channel, room, PROXY_PIECE_SIZE, 0, &error);
    if (got < 0 && error->kind == ERR_NOT_READY)
        return true;
    if (got < 0) {
        exchange->fault = port_explain(exchange->target->port.port, &error) ? 502 : 0;
        return error_move(err, &error);
    }
    buffer_commit(&exchange->from_guest, (size_t)got);
    exchange->has_moved = true;
    if (!exchange->has_begun)
        exchange->patience = exchange->stall;
    exchange->has_begun = true;
    return parse_reply(exchange, got == 0, err);
}

/* Only while the sandbox runs. A body that is passed on may be silent for any time. */
static bool spend_patience(Exchange *exchange, int64_t spent, Error **err)
{
    if ((exchange->has_head && !exchange->holds_body) || !channel_is_served(exchange->channel))
        return true;
    exchange->patience -= spent;
    if (exchange->patience > 0)
        return true;
    if (!exchange->has_begun && exchange->awaits_client)
        return error_set(err, ERR_TIMEOUT, "the request's body stalled for %lld s",
                         PROXY_REPLY_TIME / SECOND);
    return blame_guest(exchange, 504, "reply_timeout",
                       exchange->has_begun ? "it began one and did not finish in time"
                                           : "it was silent for 5 minutes",
                       err);
}

static bool run(Exchange *exchange, Error **err)
{
    HttpRequest *http = exchange->call->http;

    for (;;) {
        struct pollfd event = { .fd = channel_rearm(exchange->channel), .events = POLLIN };
        exchange->has_moved = false;
        if (!port_is_allowed(exchange->channel, err) || !pass_request(exchange, err) ||
            !pass_reply(exchange, err))
            return false;
        if (exchange->is_done)
            return true;

        int64_t start = clock_monotonic();
        if (!exchange->has_moved &&
            !http_body_wait(http, exchange->awaits_client, &event, deadline_in(PROXY_WAIT)))
            return !http_has_replied(http) &&
                   error_set(err, ERR_INVALID, "the client closed its side before the reply");
        if (!exchange->has_moved && !event.revents && http_is_stopping(http))
            return error_set(err, ERR_UNAVAILABLE, "the server is stopping");
        if (!spend_patience(exchange, clock_monotonic() - start, err))
            return false;
    }
}

/* Whether it has dealt with it. Guests and strangers cause these at will, so none is a warning. */
static bool answer_failure(const Exchange *exchange, const Error *error)
{
    ApiCall *call = exchange->call;

    if (error)
        log_debug("%s: %s", call->request_id, error->text);
    if (!http_has_replied(call->http))
        return exchange->fault && call->route->shape == API_NESTED &&
               api_reply(call, exchange->fault, api_failure_json(error, API_NESTED, NULL));
    http_stream_abort(call->http);
    return true;
}

bool proxy_forward(ApiCall *call, const ProxyTarget *target, Error **err)
{
    AUTO_REPLY_PARSER ReplyParser *parser =
        reply_parser_new(text_equal(http_method(call->http), "HEAD"));
    AUTO_CHANNEL Channel *channel = NULL;
    Exchange exchange = { .call = call,
                          .target = target,
                          .stall = service_settings(call->context)->stream_stall,
                          .is_request_read = !http_has_body(call->http),
                          .parser = parser,
                          .patience = PROXY_REPLY_TIME };

    http_set_write_timeout(call->http, exchange.stall);
    if (proxy_request_head(call, target, &exchange.to_guest, err))
        exchange.channel = channel = port_connect_guest(call->context, &target->port, err);
    bool is_answered = channel && (run(&exchange, err) || answer_failure(&exchange, *err));

    buffer_free(&exchange.to_guest);
    buffer_free(&exchange.from_guest);
    buffer_free(&exchange.held);
    return is_answered;
}
