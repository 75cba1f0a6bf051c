/* The byte layout that the encoder and the decoder share. Nothing outside link/ needs it. */
#pragma once

#include "link/message.h"

/* A frame is a type, a 16-bit length, the payload and the trailer. */
enum {
    FRAME_HEADER_SIZE = 3,
    FRAME_TRAILER = 0xb7,
    FRAME_MORE = 0x80,         /* in the type: the message goes on in the next frame */
    FRAME_CONTINUATION = 0x7f, /* the type of every frame of a message after the first */
    /* The host's frames are short because every opening starts with as many zeros. This way the
     * opening and the first requests reach the guest in one 4 KiB virtio buffer. */
    FRAME_HOST_PAYLOAD_MAX = 2048,
    FRAME_AGENT_PAYLOAD_MAX = LINK_OUTPUT_MAX + 64,
};

enum { WIRE_NUMBER_SIZE = 8, WIRE_LENGTH_SIZE = 4, WIRE_FIELDS_MAX = 9 };

typedef enum { WIRE_END, WIRE_NUMBER, WIRE_BYTES, WIRE_NONCE } WireKind;

typedef struct {
    WireKind kind;
    size_t member; /* its offset in LinkMessage */
    bool is_late;  /* an older sender's message ends before it */
} WireField;

/* The type's fields in order, up to a WIRE_END. NULL for a type that this version lacks. */
const WireField *wire_fields(unsigned type);
