#include "link/flow.h"

#include <assert.h>

static Bytes queue_bytes(const ByteQueue *queue)
{
    Bytes all = buffer_bytes(&queue->storage);
    Bytes gone;

    bytes_take(&all, queue->head, &gone);
    return all;
}

/* The rest moves only when it is no more than what has gone, so each byte moves about once. */
static void queue_drop(ByteQueue *queue, size_t len)
{
    queue->head += len;
    if (queue->head >= queue->storage.len - queue->head) {
        buffer_consume(&queue->storage, queue->head);
        queue->head = 0;
    }
}

void flow_free(Flow *flow)
{
    buffer_free(&flow->outgoing.storage);
    buffer_free(&flow->incoming.storage);
}

size_t flow_room(const Flow *flow)
{
    return flow->is_ended ? 0 : flow->window - queue_bytes(&flow->outgoing).len;
}

uint8_t *flow_reserve(Flow *flow, size_t len)
{
    assert(len <= flow_room(flow));
    return buffer_reserve(&flow->outgoing.storage, len);
}

void flow_commit(Flow *flow, size_t len)
{
    buffer_commit(&flow->outgoing.storage, len);
    flow->written += len;
}

void flow_end(Flow *flow)
{
    flow->is_ended = true;
}

bool flow_is_delivered(const Flow *flow)
{
    return flow->delivered == flow->written + flow->is_ended;
}

Bytes flow_peek(const Flow *flow)
{
    return queue_bytes(&flow->incoming);
}

void flow_take(Flow *flow, size_t len)
{
    assert(len <= flow_peek(flow).len);
    queue_drop(&flow->incoming, len);
}

bool flow_at_end(const Flow *flow)
{
    return flow->end_arrived && !flow_peek(flow).len;
}

/* A gap is what a cut connection leaves, and the next one fills it. */
static bool receive_data(Flow *flow, const LinkMessage *message)
{
    Bytes data = message->data;
    Bytes known;

    if (flow->end_arrived || message->offset > flow->received ||
        !bytes_take(&data, flow->received - message->offset, &known))
        return true;
    if (data.len > flow->window - flow_peek(flow).len)
        return false;
    buffer_add(&flow->incoming.storage, data.data, data.len);
    flow->received += data.len;
    flow->end_arrived = message->number != 0;
    return true;
}

static void receive_acknowledgement(Flow *flow, uint64_t offset)
{
    if (offset <= flow->delivered || offset > flow->written + flow->is_ended)
        return;
    queue_drop(&flow->outgoing, MIN_OF(offset, flow->written) - flow->delivered);
    flow->delivered = offset;
    flow->sent = MAX_OF(flow->sent, offset);
}

bool flow_receive(Flow *flow, const LinkMessage *message)
{
    if (message->type == LINK_HOST_DATA || message->type == LINK_GUEST_DATA)
        return receive_data(flow, message);
    receive_acknowledgement(flow, message->offset);
    return true;
}

/* The host waits to hear that its input has arrived. The agent never does, and is spared a wake. */
static bool next_acknowledgement(Flow *flow, LinkMessage *out)
{
    size_t waiting = flow_peek(flow).len;
    uint64_t taken = flow->received - waiting + flow_at_end(flow);

    if (taken == flow->told ||
        (taken - flow->told < flow->window / 4 && (flow->is_host || waiting)))
        return false;
    out->type = flow->is_host ? LINK_HOST_TAKEN : LINK_GUEST_TAKEN;
    out->offset = flow->told = taken;
    return true;
}

static bool next_data(Flow *flow, LinkMessage *out)
{
    Bytes unsent = queue_bytes(&flow->outgoing);
    Bytes in_flight;

    if (flow->sent == flow->written + flow->is_ended)
        return false;
    bytes_take(&unsent, flow->sent - flow->delivered, &in_flight);
    bytes_take(&unsent, MIN_OF(unsent.len, LINK_OUTPUT_MAX), &out->data);
    out->type = flow->is_host ? LINK_HOST_DATA : LINK_GUEST_DATA;
    out->offset = flow->sent;
    out->number = flow->is_ended && !unsent.len;
    flow->sent += out->data.len + out->number;
    return true;
}

bool flow_next(Flow *flow, LinkMessage *out)
{
    *out = (LinkMessage){ .channel = flow->channel };
    return next_acknowledgement(flow, out) || next_data(flow, out);
}

void flow_rewind(Flow *flow)
{
    flow->sent = flow->delivered;
    flow->told = 0;
}
