/* A process's output, held from when it is read until the host acknowledges it. No I/O. */
#pragma once

#include "link/message.h"

/* With its frame around it, a full chunk is exactly what a virtio-serial port takes at once. */
enum { OUTPUT_CHUNK_MAX = LINK_OUTPUT_MAX - 32 };

/* Shared by all queues. Past `soft_limit` each may hold half a window, and past twice that only
 * a few KiB: never nothing, so that stalled processes cannot stop the others. */
typedef struct {
    size_t soft_limit;
    size_t used;
} OutputBudget;

/* The soft limit for a guest with that many bytes of memory. */
size_t output_budget_for(uint64_t memory);

typedef struct OutputChunk OutputChunk;

/* All zeros but for the budget is empty. acknowledged <= sent <= end. */
typedef struct {
    OutputBudget *budget;
    OutputChunk *first;
    OutputChunk *last;
    OutputChunk *sending; /* holds the byte at `sent` */
    size_t used;
    uint64_t acknowledged;
    uint64_t sent;
    uint64_t end;
} OutputQueue;

/* One of the two sources of a queue, with the start of a character that is not finished yet. */
typedef struct {
    int number;
    uint8_t tail[3];
    size_t tail_len;
} OutputStream;

/* How many bytes may be added now. 0 asks to wait for an acknowledgement. */
size_t output_room(const OutputQueue *queue);
/* `data` is at most output_room. An unfinished character at its end stays in the stream. */
void output_add(OutputQueue *queue, OutputStream *stream, Bytes data);
/* Gives up waiting for the rest of the character. Always fits. */
void output_add_tail(OutputQueue *queue, OutputStream *stream);
/* Fills in offset, number and data, which lasts until the queue next changes. */
bool output_take_unsent(OutputQueue *queue, LinkMessage *out);
void output_acknowledge(OutputQueue *queue, uint64_t offset);
/* Acknowledges `offset`, and sends again from the oldest byte that is left. */
void output_resume(OutputQueue *queue, uint64_t offset);
void output_clear(OutputQueue *queue);
