#include "gateway/hello.h"
#include "gateway/opening.h"
#include "gateway/process/relays.h"

/* How long a guest may be silent before it is taken to wait for the server's greeting. */
#define GREETING_WAIT SECOND
#define OPENING_TIME (30 * SECOND)

enum { PROMPT_READS = 64 };

static bool server_speaks_first(uint16_t port)
{
    static const uint16_t ports[] = { 21, 22, 25, 110, 143, 587, 3306, 4222, 5900 };

    for (size_t i = 0; i < COUNT_OF(ports); i++) {
        if (ports[i] == port)
            return true;
    }
    return false;
}

/* An opening is looked at anew after each read, so one that trickles in is left to gather. */
static void slow_down(size_t *reads)
{
    if (++*reads > PROMPT_READS)
        clock_sleep(10 * MILLISECOND);
}

static bool is_decided(Opening opening)
{
    return opening != OPENING_UNDECIDED && opening != OPENING_TEXT_SO_FAR;
}

/* While the guest has not shown its protocol: what it has sent, and the server's greeting. Gives
 * how much was moved. */
static size_t carry_early_bytes(Connection *connection, Opening opening, Outbox *greeting)
{
    Bytes unsent = { connection->input.data + connection->forwarded,
                     connection->input.len - connection->forwarded };
    size_t sent = opening == OPENING_TEXT_SO_FAR ? leg_write(&connection->upstream, unsent) : 0;

    connection->forwarded += sent;
    if (!greeting->data.len && leg_read(&connection->upstream, &greeting->data))
        connection_log(connection, NULL);
    sent += leg_send(&connection->guest, greeting);
    connection_count(connection, sent);
    return sent;
}

typedef struct {
    bool may_dial;   /* whatever the protocol turns out to be, short of TLS and HTTP */
    bool is_hasty;   /* it goes by the first bytes that come, however few */
    int64_t dial_at; /* or gives up, if it may not */
} Patience;

/* False if the connection is over. */
static bool await_opening(Connection *connection, Patience patience, Opening *out)
{
    Leg *guest = &connection->guest;
    Leg *upstream = &connection->upstream;
    Outbox greeting = { 0 };
    bool is_alive = true;
    size_t reads = 0;

    *out = OPENING_UNDECIDED;
    while (is_alive) {
        size_t moved = greeting.data.len ? 0 : leg_read(guest, &connection->input);
        if (moved)
            slow_down(&reads);
        *out = moved ? opening_of(buffer_bytes(&connection->input)) : *out;
        bool is_due = clock_monotonic() >= patience.dial_at;
        bool is_over = guest->has_ended || upstream->has_ended || upstream->is_broken;

        if (!greeting.data.len && (is_decided(*out) || is_over || (is_due && !patience.may_dial) ||
                                   (patience.is_hasty && connection->input.len)))
            break;
        if (patience.may_dial && (is_due || *out == OPENING_TEXT_SO_FAR))
            is_alive = connection_dial(connection);
        if (is_alive && upstream->fd >= 0)
            moved += carry_early_bytes(connection, *out, &greeting);
        if (is_alive && !moved && (greeting.data.len || !upstream->has_ended))
            legs_wait(guest, upstream, upstream->fd < 0 ? patience.dial_at : NO_DEADLINE);
        is_alive &= !guest->is_broken;
    }
    buffer_free(&greeting.data);
    return is_alive;
}

static HelloResult await_hello(Connection *connection, char name[HOST_NAME_SIZE])
{
    int64_t deadline = deadline_in(OPENING_TIME);
    Leg *guest = &connection->guest;
    HelloResult result;
    size_t reads = 0;

    while ((result = hello_read(buffer_bytes(&connection->input), name)) == HELLO_PARTIAL &&
           !guest->has_ended && clock_monotonic() < deadline) {
        slow_down(&reads);
        while (!leg_read(guest, &connection->input) && !guest->has_ended &&
               legs_wait(guest, NULL, deadline))
            continue;
    }
    return result;
}

static void tunnel_if_allowed(Connection *connection, bool is_allowed)
{
    if (!is_allowed)
        connection_refuse(connection, NULL);
    else if (connection_dial(connection))
        relay_bytes(connection);
}

static void relay_tls(Connection *connection)
{
    static const Trouble broken = { true, "bad_client_hello",
                                    "its TLS does not begin with one well-formed ClientHello" };
    char name[HOST_NAME_SIZE];
    bool is_whole = await_hello(connection, name) == HELLO_WHOLE;
    bool is_allowed = connection_judge(connection, PROTOCOL_TLS, name);

    if (!is_whole)
        connection_refuse(connection, &broken);
    else if (is_allowed && egress_intercepts(connection->policy, &connection->target))
        relay_https(connection);
    else
        tunnel_if_allowed(connection, is_allowed);
}

/* Nothing that it says could change the decision, so it is not held up. What its first bytes show
 * serves the event log, and a later policy. */
static void relay_freely(Connection *connection, Opening opening)
{
    char name[HOST_NAME_SIZE] = "";
    bool is_named =
        opening == OPENING_TLS && hello_read(buffer_bytes(&connection->input), name) == HELLO_WHOLE;
    Protocol protocol = opening == OPENING_TLS    ? PROTOCOL_TLS
                        : opening == OPENING_HTTP ? PROTOCOL_HTTP
                                                  : PROTOCOL_TCP;
    bool is_allowed = connection_judge(connection, protocol, name);

    if (is_allowed && !is_named && opening != OPENING_OTHER && !connection_is_free(connection))
        connection->guest.is_broken = true; /* the policy has changed just now */
    else
        tunnel_if_allowed(connection, is_allowed);
}

static Patience patience_with(Connection *connection, bool is_allowed)
{
    uint16_t port = connection->target.port;
    bool is_free = is_allowed && connection_is_free(connection);
    int64_t wait = is_free || server_speaks_first(port)   ? 0
                   : !is_allowed && port_is_for_web(port) ? OPENING_TIME
                                                          : GREETING_WAIT;

    return (Patience){ is_allowed, is_free, deadline_in(wait) };
}

void relay_any(Connection *connection)
{
    Patience patience = patience_with(connection, connection_judge(connection, PROTOCOL_TCP, ""));
    Opening opening;

    if (connection->ruling.decision.ground == GROUND_BLOCKED) {
        connection_refuse(connection, NULL);
        return;
    }
    if (!await_opening(connection, patience, &opening))
        return;
    if (patience.is_hasty) {
        relay_freely(connection, opening);
    } else if (opening == OPENING_TLS) {
        relay_tls(connection);
    } else if (opening == OPENING_HTTP) {
        relay_http(connection);
    } else {
        /* One side has ended, or else it is another protocol. What may still become TLS or HTTP
         * gets no further. */
        connection->guest.has_ended |= !is_decided(opening);
        tunnel_if_allowed(connection, connection_judge(connection, PROTOCOL_TCP, ""));
    }
}
