/* Any amount of any bytes, as a bounded text for a model. No I/O. */
#pragma once

#include "base/buffer.h"

/* Keeps only the first and the last `limit` bytes. */
typedef struct {
    size_t limit;
    uint64_t total;
    Buffer head;
    Buffer tail;
} Excerpt;

void excerpt_add(Excerpt *excerpt, Bytes data);
/* The length of the whole as text, or `limit` if that is less. */
size_t excerpt_size(const Excerpt *excerpt);
/* Appends the whole if it fits the budget, which is at most `limit`. Otherwise as much of both ends
 * as fits, around a line that counts the bytes between them. */
void excerpt_render(const Excerpt *excerpt, size_t budget, Buffer *out);
void excerpt_free(Excerpt *excerpt);
#define AUTO_EXCERPT __attribute__((cleanup(excerpt_free)))

/* Consumes whole characters for as long as their text fits the budget, and gives its length. Bytes
 * that are not UTF-8, and controls other than tabs and line ends, become \xNN. `out` may be NULL.
 */
size_t readable_take(Bytes *in, size_t budget, Buffer *out);
