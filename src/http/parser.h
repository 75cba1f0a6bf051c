/* The syntax of one message, without I/O. llhttp does the parsing. Its older releases let through
 * things that another server on the way might read differently (a bare CR or LF, a folded line, a
 * space in a name, junk after a chunk), so each piece is checked before llhttp sees it. */
#pragma once

#include <llhttp.h>

#include "http/server.h"

typedef enum { PARSE_MORE, PARSE_DONE, PARSE_FAILED } ParseResult;

typedef struct {
    llhttp_t llhttp;

    /* Once parsing has failed. */
    int status;
    const char *problem;

    Buffer text;      /* the target, then names and values in turn, each with its NUL */
    size_t word_from; /* where the one being read begins */
    bool has_target;
    size_t header_count;
    struct {
        size_t name;
        size_t value;
    } headers[HTTP_HEADERS_MAX];
    size_t head_len;
    size_t line_len;
    bool after_cr;
    bool has_request_line;

    /* Once the head is done. */
    bool head_done;
    bool is_http_1_0;
    bool wants_keep_alive;
    bool wants_continue;
    bool is_chunked;
    bool body_done;
    uint64_t data_left; /* of the body, or of this chunk */
    enum { CHUNK_SIZE, CHUNK_END, CHUNK_TRAILER } next_line;
} Parser;

/* The parser must not move afterwards. */
void parser_init(Parser *parser);
/* The same for a reply, whose caller decides from the head whether a body follows. */
void parser_init_reply(Parser *parser);
void parser_free(Parser *parser);

/* Consumes from *in, up to the end of the head. */
ParseResult parser_head(Parser *parser, Bytes *in);
/* Consumes framing and at most one piece of data. PARSE_DONE with an empty piece is the end. */
ParseResult parser_body(Parser *parser, Bytes *in, Bytes *piece);

/* These give what has been read so far: "" or NULL if nothing. */
const char *parser_method(const Parser *parser);
const char *parser_target(const Parser *parser);
const char *parser_header(const Parser *parser, const char *name, size_t index);
/* Fills at most HTTP_HEADERS_MAX, and gives their number. */
size_t parser_headers(const Parser *parser, HttpPair *out);
