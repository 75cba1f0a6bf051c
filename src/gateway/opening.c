#include "gateway/opening.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"

enum { FIRST_RECORD_TYPE = 20, LAST_RECORD_TYPE = 24, TLS_MAJOR = 3, LINE_BYTES_MAX = 16 << 10 };

/* Servers pass over empty lines, and some over spaces. Any byte may be in the target. */
static Opening opening_of_text(Bytes text)
{
    const size_t len = MIN_OF(text.len, (size_t)LINE_BYTES_MAX);
    size_t at = 0;

    while (at < len && isspace(text.data[at]))
        at++;
    while (at < len && isgraph(text.data[at]))
        at++;
    if (at < len && !isspace(text.data[at]))
        return OPENING_OTHER;
    for (; at < len; at++) {
        if (text.data[at] == '\n')
            return OPENING_OTHER;
        if (len - at >= strlen("HTTP/") &&
            strncasecmp((const char *)text.data + at, "HTTP/", strlen("HTTP/")) == 0)
            return OPENING_HTTP;
    }
    return len == LINE_BYTES_MAX ? OPENING_HTTP : OPENING_TEXT_SO_FAR;
}

Opening opening_of(Bytes first)
{
    if (!first.len)
        return OPENING_UNDECIDED;
    /* Some servers accept an alert or another record ahead of the ClientHello. */
    if (first.data[0] < FIRST_RECORD_TYPE || first.data[0] > LAST_RECORD_TYPE)
        return opening_of_text(first);
    if (first.len < 2)
        return OPENING_UNDECIDED;
    return first.data[1] == TLS_MAJOR ? OPENING_TLS : OPENING_OTHER;
}
