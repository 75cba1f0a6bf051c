#include "link/wire.h"

// clang-format off
#define NUMBER(name) { WIRE_NUMBER, offsetof(LinkMessage, name), false }
#define LATE_NUMBER(name) { WIRE_NUMBER, offsetof(LinkMessage, name), true }
#define BYTES(name) { WIRE_BYTES, offsetof(LinkMessage, name), false }
#define LATE_BYTES(name) { WIRE_BYTES, offsetof(LinkMessage, name), true }
#define NONCE { WIRE_NONCE, offsetof(LinkMessage, nonce), false }
// clang-format on

static const WireField layouts[][WIRE_FIELDS_MAX + 1] = {
    [LINK_HELLO] = { NONCE, NUMBER(version) },
    [LINK_SET_CLOCK] = { NUMBER(request), NUMBER(time) },
    [LINK_RENEW] = { NUMBER(request), BYTES(data), BYTES(text) },
    [LINK_START] = { NUMBER(process), NUMBER(offset), NUMBER(time), BYTES(user), BYTES(cwd),
                     BYTES(argv), BYTES(env), LATE_NUMBER(number), LATE_NUMBER(size) },
    [LINK_FOLLOW] = { NUMBER(process), NUMBER(offset) },
    [LINK_ACKNOWLEDGE] = { NUMBER(process), NUMBER(offset) },
    [LINK_SIGNAL] = { NUMBER(request), NUMBER(process), NUMBER(number) },
    [LINK_RELEASE] = { NUMBER(process) },
    [LINK_FLUSH] = { NUMBER(request) },
    [LINK_DETACH_DISK] = { NUMBER(request) },
    [LINK_ATTACH_DISK] = { NUMBER(request), NUMBER(offset) },
    [LINK_HOLD] = { NUMBER(request) },
    [LINK_PROCEED] = { NUMBER(request) },
    [LINK_PRIME] = { NUMBER(request) },
    [LINK_OPEN] = { NUMBER(channel), NUMBER(number), NUMBER(offset), NUMBER(process), BYTES(user),
                    BYTES(data), LATE_BYTES(cwd) },
    [LINK_HOST_DATA] = { NUMBER(channel), NUMBER(offset), NUMBER(number), BYTES(data) },
    [LINK_HOST_TAKEN] = { NUMBER(channel), NUMBER(offset) },
    [LINK_CLOSE] = { NUMBER(channel) },
    [LINK_SWEEP] = { NUMBER(request) },
    [LINK_TERMINAL] = { NUMBER(process), NUMBER(size) },
    [LINK_TRUST] = { NUMBER(request), BYTES(data) },

    [LINK_WELCOME] = { NONCE, NUMBER(version) },
    [LINK_DONE] = { NUMBER(request), NUMBER(number), BYTES(text) },
    [LINK_STARTED] = { NUMBER(process), NUMBER(number), BYTES(user), BYTES(cwd) },
    [LINK_REFUSED] = { NUMBER(process), NUMBER(number), BYTES(text) },
    [LINK_OUTPUT] = { NUMBER(process), NUMBER(offset), NUMBER(number), BYTES(data) },
    [LINK_EXITED] = { NUMBER(process), NUMBER(offset), NUMBER(number), NUMBER(cause),
                      LATE_BYTES(text) },
    [LINK_UNKNOWN] = { NUMBER(process) },
    [LINK_OPENED] = { NUMBER(channel), LATE_NUMBER(offset) },
    [LINK_GUEST_DATA] = { NUMBER(channel), NUMBER(offset), NUMBER(number), BYTES(data) },
    [LINK_GUEST_TAKEN] = { NUMBER(channel), NUMBER(offset) },
    [LINK_FAILED] = { NUMBER(channel), NUMBER(number), BYTES(text) },
};

const WireField *wire_fields(unsigned type)
{
    return type < COUNT_OF(layouts) && layouts[type][0].kind != WIRE_END ? layouts[type] : NULL;
}
