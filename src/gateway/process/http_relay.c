/* One request at a time: the next is not read before the reply to the last has passed. Replies go
 * through as they are, and are parsed only to find their end. */
#include <string.h>

#include "gateway/process/relays.h"
#include "gateway/request_head.h"
#include "http/reply_parser.h"

typedef struct {
    Connection *connection;
    Parser request;
    bool keeps_alive;
    bool is_request_whole;
    bool has_ended_output;
    Outbox to_upstream;

    ReplyParser *reply; /* NULL once it cannot be followed: then it lasts to the connection's end */
    Buffer from_upstream;
    size_t parsed; /* of that, and so fit to be passed on */
    size_t sent;
    bool is_reply_whole;
} Exchange;

static void exchange_free(Exchange *exchange)
{
    parser_free(&exchange->request);
    reply_parser_free(&exchange->reply);
    buffer_free(&exchange->to_upstream.data);
    buffer_free(&exchange->from_upstream);
}

/* PARSE_MORE if either side ends first. An upstream that speaks unasked is about to. */
static ParseResult await_head(Exchange *exchange)
{
    Connection *connection = exchange->connection;
    Leg *upstream = connection->upstream.fd >= 0 ? &connection->upstream : NULL;

    for (;;) {
        Bytes rest = buffer_bytes(&connection->input);
        ParseResult result = parser_head(&exchange->request, &rest);
        buffer_consume(&connection->input, connection->input.len - rest.len);
        if (result != PARSE_MORE)
            return result;
        if (leg_read(&connection->guest, &connection->input))
            continue;
        if (connection->guest.has_ended ||
            (upstream && (leg_read(upstream, &exchange->from_upstream) || upstream->has_ended)) ||
            !legs_wait(&connection->guest, upstream, NO_DEADLINE))
            return PARSE_MORE;
    }
}

static bool refuse(Connection *connection, bool is_denial, const char *reason, const char *hint)
{
    connection_refuse(connection, &(Trouble){ is_denial, reason, hint });
    return false;
}

static bool refuse_syntax(Connection *connection, const char *problem)
{
    AUTO_FREE char *hint =
        xasprintf("it is not HTTP/1 that can be checked (%s); %s", problem,
                  connection->guest.tls ? "add the host to tls_interception_exemptions"
                                        : "a rule for its address lets it pass, in a policy that "
                                          "denies no name and intercepts nothing");

    connection_judge(connection, connection->guest.tls ? PROTOCOL_HTTPS : PROTOCOL_HTTP,
                     connection->name);
    return refuse(connection, true, "bad_request", hint);
}

static bool judge_request(Exchange *exchange)
{
    Connection *connection = exchange->connection;
    bool is_intercepted = connection->guest.tls != NULL;
    Authority authority;

    if (!request_authority(&exchange->request, &authority))
        return refuse_syntax(connection, "its Host is malformed, or its URL names another");
    if (is_intercepted && (!text_equal(authority.name, connection->name) ||
                           (authority.port && authority.port != connection->target.port)))
        return refuse(connection, true, "host_mismatch",
                      "its Host differs from the name and port of its TLS connection");
    if (connection_judge(connection, is_intercepted ? PROTOCOL_HTTPS : PROTOCOL_HTTP,
                         authority.name))
        return true;
    connection_refuse(connection, NULL);
    return false;
}

/* `early` is what the upstream has had of the first line. */
static bool queue_head(Exchange *exchange, Bytes early)
{
    Connection *connection = exchange->connection;
    const Parser *request = &exchange->request;
    Buffer *head = &exchange->to_upstream.data;
    Injection injection =
        injection_find(connection->guest.tls ? egress_credential_rules(connection->policy) : NULL,
                       &connection->target, parser_method(request), request_path(request));

    if (injection.unavailable) {
        AUTO_FREE char *hint =
            xasprintf("a secret of the rule \"%s\" cannot be had; the server's log says why",
                      injection.unavailable);
        return refuse(connection, false, "credential_unavailable", hint);
    }
    request_add_head(head, request, &injection);
    if (early.len && (early.len >= head->len || memcmp(head->data, early.data, early.len) != 0))
        return refuse_syntax(connection, "its first line is oddly spaced");
    exchange->to_upstream.sent = early.len;
    if (!connection_dial(connection))
        return false;
    connection_log(connection, injection.rule_id);
    exchange->keeps_alive = request_keeps_alive(request);
    exchange->is_request_whole = request->body_done;
    exchange->reply = reply_parser_new(text_equal(parser_method(request), "HEAD"));
    return true;
}

static void queue_body(Exchange *exchange)
{
    Connection *connection = exchange->connection;
    Bytes rest = buffer_bytes(&connection->input);
    ParseResult result = PARSE_DONE;
    Bytes piece;

    while (!exchange->is_request_whole &&
           (result = parser_body(&exchange->request, &rest, &piece)) == PARSE_DONE) {
        request_add_body(&exchange->to_upstream.data, &exchange->request, piece);
        exchange->is_request_whole = !piece.len;
    }
    buffer_consume(&connection->input, connection->input.len - rest.len);
    connection->guest.is_broken |= result == PARSE_FAILED;
}

/* These two give whether anything happened. */
static bool pass_request(Exchange *exchange)
{
    Connection *connection = exchange->connection;
    Leg *guest = &connection->guest;
    size_t got = 0;

    if (!exchange->to_upstream.data.len) {
        /* Past the request's end, only to learn whether the guest has gone. */
        if (!exchange->is_request_whole || !connection->input.len)
            got = leg_read(guest, &connection->input);
        queue_body(exchange);
    }
    size_t sent = leg_send(&connection->upstream, &exchange->to_upstream);
    connection_count(connection, sent);

    bool is_spent = guest->has_ended && !got && !exchange->to_upstream.data.len &&
                    !(exchange->is_request_whole && connection->input.len);
    if (is_spent && !exchange->has_ended_output && !guest->is_broken) {
        exchange->has_ended_output = true;
        leg_end_output(&connection->upstream, guest);
    }
    return got || sent;
}

static void parse_reply(Exchange *exchange)
{
    const Leg *upstream = &exchange->connection->upstream;
    Bytes rest = buffer_bytes(&exchange->from_upstream);
    ReplyEvent event;
    Bytes piece;

    do
        event = exchange->reply
                    ? reply_parser_next(exchange->reply, &rest, upstream->has_ended, &piece)
                    : REPLY_BROKEN;
    while (event == REPLY_HEAD || event == REPLY_DATA);
    if (event == REPLY_BROKEN) {
        reply_parser_free(&exchange->reply);
        rest.len = 0;
    }
    exchange->parsed = exchange->from_upstream.len - rest.len;
    exchange->is_reply_whole = event == REPLY_END || upstream->has_ended;
}

static bool pass_reply(Exchange *exchange)
{
    Connection *connection = exchange->connection;
    Buffer *received = &exchange->from_upstream;
    bool has_news = false;

    if (!exchange->parsed && !exchange->is_reply_whole) {
        has_news = leg_read(&connection->upstream, received) || connection->upstream.has_ended;
        if (has_news)
            parse_reply(exchange);
    }
    if (!exchange->parsed)
        return has_news;
    size_t sent = leg_write(&connection->guest, (Bytes){ received->data + exchange->sent,
                                                         exchange->parsed - exchange->sent });
    connection_count(connection, sent);
    exchange->sent += sent;
    if (exchange->sent == exchange->parsed) {
        buffer_consume(received, exchange->sent);
        exchange->parsed = exchange->sent = 0;
    }
    return has_news || sent;
}

/* Both ways at once: a server may answer before it has read all, or ask for the body first. */
static bool carry(Exchange *exchange)
{
    Connection *connection = exchange->connection;

    queue_body(exchange);
    while (!connection->guest.is_broken && (!exchange->is_reply_whole || exchange->parsed)) {
        bool went_out = pass_request(exchange);
        if (!pass_reply(exchange) && !went_out && !connection->guest.is_broken)
            legs_wait(&connection->guest, &connection->upstream, NO_DEADLINE);
    }
    return !connection->guest.is_broken;
}

static void change_protocols(Exchange *exchange)
{
    Connection *connection = exchange->connection;

    if (leg_write_all(&connection->guest, buffer_bytes(&exchange->from_upstream), NO_DEADLINE))
        relay_bytes(connection);
}

/* A cut resets the server's side first, which must not reach the guest as an orderly end. */
static void end_guests_input(Connection *connection)
{
    pthread_mutex_lock(&connection->tenant->lock);
    bool is_cut = connection->is_cut;
    pthread_mutex_unlock(&connection->tenant->lock);

    if (!is_cut)
        leg_end_output(&connection->guest, &connection->upstream);
}

/* A server that answers early often resets the connection. The guest gets that reset only where it
 * could not otherwise tell a whole reply from a part. */
static void close_after_reply(Exchange *exchange)
{
    Connection *connection = exchange->connection;

    if (connection->upstream.is_broken &&
        !(exchange->reply && reply_parser_length(exchange->reply, &(uint64_t){ 0 })))
        return;
    connection->upstream.is_broken = false;
    end_guests_input(connection);
    leg_linger(&connection->guest);
}

/* Gives whether another may follow. */
static bool relay_request(Connection *connection)
{
    __attribute__((cleanup(exchange_free))) Exchange exchange = { .connection = connection };
    AUTO_BUFFER Buffer early = { 0 };

    buffer_add(&early, connection->input.data, connection->forwarded);
    connection->forwarded = 0;
    parser_init(&exchange.request);
    ParseResult result = await_head(&exchange);
    if (result == PARSE_FAILED)
        return refuse_syntax(connection, exchange.request.problem);
    if (result == PARSE_MORE) {
        end_guests_input(connection);
        return false;
    }
    if (!judge_request(&exchange) || !queue_head(&exchange, buffer_bytes(&early)) ||
        !carry(&exchange))
        return false;

    /* After a reply that came early, there is no telling where the server thinks the next request
     * begins. */
    bool is_in_step = exchange.reply && exchange.is_request_whole && !exchange.to_upstream.data.len;
    bool has_switched = is_in_step && reply_parser_status(exchange.reply) == 101;
    if (has_switched && request_upgrades(&exchange.request))
        change_protocols(&exchange);
    else if (has_switched || !is_in_step || !exchange.keeps_alive || exchange.from_upstream.len ||
             connection->upstream.has_ended)
        close_after_reply(&exchange);
    else
        return true;
    return false;
}

void relay_http(Connection *connection)
{
    while (relay_request(connection))
        continue;
}
