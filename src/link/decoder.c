#include "link/decoder.h"

#include <string.h>

#include "link/wire.h"

struct LinkDecoder {
    Buffer input;
    size_t consumed; /* of the input; it is dropped when room is next asked for */
    size_t frame_max;
    bool awaits_welcome;
    uint8_t nonce[LINK_NONCE_SIZE];
    unsigned long_type; /* of the message that is half assembled, or 0 */
    Buffer long_payload;
};

typedef struct {
    unsigned type;
    bool more;
    Bytes payload;
} Frame;

LinkDecoder *link_decoder_new(const uint8_t *nonce)
{
    LinkDecoder *decoder = xcalloc(1, sizeof *decoder);

    decoder->frame_max = nonce ? FRAME_AGENT_PAYLOAD_MAX : FRAME_HOST_PAYLOAD_MAX;
    decoder->awaits_welcome = nonce != NULL;
    if (nonce)
        memcpy(decoder->nonce, nonce, LINK_NONCE_SIZE);
    return decoder;
}

void link_decoder_free(LinkDecoder *decoder)
{
    if (!decoder)
        return;
    buffer_free(&decoder->input);
    buffer_free(&decoder->long_payload);
    free(decoder);
}

uint8_t *link_decoder_room(LinkDecoder *decoder, size_t len)
{
    buffer_consume(&decoder->input, decoder->consumed);
    decoder->consumed = 0;
    return buffer_reserve(&decoder->input, len);
}

void link_decoder_filled(LinkDecoder *decoder, size_t len)
{
    buffer_commit(&decoder->input, len);
}

static void skip(Bytes *in, size_t len)
{
    Bytes skipped;
    bytes_take(in, len, &skipped);
}

/* Stale bytes may start in mid-frame, so the welcome is found by its nonce, not by framing. */
static bool skip_to_welcome(Bytes *in, const uint8_t *nonce)
{
    enum { PREFIX_SIZE = FRAME_HEADER_SIZE + LINK_NONCE_SIZE };

    while (in->len >= PREFIX_SIZE) {
        const uint8_t *from = in->data + FRAME_HEADER_SIZE;
        const uint8_t *found = memmem(from, in->len - FRAME_HEADER_SIZE, nonce, LINK_NONCE_SIZE);
        skip(in, found ? (size_t)(found - from) : in->len - (PREFIX_SIZE - 1));
        if (found && in->data[0] == LINK_WELCOME)
            return true;
        if (found)
            skip(in, 1);
    }
    return false;
}

static void skip_zeros(Bytes *in)
{
    enum { STRIDE = 128 };
    size_t count = 0;

    while (in->len - count >= STRIDE && bytes_all_zero((Bytes){ in->data + count, STRIDE }))
        count += STRIDE;
    while (count < in->len && in->data[count] == 0)
        count++;
    skip(in, count);
}

/* A damaged frame is dropped whole: its payload holds a user's bytes, which may look like frames.
 */
static LinkResult take_frame(Bytes *in, size_t frame_max, Frame *out)
{
    uint64_t type;
    uint64_t len;
    uint64_t trailer;

    skip_zeros(in);
    Bytes rest = *in;
    if (!bytes_take_number(&rest, 1, &type) || !bytes_take_number(&rest, 2, &len))
        return LINK_NEED_MORE;
    if (len > frame_max) {
        *in = rest;
        return LINK_DAMAGED;
    }
    if (!bytes_take(&rest, len, &out->payload) || !bytes_take_number(&rest, 1, &trailer))
        return LINK_NEED_MORE;
    *in = rest;
    out->type = (unsigned)type & ~FRAME_MORE;
    out->more = type & FRAME_MORE;
    return trailer == FRAME_TRAILER && out->type ? LINK_GOT_MESSAGE : LINK_DAMAGED;
}

/* Leaves the whole message in `frame` once its last part is there. */
static LinkResult assemble(LinkDecoder *decoder, Frame *frame)
{
    if (frame->type != FRAME_CONTINUATION) {
        buffer_truncate(&decoder->long_payload, 0);
        decoder->long_type = frame->more ? frame->type : 0;
        if (!frame->more)
            return LINK_GOT_MESSAGE;
        /* Most long messages are a channel's data, which then need not move as it grows. */
        buffer_reserve(&decoder->long_payload, FRAME_AGENT_PAYLOAD_MAX);
    }
    if (!decoder->long_type || decoder->long_payload.len + frame->payload.len > LINK_MESSAGE_MAX)
        return LINK_DAMAGED;
    buffer_add(&decoder->long_payload, frame->payload.data, frame->payload.len);
    if (frame->more)
        return LINK_NEED_MORE;
    frame->type = decoder->long_type;
    frame->payload = buffer_bytes(&decoder->long_payload);
    decoder->long_type = 0;
    return LINK_GOT_MESSAGE;
}

/* Bytes after the last field belong to a later version. */
static bool take_fields(Bytes payload, const WireField *field, LinkMessage *out)
{
    for (; field->kind != WIRE_END && (payload.len || !field->is_late); field++) {
        void *member = (char *)out + field->member;
        uint64_t len = LINK_NONCE_SIZE;
        if (field->kind == WIRE_BYTES && !bytes_take_number(&payload, WIRE_LENGTH_SIZE, &len))
            return false;
        if (field->kind == WIRE_NUMBER ? !bytes_take_number(&payload, WIRE_NUMBER_SIZE, member)
                                       : !bytes_take(&payload, len, member))
            return false;
    }
    return true;
}

static LinkResult take_message(LinkDecoder *decoder, Bytes *in, LinkMessage *out)
{
    if (decoder->awaits_welcome && !skip_to_welcome(in, decoder->nonce))
        return LINK_NEED_MORE;
    decoder->awaits_welcome = false;

    for (;;) {
        Frame frame;
        LinkResult result = take_frame(in, decoder->frame_max, &frame);
        if (result != LINK_GOT_MESSAGE)
            return result;
        result = assemble(decoder, &frame);
        if (result == LINK_DAMAGED)
            return result;
        const WireField *fields = wire_fields(frame.type);
        if (result == LINK_NEED_MORE || !fields)
            continue;
        *out = (LinkMessage){ .type = (LinkType)frame.type };
        return take_fields(frame.payload, fields, out) ? LINK_GOT_MESSAGE : LINK_DAMAGED;
    }
}

LinkResult link_decoder_next(LinkDecoder *decoder, LinkMessage *out)
{
    Bytes in = buffer_bytes(&decoder->input);

    if (!decoder->long_type)
        buffer_free(&decoder->long_payload);
    skip(&in, decoder->consumed);
    LinkResult result = take_message(decoder, &in, out);
    decoder->consumed = decoder->input.len - in.len;
    if (result == LINK_DAMAGED)
        decoder->long_type = 0;
    return result;
}
