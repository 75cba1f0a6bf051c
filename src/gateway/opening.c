#include "gateway/opening.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"

enum { FIRST_RECORD_TYPE = 20, ALERT = 21, HANDSHAKE = 22, LAST_RECORD_TYPE = 24 };
enum { TLS_MAJOR = 3, CLIENT_HELLO = 1, RECORD_HEAD = 5, LINE_BYTES_MAX = 16 << 10 };

/* Some servers split a line at all that Unicode calls a space. */
static bool is_blank(uint8_t byte)
{
    return isspace(byte) || (byte >= 0x1c && byte <= 0x1f) || byte == 0x85 || byte == 0xa0;
}

/* Servers pass over empty lines, and some over spaces. Any byte may be in the target, and a line
 * with a path needs no version. */
static Opening opening_of_text(Bytes text)
{
    const size_t len = MIN_OF(text.len, (size_t)LINE_BYTES_MAX);
    size_t at = 0;

    while (at < len && is_blank(text.data[at]))
        at++;
    while (at < len && isgraph(text.data[at]))
        at++;
    if (at < len && !is_blank(text.data[at]))
        return OPENING_OTHER;
    while (at < len && text.data[at] != '\n' && is_blank(text.data[at]))
        at++;
    for (bool has_path = at < len && text.data[at] == '/'; at < len; at++) {
        if (text.data[at] == '\n')
            return has_path ? OPENING_HTTP : OPENING_OTHER;
        if (len - at >= strlen("HTTP/") &&
            strncasecmp((const char *)text.data + at, "HTTP/", strlen("HTTP/")) == 0)
            return OPENING_HTTP;
    }
    return len == LINE_BYTES_MAX ? OPENING_HTTP : OPENING_TEXT_SO_FAR;
}

/* Some servers take any version in the first record. */
static Opening opening_of_odd_record(Bytes first)
{
    if (first.data[0] != ALERT && first.data[0] != HANDSHAKE)
        return OPENING_OTHER;
    if (first.len <= RECORD_HEAD)
        return OPENING_UNDECIDED;
    bool is_tls = first.data[0] == HANDSHAKE ? first.data[RECORD_HEAD] == CLIENT_HELLO
                                             : first.data[3] == 0 && first.data[4] == 2;
    return is_tls ? OPENING_TLS : OPENING_OTHER;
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
    return first.data[1] == TLS_MAJOR ? OPENING_TLS : opening_of_odd_record(first);
}
