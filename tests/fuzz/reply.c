#include "http/reply_parser.h"
#include "target.h"

const Bytes target_samples[] = {
    SAMPLE("HTTP/1.1 200 OK\r\nContent-Length: 3\r\nServer: a\r\n\r\nabcHTTP"),
    SAMPLE("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 404 No\r\nTransfer-Encoding: chunked\r\n\r\n"
           "2\r\nab\r\n0\r\nA: b\r\n\r\n"),
    SAMPLE("HTTP/1.0 200 OK\r\n\r\nto the end"),
    { 0 },
};

/* Where the reply ends, or SIZE_MAX if it is broken. */
static size_t find_end(Bytes input, size_t step)
{
    AUTO_REPLY_PARSER ReplyParser *parser = reply_parser_new(false);
    size_t parsed = 0;

    for (size_t arrived = MIN_OF(step, input.len);;) {
        Bytes rest = { input.data + parsed, arrived - parsed };
        Bytes piece;
        ReplyEvent event = reply_parser_next(parser, &rest, arrived == input.len, &piece);

        parsed = arrived - rest.len;
        if (event == REPLY_END || event == REPLY_BROKEN)
            return event == REPLY_END ? parsed : SIZE_MAX;
        REQUIRE(event != REPLY_NEEDS_MORE || arrived < input.len);
        if (event == REPLY_NEEDS_MORE)
            arrived = MIN_OF(arrived + step, input.len);
    }
}

bool target_run(Bytes input)
{
    size_t end = find_end(input, input.len);

    REQUIRE(end == find_end(input, 1 + input.len % 7));
    return end != SIZE_MAX;
}
