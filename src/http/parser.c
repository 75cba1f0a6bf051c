#include "http/parser.h"

#include <ctype.h>
#include <string.h>

enum { CHUNK_LINE_MAX = 4 * KIB };

#define IS_REPLY(parser) ((parser)->llhttp.type == HTTP_RESPONSE)
#define ABOUT(parser, text) (IS_REPLY(parser) ? "the reply" text : "the request" text)

static ParseResult fail(Parser *parser, int status, const char *problem)
{
    if (!parser->problem) {
        parser->status = status;
        parser->problem = problem;
    }
    return PARSE_FAILED;
}

static int stop(Parser *parser, int status, const char *problem)
{
    fail(parser, status, problem);
    return -1;
}

/* Ends the word that is being read, and returns where it begins. */
static size_t end_word(Parser *parser)
{
    size_t from = parser->word_from;

    buffer_add(&parser->text, "", 1);
    parser->word_from = parser->text.len;
    return from;
}

static int on_text(llhttp_t *llhttp, const char *text, size_t len)
{
    Parser *parser = llhttp->data;

    if (!parser->has_target && parser->text.len + len > HTTP_TARGET_MAX)
        return stop(parser, 414, "the URL is longer than 16 KiB");
    buffer_add(&parser->text, text, len);
    return 0;
}

static int on_target_end(llhttp_t *llhttp)
{
    Parser *parser = llhttp->data;

    end_word(parser);
    for (const char *at = buffer_text(&parser->text); *at; at++) {
        if (!isgraph((unsigned char)*at) || *at == '#')
            return stop(parser, 400, "the URL holds a character that must be percent-encoded");
    }
    parser->has_target = true;
    return 0;
}

static int on_name_end(llhttp_t *llhttp)
{
    Parser *parser = llhttp->data;

    if (parser->header_count == HTTP_HEADERS_MAX)
        return stop(parser, 431, ABOUT(parser, " has more than 128 headers"));
    size_t from = end_word(parser);
    const char *name = buffer_text(&parser->text) + from;
    if (!*name || strpbrk(name, " \t"))
        return stop(parser, 400, "a header's name is empty or holds a space");
    parser->headers[parser->header_count].name = from;
    return 0;
}

static int on_value_end(llhttp_t *llhttp)
{
    Parser *parser = llhttp->data;
    Buffer *text = &parser->text;

    while (text->len > parser->word_from && isblank(text->data[text->len - 1]))
        buffer_truncate(text, text->len - 1);
    parser->headers[parser->header_count++].value = end_word(parser);
    return 0;
}

static int on_head_end(llhttp_t *llhttp)
{
    Parser *parser = llhttp->data;

    parser->head_done = true;
    parser->is_http_1_0 = llhttp->http_minor == 0;
    parser->wants_keep_alive = llhttp_should_keep_alive(llhttp);
    parser->is_chunked = llhttp->flags & F_CHUNKED;
    parser->data_left = parser->is_chunked ? 0 : llhttp->content_length;
    parser->body_done = !parser->is_chunked && parser->data_left == 0;
    return 0;
}

static int on_chunk_size(llhttp_t *llhttp)
{
    Parser *parser = llhttp->data;

    parser->data_left = llhttp->content_length;
    parser->next_line = parser->data_left ? CHUNK_END : CHUNK_TRAILER;
    return 0;
}

static const llhttp_settings_t settings = {
    .on_url = on_text,
    .on_url_complete = on_target_end,
    .on_header_field = on_text,
    .on_header_field_complete = on_name_end,
    .on_header_value = on_text,
    .on_header_value_complete = on_value_end,
    .on_headers_complete = on_head_end,
    .on_chunk_header = on_chunk_size,
};

void parser_init(Parser *parser)
{
    *parser = (Parser){ 0 };
    llhttp_init(&parser->llhttp, HTTP_REQUEST, &settings);
    parser->llhttp.data = parser;
}

void parser_init_reply(Parser *parser)
{
    *parser = (Parser){ .has_target = true };
    llhttp_init(&parser->llhttp, HTTP_RESPONSE, &settings);
    parser->llhttp.data = parser;
}

void parser_free(Parser *parser)
{
    buffer_free(&parser->text);
}

static bool feed(Parser *parser, Bytes bytes)
{
    if (bytes.len == 0)
        return true;
    llhttp_errno_t result = llhttp_execute(&parser->llhttp, (const char *)bytes.data, bytes.len);
    /* An offer to upgrade is ignored, and the request is served as it is. */
    if (result == HPE_OK || result == HPE_PAUSED_UPGRADE)
        return true;
    const char *reason = llhttp_get_error_reason(&parser->llhttp);
    fail(parser, 400, reason ? reason : ABOUT(parser, " is not HTTP/1.1"));
    return false;
}

/* Follows the head's lines by one byte. PARSE_DONE at the empty line that ends it. */
static ParseResult scan_byte(Parser *parser, uint8_t byte)
{
    if (++parser->head_len > HTTP_HEAD_MAX)
        return fail(parser, 431, ABOUT(parser, "'s head is larger than 64 KiB"));
    if (parser->after_cr != (byte == '\n'))
        return fail(parser, 400, "a line does not end with CR LF");
    parser->after_cr = byte == '\r';

    if (byte == '\n') {
        if (parser->line_len == 0)
            return parser->has_request_line ? PARSE_DONE : PARSE_MORE;
        parser->has_request_line = true;
        parser->line_len = 0;
    } else if (byte != '\r') {
        if (byte < ' ' ? byte != '\t' : byte == 0x7f)
            return fail(parser, 400, ABOUT(parser, "'s head holds a control character"));
        if (parser->line_len++ == 0 && (byte == ' ' || byte == '\t'))
            return fail(parser, 400, "a line begins with a space");
    }
    return PARSE_MORE;
}

static ParseResult check_request(Parser *parser)
{
    const char *expectation = parser_header(parser, "Expect", 0);

    if (parser->llhttp.method == HTTP_CONNECT)
        return fail(parser, 400, "this server is not a proxy");
    if (parser_header(parser, "Host", 1) ||
        (!parser->is_http_1_0 && !parser_header(parser, "Host", 0)))
        return fail(parser, 400, "the request needs exactly one Host header");
    if (expectation && strcasecmp(expectation, "100-continue") != 0)
        return fail(parser, 417, "Expect can only be 100-continue");
    parser->wants_continue = expectation && !parser->is_http_1_0 && !parser->body_done;
    return PARSE_DONE;
}

static ParseResult check_head(Parser *parser)
{
    const char *coding = parser_header(parser, "Transfer-Encoding", 0);

    if (!parser->head_done)
        return fail(parser, 400, ABOUT(parser, " is not HTTP/1.1"));
    if (parser->llhttp.http_major != 1)
        return fail(parser, 505, "only HTTP/1.1 and HTTP/1.0 are served");
    if (coding && (strcasecmp(coding, "chunked") != 0 || !parser->is_chunked ||
                   parser->is_http_1_0 || parser_header(parser, "Transfer-Encoding", 1) ||
                   parser_header(parser, "Content-Length", 0)))
        return fail(parser, 400, "Transfer-Encoding must be chunked, without Content-Length");
    return IS_REPLY(parser) ? PARSE_DONE : check_request(parser);
}

ParseResult parser_head(Parser *parser, Bytes *in)
{
    ParseResult result = PARSE_MORE;
    size_t len = 0;
    Bytes checked;

    while (len < in->len && result == PARSE_MORE)
        result = scan_byte(parser, in->data[len++]);

    /* What precedes a fault is still parsed. An earlier fault in it is the one to report, and the
     * refusal can use the path and the headers. */
    const char *problem = TAKE(parser->problem);
    bytes_take(in, problem ? len - 1 : len, &checked);
    if (!feed(parser, checked))
        return PARSE_FAILED;
    parser->problem = problem;
    return result == PARSE_DONE ? check_head(parser) : result;
}

static bool is_clean_line(Bytes line)
{
    return line.len >= 2 && memchr(line.data, '\r', line.len) == line.data + line.len - 2;
}

static ParseResult parse_chunk_line(Parser *parser, Bytes *in)
{
    const uint8_t *end = memchr(in->data, '\n', MIN_OF(in->len, (size_t)CHUNK_LINE_MAX));
    Bytes line;

    if (parser->next_line == CHUNK_END && in->len > 0 && in->data[0] != '\r')
        return fail(parser, 400, "a chunk is longer than its stated size");
    if (!end && in->len >= CHUNK_LINE_MAX)
        return fail(parser, 400, "a chunk's size line or a trailer is longer than 4 KiB");
    if (!end)
        return PARSE_MORE;
    bytes_take(in, (size_t)(end - in->data) + 1, &line);
    if (!is_clean_line(line))
        return fail(parser, 400, "a line does not end with CR LF");

    if (parser->next_line == CHUNK_TRAILER) {
        parser->head_len += line.len;
        parser->body_done = line.len == 2;
        return parser->head_len > HTTP_HEAD_MAX
                   ? fail(parser, 400, "the headers and trailers are larger than 64 KiB")
                   : PARSE_DONE;
    }
    parser->next_line = CHUNK_SIZE;
    return feed(parser, line) ? PARSE_DONE : PARSE_FAILED;
}

ParseResult parser_body(Parser *parser, Bytes *in, Bytes *piece)
{
    *piece = (Bytes){ in->data, 0 };
    while (!parser->body_done && parser->data_left == 0) {
        ParseResult result = parse_chunk_line(parser, in);
        if (result != PARSE_DONE)
            return result;
    }
    if (parser->body_done)
        return PARSE_DONE;
    if (in->len == 0)
        return PARSE_MORE;

    bytes_take(in, MIN_OF(in->len, parser->data_left), piece);
    parser->data_left -= piece->len;
    parser->body_done = !parser->is_chunked && parser->data_left == 0;
    return !parser->is_chunked || feed(parser, *piece) ? PARSE_DONE : PARSE_FAILED;
}

const char *parser_method(const Parser *parser)
{
    return parser->text.len ? llhttp_method_name(parser->llhttp.method) : "";
}

const char *parser_target(const Parser *parser)
{
    return parser->has_target ? buffer_text(&parser->text) : "";
}

const char *parser_header(const Parser *parser, const char *name, size_t index)
{
    const char *text = buffer_text(&parser->text);

    for (size_t i = 0; i < parser->header_count; i++) {
        if (strcasecmp(text + parser->headers[i].name, name) == 0 && index-- == 0)
            return text + parser->headers[i].value;
    }
    return NULL;
}

size_t parser_headers(const Parser *parser, HttpPair *out)
{
    char *text = (char *)parser->text.data;

    for (size_t i = 0; i < parser->header_count; i++)
        out[i] = (HttpPair){ text + parser->headers[i].name, text + parser->headers[i].value };
    return parser->header_count;
}
