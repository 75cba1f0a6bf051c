#include "http/reply_parser.h"

#include "http/parser.h"

struct ReplyParser {
    Parser message;
    bool is_to_head;
    int interim_count;
    enum { IN_HEAD, IN_FRAMED_BODY, IN_OPEN_BODY, AT_END } place;
    int status;
    bool has_length;
    uint64_t length;
    const char *problem;
};

ReplyParser *reply_parser_new(bool is_to_head)
{
    ReplyParser *parser = xcalloc(1, sizeof *parser);

    parser->is_to_head = is_to_head;
    parser_init_reply(&parser->message);
    return parser;
}

void reply_parser_free(ReplyParser **parser)
{
    if (*parser)
        parser_free(&(*parser)->message);
    free(TAKE(*parser));
}

static ReplyEvent broken(ReplyParser *parser, const char *problem)
{
    parser->problem = problem;
    return REPLY_BROKEN;
}

static ReplyEvent choose_framing(ReplyParser *parser)
{
    const Parser *message = &parser->message;
    const char *length = parser_header(message, "Content-Length", 0);
    int status = parser->status;

    parser->has_length = length != NULL;
    if (length && (parser_header(message, "Content-Length", 1) ||
                   !parse_decimal(length, INT64_MAX, &parser->length)))
        return broken(parser, "Content-Length is not one number");
    if (parser->is_to_head || status == 101 || status == 204 || status == 304)
        parser->place = AT_END;
    else
        parser->place = length || message->is_chunked ? IN_FRAMED_BODY : IN_OPEN_BODY;
    return REPLY_HEAD;
}

static ReplyEvent next_head(ReplyParser *parser, Bytes *in, bool is_last)
{
    Parser *message = &parser->message;

    for (;;) {
        ParseResult result = parser_head(message, in);
        if (result == PARSE_FAILED)
            return broken(parser, message->problem);
        if (result == PARSE_MORE && is_last)
            return broken(parser, message->head_len ? "the reply ends inside its head"
                                                    : "the connection ended without a reply");
        if (result == PARSE_MORE)
            return REPLY_NEEDS_MORE;

        parser->status = message->llhttp.status_code;
        if (parser->status < 100 || parser->status > 599)
            return broken(parser, "the status is not from 100 to 599");
        if (parser->status >= 200 || parser->status == 101)
            return choose_framing(parser);
        if (++parser->interim_count > REPLY_INTERIM_MAX)
            return broken(parser, "there are more than 16 interim replies");
        parser_free(message);
        parser_init_reply(message);
    }
}

static ReplyEvent next_framed(ReplyParser *parser, Bytes *in, bool is_last, Bytes *piece)
{
    ParseResult result = parser_body(&parser->message, in, piece);

    if (result == PARSE_FAILED)
        return broken(parser, parser->message.problem);
    if (result == PARSE_MORE)
        return is_last ? broken(parser, "the reply ends inside its body") : REPLY_NEEDS_MORE;
    return piece->len ? REPLY_DATA : REPLY_END;
}

ReplyEvent reply_parser_next(ReplyParser *parser, Bytes *in, bool is_last, Bytes *piece)
{
    if (parser->problem)
        return REPLY_BROKEN;
    if (parser->place == IN_HEAD)
        return next_head(parser, in, is_last);
    if (parser->place == IN_FRAMED_BODY)
        return next_framed(parser, in, is_last, piece);
    if (parser->place == AT_END)
        return REPLY_END;
    bytes_take(in, in->len, piece);
    return piece->len ? REPLY_DATA : is_last ? REPLY_END : REPLY_NEEDS_MORE;
}

const char *reply_parser_problem(const ReplyParser *parser)
{
    return parser->problem;
}

int reply_parser_status(const ReplyParser *parser)
{
    return parser->status;
}

bool reply_parser_length(const ReplyParser *parser, uint64_t *out)
{
    *out = parser->length;
    return parser->has_length;
}

size_t reply_parser_headers(const ReplyParser *parser, HttpPair *out)
{
    return parser_headers(&parser->message, out);
}
