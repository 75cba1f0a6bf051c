/* One end of a channel: a byte stream in each direction that outlasts the connections under it.
 *
 * A sender keeps each byte until the other end has taken it, and sends all that it keeps again on
 * a new connection. It keeps at most a window, so neither end holds more. The end of a stream
 * counts as one more byte. */
#pragma once

#include "link/message.h"

typedef struct {
    Buffer storage;
    size_t head; /* what lies before it is gone */
} ByteQueue;

typedef struct {
    uint64_t channel;
    size_t window;
    bool is_host;

    ByteQueue outgoing;
    uint64_t written;
    uint64_t sent;
    uint64_t delivered;
    bool is_ended;

    ByteQueue incoming;
    uint64_t received;
    uint64_t told; /* how much the other end knows to be taken */
    bool end_arrived;
} Flow;

void flow_free(Flow *flow);

size_t flow_room(const Flow *flow);
/* Space for `len` bytes, at most the room, to fill and then count with flow_commit. */
uint8_t *flow_reserve(Flow *flow, size_t len);
void flow_commit(Flow *flow, size_t len);
void flow_end(Flow *flow);
/* Whether the other end has taken all that was written, and the end if there was one. */
bool flow_is_delivered(const Flow *flow);

/* What has arrived and is not yet taken. */
Bytes flow_peek(const Flow *flow);
void flow_take(Flow *flow, size_t len);
bool flow_at_end(const Flow *flow);

/* For the other end's data and acknowledgements. False if it has passed its window. */
bool flow_receive(Flow *flow, const LinkMessage *message);
/* The next message to send, which borrows from the flow. */
bool flow_next(Flow *flow, LinkMessage *out);
/* What was sent so far may have been lost. */
void flow_rewind(Flow *flow);
