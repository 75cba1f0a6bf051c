#include "cli/mcp/excerpt.h"

#include "base/utf8.h"

enum { ESCAPE_LEN = sizeof "\\x00" - 1 };

/* Consumes one character or stray byte, and gives the length of its text. */
static size_t take_one(Bytes *in, Buffer *out)
{
    size_t len = utf8_character_len(*in);
    Bytes one = { 0 };

    bytes_take(in, MAX_OF(len, 1), &one);
    bool is_spacing = *one.data == '\n' || *one.data == '\r' || *one.data == '\t';
    bool is_plain = is_spacing || (len && !utf8_has_control(one));
    if (out && is_plain)
        buffer_add(out, one.data, one.len);
    else if (out)
        utf8_add_printable(out, one);
    return is_plain ? one.len : one.len * ESCAPE_LEN;
}

size_t readable_take(Bytes *in, size_t budget, Buffer *out)
{
    size_t used = 0;

    for (Bytes ahead = *in; in->len && used + take_one(&ahead, NULL) <= budget;)
        used += take_one(in, out);
    return used;
}

static size_t readable_len(Bytes text)
{
    return readable_take(&text, SIZE_MAX, NULL);
}

void excerpt_add(Excerpt *excerpt, Bytes data)
{
    if (!data.len)
        return;
    excerpt->total += data.len;
    buffer_add(&excerpt->head, data.data, MIN_OF(data.len, excerpt->limit - excerpt->head.len));
    buffer_add(&excerpt->tail, data.data, data.len);
    if (excerpt->tail.len > 2 * excerpt->limit)
        buffer_consume(&excerpt->tail, excerpt->tail.len - excerpt->limit);
}

size_t excerpt_size(const Excerpt *excerpt)
{
    size_t len = readable_len(buffer_bytes(&excerpt->head));
    return MIN_OF(len, excerpt->limit);
}

void excerpt_render(const Excerpt *excerpt, size_t budget, Buffer *out)
{
    Bytes head = buffer_bytes(&excerpt->head);
    Bytes tail = buffer_bytes(&excerpt->tail);

    if (excerpt->total == head.len && readable_len(head) <= budget) {
        readable_take(&head, budget, out);
        return;
    }
    readable_take(&head, budget / 2, out);
    for (size_t len = readable_len(tail); len > budget / 2;)
        len -= take_one(&tail, NULL);
    buffer_printf(out, "\n[... %llu bytes left out ...]\n",
                  (unsigned long long)(excerpt->total - (excerpt->head.len - head.len) - tail.len));
    readable_take(&tail, budget, out);
}

void excerpt_free(Excerpt *excerpt)
{
    buffer_free(&excerpt->head);
    buffer_free(&excerpt->tail);
}
