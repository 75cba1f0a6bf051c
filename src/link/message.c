#include "link/message.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

#include "link/wire.h"

/* Cuts a payload into frames as it is added, so that each byte is copied once. */
typedef struct {
    Buffer *out; /* NULL while the payload is only measured */
    unsigned type;
    size_t frame_max;
    size_t unframed;
    size_t frame_left;
} Framer;

static void add_payload(Framer *framer, Bytes data)
{
    Buffer *out = framer->out;
    Bytes part;

    if (!out)
        framer->unframed += data.len;
    while (out && data.len) {
        if (!framer->frame_left) {
            framer->frame_left = MIN_OF(framer->unframed, framer->frame_max);
            framer->unframed -= framer->frame_left;
            uint64_t type = framer->unframed ? framer->type | FRAME_MORE : framer->type;
            buffer_add_number(out, FRAME_HEADER_SIZE, type << 16 | framer->frame_left);
            framer->type = FRAME_CONTINUATION;
        }
        bytes_take(&data, MIN_OF(data.len, framer->frame_left), &part);
        buffer_add(out, part.data, part.len);
        framer->frame_left -= part.len;
        if (!framer->frame_left)
            buffer_add_number(out, 1, FRAME_TRAILER);
    }
}

static void add_number(Framer *framer, size_t width, uint64_t value)
{
    uint64_t big_endian = htobe64(value);
    add_payload(framer, (Bytes){ (const uint8_t *)&big_endian + sizeof big_endian - width, width });
}

static void add_fields(Framer *framer, const LinkMessage *message)
{
    const WireField *field = wire_fields(message->type);

    assert(field);
    for (; field->kind != WIRE_END; field++) {
        const void *member = (const char *)message + field->member;
        if (field->kind == WIRE_NUMBER) {
            add_number(framer, WIRE_NUMBER_SIZE, *(const uint64_t *)member);
            continue;
        }
        const Bytes *bytes = member;
        assert(field->kind != WIRE_NONCE || bytes->len == LINK_NONCE_SIZE);
        if (field->kind == WIRE_BYTES)
            add_number(framer, WIRE_LENGTH_SIZE, bytes->len);
        add_payload(framer, *bytes);
    }
}

void link_encode(Buffer *out, const LinkMessage *message)
{
    bool is_from_host = message->type < LINK_WELCOME;
    Framer framer = { .type = message->type,
                      .frame_max =
                          is_from_host ? FRAME_HOST_PAYLOAD_MAX : FRAME_AGENT_PAYLOAD_MAX };

    add_fields(&framer, message);
    framer.out = out;
    add_fields(&framer, message);
}

void link_encode_opening(Buffer *out, const uint8_t nonce[LINK_NONCE_SIZE])
{
    size_t zeros = FRAME_HEADER_SIZE + FRAME_HOST_PAYLOAD_MAX + 1;

    memset(buffer_reserve(out, zeros), 0, zeros);
    buffer_commit(out, zeros);
    link_encode(out, &(LinkMessage){ .type = LINK_HELLO,
                                     .nonce = { nonce, LINK_NONCE_SIZE },
                                     .version = LINK_VERSION });
}
