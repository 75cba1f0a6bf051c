/* The syntax of a hostile server's reply, without I/O. It has the checks and limits of a request.
 * Interim replies are passed over, and trailers are dropped. */
#pragma once

#include "http/url.h"

enum { REPLY_INTERIM_MAX = 16 };

typedef struct ReplyParser ReplyParser;

typedef enum {
    REPLY_NEEDS_MORE,
    REPLY_HEAD, /* once, before any data */
    REPLY_DATA,
    REPLY_END,
    REPLY_BROKEN,
} ReplyEvent;

/* A reply to HEAD has no body, whatever its head says. */
ReplyParser *reply_parser_new(bool is_to_head);
void reply_parser_free(ReplyParser **parser);
#define AUTO_REPLY_PARSER __attribute__((cleanup(reply_parser_free)))

/* Consumes from *in, and leaves at most a few KiB for the next call if it needs more. `is_last`
 * says that nothing follows *in. *piece borrows from it. After the head of a 101 comes the end, and
 * what is left of *in belongs to the new protocol. */
ReplyEvent reply_parser_next(ReplyParser *parser, Bytes *in, bool is_last, Bytes *piece);
/* After REPLY_BROKEN. */
const char *reply_parser_problem(const ReplyParser *parser);

/* These hold from REPLY_HEAD on. */

int reply_parser_status(const ReplyParser *parser);
/* Whether it states the length of its body. */
bool reply_parser_length(const ReplyParser *parser, uint64_t *out);
/* Fills at most HTTP_HEADERS_MAX, which borrow from the parser, and gives their number. */
size_t reply_parser_headers(const ReplyParser *parser, HttpPair *out);
