#include "agent/output.h"

#include <assert.h>
#include <string.h>

#include "base/utf8.h"

enum {
    TAIL_MAX = sizeof((OutputStream){ 0 }.tail),
    ALLOWANCE_LEAST = 8 << 10,
    CHUNK_OVERHEAD = 64, /* counted, or a process that writes byte by byte would outgrow it all */
};

struct OutputChunk {
    OutputChunk *next;
    uint64_t offset;
    size_t len;
    int stream;
    uint8_t data[];
};

size_t output_room(const OutputQueue *queue)
{
    const OutputBudget *budget = queue->budget;
    size_t held = queue->end - queue->acknowledged;
    size_t allowance = budget->used < budget->soft_limit ? LINK_WINDOW : LINK_WINDOW / 2;

    if (budget->used >= 2 * budget->soft_limit) {
        allowance = ALLOWANCE_LEAST;
        held = held ? queue->used : 0;
    }
    held += 2 * (size_t)TAIL_MAX;
    return held < allowance ? MIN_OF(allowance - held, OUTPUT_CHUNK_MAX - TAIL_MAX) : 0;
}

/* A chunk of the stream's tail and then `data`, which is not in the queue yet. */
static OutputChunk *chunk_new(OutputStream *stream, Bytes data)
{
    OutputChunk *chunk = xrealloc(NULL, 1, sizeof *chunk + stream->tail_len + data.len);

    *chunk = (OutputChunk){ .len = stream->tail_len + data.len, .stream = stream->number };
    memcpy(chunk->data, stream->tail, stream->tail_len);
    if (data.len)
        memcpy(chunk->data + stream->tail_len, data.data, data.len);
    stream->tail_len = 0;
    return chunk;
}

static void append(OutputQueue *queue, OutputChunk *chunk)
{
    if (!chunk->len) {
        free(chunk);
        return;
    }
    chunk->offset = queue->end;
    *(queue->last ? &queue->last->next : &queue->first) = chunk;
    queue->last = chunk;
    if (!queue->sending)
        queue->sending = chunk;
    queue->end += chunk->len;
    queue->used += chunk->len + CHUNK_OVERHEAD;
    queue->budget->used += chunk->len + CHUNK_OVERHEAD;
}

void output_add(OutputQueue *queue, OutputStream *stream, Bytes data)
{
    assert(data.len <= output_room(queue));
    OutputChunk *chunk = chunk_new(stream, data);

    stream->tail_len = utf8_unfinished_len((Bytes){ chunk->data, chunk->len });
    chunk->len -= stream->tail_len;
    memcpy(stream->tail, chunk->data + chunk->len, stream->tail_len);
    append(queue, chunk);
}

void output_add_tail(OutputQueue *queue, OutputStream *stream)
{
    if (stream->tail_len)
        append(queue, chunk_new(stream, (Bytes){ 0 }));
}

bool output_take_unsent(OutputQueue *queue, LinkMessage *out)
{
    const OutputChunk *chunk = queue->sending;

    if (!chunk)
        return false;
    size_t skipped = queue->sent - chunk->offset;
    out->offset = queue->sent;
    out->number = (uint64_t)chunk->stream;
    out->data = (Bytes){ chunk->data + skipped, chunk->len - skipped };
    queue->sent += out->data.len;
    queue->sending = chunk->next;
    return true;
}

static void rewind_to_oldest(OutputQueue *queue)
{
    queue->sent = queue->acknowledged;
    queue->sending = queue->first;
}

void output_acknowledge(OutputQueue *queue, uint64_t offset)
{
    queue->acknowledged = MAX_OF(queue->acknowledged, MIN_OF(offset, queue->end));
    while (queue->first && queue->first->offset + queue->first->len <= queue->acknowledged) {
        OutputChunk *chunk = queue->first;
        queue->first = chunk->next;
        queue->used -= chunk->len + CHUNK_OVERHEAD;
        queue->budget->used -= chunk->len + CHUNK_OVERHEAD;
        free(chunk);
    }
    if (!queue->first)
        queue->last = NULL;
    if (queue->sent <= queue->acknowledged)
        rewind_to_oldest(queue);
}

void output_resume(OutputQueue *queue, uint64_t offset)
{
    output_acknowledge(queue, offset);
    rewind_to_oldest(queue);
}

void output_clear(OutputQueue *queue)
{
    output_acknowledge(queue, queue->end);
}

size_t output_budget_for(uint64_t memory)
{
    return MIN_OF(MAX_OF(memory / 128, 2 * MIB), 16 * MIB);
}
