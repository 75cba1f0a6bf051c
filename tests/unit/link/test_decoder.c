#include "../unit.h"

#include <string.h>

#include "link/decoder.h"
#include "link/wire.h"

static const uint8_t nonce[LINK_NONCE_SIZE] = { 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, 1, 2, 3, 4, 5, 6 };
static uint8_t noise[1 << 20];

static int make_noise(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = seeded_below(&seed, 4) ? (uint8_t)seeded_next(&seed) : 0;
    return 0;
}

static LinkMessage random_message(uint64_t *seed, bool from_host)
{
    LinkMessage message = { .type = from_host
                                        ? LINK_HELLO + seeded_below(seed, LINK_TRUST)
                                        : LINK_WELCOME +
                                              seeded_below(seed, LINK_FAILED - LINK_WELCOME + 1) };

    for (const WireField *field = wire_fields(message.type); field->kind != WIRE_END; field++) {
        void *member = (char *)&message + field->member;
        size_t len = seeded_below(seed, seeded_below(seed, 6) ? 40 : 70000);
        if (field->kind == WIRE_NUMBER)
            *(uint64_t *)member = seeded_next(seed) >> seeded_below(seed, 64);
        else
            *(Bytes *)member = (Bytes){ noise + seeded_below(seed, 9999),
                                        field->kind == WIRE_NONCE ? LINK_NONCE_SIZE : len };
    }
    return message;
}

static void assert_same_bytes(Bytes a, Bytes b)
{
    assert_int_equal(a.len, b.len);
    assert_true(!a.len || (a.data && b.data && memcmp(a.data, b.data, a.len) == 0));
}

static void assert_same(const LinkMessage *a, const LinkMessage *b)
{
    assert_int_equal(a->type, b->type);
    assert_memory_equal(&a->request, &b->request,
                        offsetof(LinkMessage, nonce) - offsetof(LinkMessage, request));
    assert_same_bytes(a->nonce, b->nonce);
    assert_same_bytes(a->data, b->data);
    assert_same_bytes(a->text, b->text);
    assert_same_bytes(a->user, b->user);
    assert_same_bytes(a->cwd, b->cwd);
    assert_same_bytes(a->argv, b->argv);
    assert_same_bytes(a->env, b->env);
}

static void feed(LinkDecoder *decoder, Bytes bytes)
{
    memcpy(link_decoder_room(decoder, bytes.len), bytes.data, bytes.len);
    link_decoder_filled(decoder, bytes.len);
}

/* The next result, feeding pieces of random size for as long as more is needed. */
static LinkResult pull(LinkDecoder *decoder, Bytes *stream, uint64_t *seed, LinkMessage *out)
{
    LinkResult result;

    while ((result = link_decoder_next(decoder, out)) == LINK_NEED_MORE && stream->len) {
        Bytes piece;
        size_t len = 1 + seeded_below(seed, seeded_below(seed, 2) ? 5 : 9000);
        bytes_take(stream, MIN_OF(len, stream->len), &piece);
        feed(decoder, piece);
    }
    return result;
}

static const LinkMessage welcome = { .type = LINK_WELCOME,
                                     .nonce = { nonce, sizeof nonce },
                                     .version = LINK_VERSION };
static const LinkMessage hello = { .type = LINK_HELLO,
                                   .nonce = { nonce, sizeof nonce },
                                   .version = LINK_VERSION };

static void messages_survive_any_split(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 200; round++) {
        uint64_t seed = round;
        bool from_host = round % 2;
        LinkMessage sent[12] = { from_host ? hello : welcome };
        LinkMessage got;
        AUTO_BUFFER Buffer wire = { 0 };

        for (size_t i = 0; i < COUNT_OF(sent); i++) {
            sent[i] = i ? random_message(&seed, from_host) : sent[0];
            link_encode(&wire, &sent[i]);
        }
        LinkDecoder *decoder = link_decoder_new(from_host ? NULL : nonce);
        Bytes stream = buffer_bytes(&wire);
        for (size_t i = 0; i < COUNT_OF(sent); i++) {
            assert_int_equal(pull(decoder, &stream, &seed, &got), LINK_GOT_MESSAGE);
            assert_same(&got, &sent[i]);
        }
        assert_int_equal(pull(decoder, &stream, &seed, &got), LINK_NEED_MORE);
        link_decoder_free(decoder);
    }
}

/* Snapshots hold old agents, so these bytes may never change. */
static void the_layout_is_fixed(void **state)
{
    static const char expected[] = "\x44\x00\x1e"
                                   "\0\0\0\0\0\0\0\x07"
                                   "\0\0\0\0\0\0\x01\x02"
                                   "\0\0\0\0\0\0\0\x02"
                                   "\0\0\0\x02hi\xb7";
    AUTO_BUFFER Buffer wire = { 0 };
    LinkMessage output = { .type = LINK_OUTPUT, .process = 7, .offset = 258, .number = 2 };

    (void)state;
    output.data = bytes_of_text("hi");
    link_encode(&wire, &output);
    assert_same_bytes(buffer_bytes(&wire), (Bytes){ (const uint8_t *)expected, 34 });

    buffer_truncate(&wire, 0);
    output.data = (Bytes){ noise, LINK_OUTPUT_MAX };
    link_encode(&wire, &output);
    assert_int_equal(wire.len, 32 + LINK_OUTPUT_MAX); /* still one frame */
}

static void an_opening_recovers_an_agent_from_every_cut(void **state)
{
    LinkMessage start = { .type = LINK_START, .process = 1, .argv = { noise, 5000 } };
    AUTO_BUFFER Buffer whole = { 0 };
    LinkDecoder *decoder = link_decoder_new(NULL);
    uint64_t seed = 2;

    (void)state;
    link_encode(&whole, &start);
    for (size_t cut = 0; cut < whole.len; cut++) {
        AUTO_BUFFER Buffer wire = { 0 };
        LinkMessage got;
        LinkResult result;

        buffer_add(&wire, whole.data, cut);
        link_encode_opening(&wire, nonce);
        link_encode(&wire, &start);
        Bytes stream = buffer_bytes(&wire);
        while ((result = pull(decoder, &stream, &seed, &got)) == LINK_DAMAGED)
            continue;
        assert_int_equal(result, LINK_GOT_MESSAGE);
        assert_same(&got, &hello);
        assert_int_equal(pull(decoder, &stream, &seed, &got), LINK_GOT_MESSAGE);
        assert_same(&got, &start);
    }
    link_decoder_free(decoder);
}

static void a_host_discards_all_before_its_welcome(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 300; round++) {
        uint64_t seed = round;
        AUTO_BUFFER Buffer wire = { 0 };
        LinkMessage got;

        for (int i = 0; i < 4; i++) {
            LinkMessage stale = random_message(&seed, false);
            link_encode(&wire, &stale);
        }
        buffer_consume(&wire, seeded_below(&seed, wire.len));
        buffer_truncate(&wire, seeded_below(&seed, wire.len));
        link_encode(&wire, &hello); /* the right nonce in the wrong message */
        link_encode(&wire, &welcome);

        LinkDecoder *decoder = link_decoder_new(nonce);
        Bytes stream = buffer_bytes(&wire);
        assert_int_equal(pull(decoder, &stream, &seed, &got), LINK_GOT_MESSAGE);
        assert_same(&got, &welcome);
        link_decoder_free(decoder);
    }
}

static LinkResult decode_text(const char *bytes, size_t len, LinkMessage *out)
{
    LinkDecoder *decoder = link_decoder_new(NULL);

    feed(decoder, (Bytes){ (const uint8_t *)bytes, len });
    LinkResult result = link_decoder_next(decoder, out);
    link_decoder_free(decoder);
    return result;
}
#define DECODE(literal, out) decode_text(literal, sizeof(literal) - 1, out)

static void later_versions_pass_and_damage_is_reported(void **state)
{
    LinkMessage got;

    (void)state;
    assert_int_equal(DECODE("\x30\0\1x\xb7"
                            "\x08\0\x09\0\0\0\0\0\0\0\x05!\xb7",
                            &got),
                     LINK_GOT_MESSAGE);
    assert_same(&got, &(LinkMessage){ .type = LINK_RELEASE, .process = 5 });
    assert_int_equal(DECODE("\x08\0\x08\0\0\0\0\0\0\0\x05\xb8", &got), LINK_DAMAGED);
    assert_int_equal(DECODE("\x08\0\x01\x05\xb7", &got), LINK_DAMAGED);
    assert_int_equal(DECODE("\x08\x08\x01", &got), LINK_DAMAGED);
    assert_int_equal(DECODE("\x7f\0\x01x\xb7", &got), LINK_DAMAGED);
}

static void fields_that_an_older_sender_lacks_read_as_zero(void **state)
{
    LinkMessage got;

    (void)state;
    assert_int_equal(DECODE("\x47\0\x08\0\0\0\0\0\0\0\x05\xb7", &got), LINK_GOT_MESSAGE);
    assert_same(&got, &(LinkMessage){ .type = LINK_OPENED, .channel = 5 });
    assert_int_equal(DECODE("\x47\0\x09\0\0\0\0\0\0\0\x05\x01\xb7", &got), LINK_DAMAGED);
}

static void a_message_past_the_limit_is_damage(void **state)
{
    AUTO_FREE uint8_t *data = xcalloc(LINK_MESSAGE_MAX, 1);

    (void)state;
    for (size_t over = 0; over <= 1; over++) {
        AUTO_BUFFER Buffer wire = { 0 };
        LinkMessage got;

        link_encode(&wire, &(LinkMessage){ .type = LINK_RENEW,
                                           .data = { data, LINK_MESSAGE_MAX - 16 + over } });
        assert_int_equal(decode_text(buffer_text(&wire), wire.len, &got),
                         over ? LINK_DAMAGED : LINK_GOT_MESSAGE);
    }
}

/* The room lies in the decoder's one input buffer, so it wanders off if that buffer grows. */
static void garbage_is_dropped_as_it_comes(void **state)
{
    enum { PIECE = 4096 };

    (void)state;
    for (int role = 0; role < 3; role++) {
        LinkDecoder *decoder = link_decoder_new(role ? nonce : NULL);
        AUTO_BUFFER Buffer wire = { 0 };
        LinkMessage got;
        uint64_t seed = 3;

        link_decoder_room(decoder, FRAME_AGENT_PAYLOAD_MAX + 2 * PIECE);
        uintptr_t start = (uintptr_t)link_decoder_room(decoder, 0);
        if (role == 2)
            link_encode(&wire, &welcome);
        feed(decoder, buffer_bytes(&wire));
        for (int i = 0; i < 3000; i++) {
            feed(decoder, (Bytes){ noise + seeded_below(&seed, sizeof noise - PIECE), PIECE });
            while (link_decoder_next(decoder, &got) != LINK_NEED_MORE)
                continue;
            assert_in_range((uintptr_t)link_decoder_room(decoder, 0) - start, 0,
                            FRAME_AGENT_PAYLOAD_MAX + FRAME_HEADER_SIZE);
        }
        link_decoder_free(decoder);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_survive_any_split),
        cmocka_unit_test(the_layout_is_fixed),
        cmocka_unit_test(an_opening_recovers_an_agent_from_every_cut),
        cmocka_unit_test(a_host_discards_all_before_its_welcome),
        cmocka_unit_test(later_versions_pass_and_damage_is_reported),
        cmocka_unit_test(fields_that_an_older_sender_lacks_read_as_zero),
        cmocka_unit_test(a_message_past_the_limit_is_damage),
        cmocka_unit_test(garbage_is_dropped_as_it_comes),
    };
    return cmocka_run_group_tests(tests, make_noise, NULL);
}
