#include "../unit.h"

#include <string.h>

#include "http/upgrade.h"
#include "http/websocket.h"

#define RAW(literal) ((Bytes){ (const uint8_t *)(literal), sizeof(literal) - 1 })
#define NO_MASK "\0\0\0\0"

enum { MESSAGE_MAX = 70000 };

/* With a seed, reads and writes are short and often would wait. */
typedef struct {
    Buffer *in;
    Buffer *out;
    uint64_t seed;
    bool is_full;
    bool has_ended;
} Wire;

static size_t some_of(Wire *wire, size_t len)
{
    size_t most = wire->seed ? seeded_below(&wire->seed, 1 << seeded_below(&wire->seed, 17)) : len;
    return MIN_OF(len, most);
}

static ssize_t wire_read(void *context, void *out, size_t size)
{
    Wire *wire = context;
    size_t len = some_of(wire, MIN_OF(size, wire->in->len));

    if (!len)
        return wire->has_ended ? -1 : 0;
    memcpy(out, wire->in->data, len);
    buffer_consume(wire->in, len);
    return (ssize_t)len;
}

static ssize_t wire_write(void *context, Bytes data)
{
    Wire *wire = context;
    size_t len = wire->is_full ? 0 : some_of(wire, data.len);

    buffer_add(wire->out, data.data, len);
    return (ssize_t)len;
}

static WebSocket *open_on(Wire *wire, bool is_client)
{
    return websocket_new(&(WebSocketConfig){ wire_read, wire_write, wire, is_client, MESSAGE_MAX });
}

static void assert_bytes(Bytes got, Bytes expected)
{
    assert_int_equal(got.len, expected.len);
    assert_true(!got.len || memcmp(got.data, expected.data, got.len) == 0);
}

static void the_accept_key_is_that_of_the_standard(void **state)
{
    char answer[WEBSOCKET_ACCEPT_SIZE];

    (void)state;
    websocket_accept_key("dGhlIHNhbXBsZSBub25jZQ==", answer);
    assert_string_equal(answer, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
}

static void lists_are_split_and_trimmed(void **state)
{
    Bytes list = RAW("a,\tb c , ,d");
    AUTO_BUFFER Buffer joined = { 0 };
    Bytes item;

    (void)state;
    while (http_list_next(&list, &item))
        buffer_printf(&joined, "[%.*s]", (int)item.len, item.data);
    assert_string_equal(buffer_text(&joined), "[a][b c][][d]");
}

static void messages_survive_any_split_both_ways(void **state)
{
    static const size_t edges[] = { 0, 125, 126, 65535, 65536, MESSAGE_MAX };
    static uint8_t text[MESSAGE_MAX];
    AUTO_BUFFER Buffer up = { 0 };
    AUTO_BUFFER Buffer down = { 0 };
    AUTO_WEBSOCKET WebSocket *client = open_on(&(Wire){ &down, &up, 1, false, false }, true);
    AUTO_WEBSOCKET WebSocket *server = open_on(&(Wire){ &up, &down, 2, false, false }, false);
    uint64_t seed = 3;

    (void)state;
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (uint8_t)seeded_below(&seed, 128);
    for (size_t round = 0; round < 600; round++) {
        WebSocket *from = round % 2 ? client : server;
        WebSocket *to = round % 2 ? server : client;
        WebSocketKind kind = seeded_below(&seed, 2) ? WEBSOCKET_TEXT : WEBSOCKET_BINARY;
        Bytes sent = { text,
                       round / 2 < COUNT_OF(edges) ? edges[round / 2] : seeded_below(&seed, 9000) };
        WebSocketKind got;
        Bytes message;

        if (!seeded_below(&seed, 4))
            websocket_ping(from);
        websocket_send(from, kind, sent);
        while ((got = websocket_receive(to, &message)) == WEBSOCKET_NOTHING_YET)
            assert_true(websocket_flush(from));
        assert_int_equal(got, kind);
        assert_bytes(message, sent);
    }

    websocket_close(server, WEBSOCKET_RESTART);
    while (websocket_receive(client, &(Bytes){ 0 }) != WEBSOCKET_CLOSED)
        websocket_flush(server);
    assert_int_equal(websocket_close_code(client), WEBSOCKET_RESTART);
}

static void a_ping_may_come_between_fragments_that_split_a_character(void **state)
{
    Bytes frames = RAW("\x01\x82" NO_MASK "a\xc3"
                       "\x89\x81" NO_MASK "?"
                       "\x80\x81" NO_MASK "\xa9");
    AUTO_BUFFER Buffer in = { 0 };
    AUTO_BUFFER Buffer out = { 0 };
    AUTO_WEBSOCKET WebSocket *server = open_on(&(Wire){ .in = &in, .out = &out }, false);
    Bytes message;

    (void)state;
    buffer_add(&in, frames.data, frames.len);
    assert_int_equal(websocket_receive(server, &message), WEBSOCKET_TEXT);
    assert_bytes(message, RAW("a\xc3\xa9"));
    assert_true(websocket_flush(server));
    assert_bytes(buffer_bytes(&out), RAW("\x8a\x01?"));
}

static void each_fault_closes_with_its_code(void **state)
{
    const struct {
        Bytes frames;
        int code;
    } cases[] = {
        { RAW("\x81\x01x"), WEBSOCKET_PROTOCOL_ERROR },        /* no mask */
        { RAW("\xc1\x80" NO_MASK), WEBSOCKET_PROTOCOL_ERROR }, /* a reserved bit */
        { RAW("\x83\x80" NO_MASK), WEBSOCKET_PROTOCOL_ERROR }, /* unknown opcodes */
        { RAW("\x8b\x80" NO_MASK), WEBSOCKET_PROTOCOL_ERROR },
        { RAW("\x80\x80" NO_MASK), WEBSOCKET_PROTOCOL_ERROR },           /* continues nothing */
        { RAW("\x09\x80" NO_MASK), WEBSOCKET_PROTOCOL_ERROR },           /* a ping in pieces */
        { RAW("\x89\xfe\0\x7e" NO_MASK "x"), WEBSOCKET_PROTOCOL_ERROR }, /* a long ping */
        { RAW("\x01\x80" NO_MASK "\x81\x80" NO_MASK), WEBSOCKET_PROTOCOL_ERROR },
        { RAW("\x88\x81" NO_MASK "x"), WEBSOCKET_PROTOCOL_ERROR },        /* half a close code */
        { RAW("\x88\x82" NO_MASK "\x03\xed"), WEBSOCKET_PROTOCOL_ERROR }, /* 1005 */
        { RAW("\x88\x83" NO_MASK "\x03\xe8\xff"), WEBSOCKET_NOT_UTF8 },
        { RAW("\x81\x81" NO_MASK "\xc3"), WEBSOCKET_NOT_UTF8 },
        { RAW("\x82\xff\x7f\0\0\0\0\0\0\0" NO_MASK "x"), WEBSOCKET_TOO_BIG },
        /* One byte, and then a fragment of the whole limit. */
        { RAW("\x02\x81" NO_MASK "x\x80\xff\0\0\0\0\0\x01\x11\x70" NO_MASK "x"),
          WEBSOCKET_TOO_BIG },
        { RAW("\x88\x82" NO_MASK "\x0f\xa0"), 4000 },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUFFER Buffer in = { 0 };
        AUTO_BUFFER Buffer out = { 0 };
        AUTO_WEBSOCKET WebSocket *server = open_on(&(Wire){ .in = &in, .out = &out }, false);
        const uint8_t answer[] = { 0x88, 2, (uint8_t)(cases[i].code >> 8), (uint8_t)cases[i].code };

        buffer_add(&in, cases[i].frames.data, cases[i].frames.len);
        assert_int_equal(websocket_receive(server, &(Bytes){ 0 }), WEBSOCKET_CLOSED);
        assert_int_equal(websocket_close_code(server), cases[i].code);
        websocket_send(server, WEBSOCKET_TEXT, RAW("late"));
        assert_true(websocket_flush(server));
        assert_bytes(buffer_bytes(&out), (Bytes){ answer, sizeof answer });
    }
}

static void pings_to_a_peer_that_does_not_read_pile_up_nothing(void **state)
{
    AUTO_BUFFER Buffer in = { 0 };
    AUTO_BUFFER Buffer out = { 0 };
    Wire wire = { .in = &in, .out = &out, .is_full = true };
    AUTO_WEBSOCKET WebSocket *server = open_on(&wire, false);

    (void)state;
    for (int i = 0; i < 5000; i++) {
        buffer_add(&in, "\x89\x81" NO_MASK "p", 7);
        assert_int_equal(websocket_receive(server, &(Bytes){ 0 }), WEBSOCKET_NOTHING_YET);
        assert_true(websocket_flush(server));
        assert_int_equal(websocket_backlog(server), 3);
    }
    wire.has_ended = true;
    assert_int_equal(websocket_receive(server, &(Bytes){ 0 }), WEBSOCKET_CLOSED);
    assert_int_equal(websocket_close_code(server), WEBSOCKET_CUT);
}

static void damaged_streams_end_or_give_messages_within_the_limit(void **state)
{
    Bytes sound = RAW("\x01\x82" NO_MASK "ab\x89\x81" NO_MASK "?\x80\x81" NO_MASK "c"
                      "\x82\x83" NO_MASK "def\x88\x82" NO_MASK "\x03\xe8");
    uint64_t seed = 4;

    (void)state;
    for (int round = 0; round < 5000; round++) {
        AUTO_BUFFER Buffer in = { 0 };
        AUTO_BUFFER Buffer out = { 0 };
        Wire wire = { .in = &in, .out = &out, .has_ended = true };
        AUTO_WEBSOCKET WebSocket *server = open_on(&wire, false);
        size_t total = 0;
        Bytes message;

        buffer_add(&in, sound.data, sound.len);
        for (size_t i = seeded_below(&seed, 3); i < 3; i++)
            in.data[seeded_below(&seed, in.len)] ^= 1 << seeded_below(&seed, 8);
        for (WebSocketKind kind;
             (kind = websocket_receive(server, &message)) != WEBSOCKET_CLOSED;) {
            assert_int_not_equal(kind, WEBSOCKET_NOTHING_YET);
            total += message.len;
        }
        assert_true(total < sound.len);
        assert_in_range(websocket_close_code(server), 1000, 4999);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_accept_key_is_that_of_the_standard),
        cmocka_unit_test(lists_are_split_and_trimmed),
        cmocka_unit_test(messages_survive_any_split_both_ways),
        cmocka_unit_test(a_ping_may_come_between_fragments_that_split_a_character),
        cmocka_unit_test(each_fault_closes_with_its_code),
        cmocka_unit_test(pings_to_a_peer_that_does_not_read_pile_up_nothing),
        cmocka_unit_test(damaged_streams_end_or_give_messages_within_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
