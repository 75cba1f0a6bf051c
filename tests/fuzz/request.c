#include "gateway/opening.h"
#include "gateway/request_head.h"
#include "target.h"

const Bytes target_samples[] = {
    SAMPLE("GET /a?b HTTP/1.1\r\nHost: Good.example.com:80\r\nX-Key: mine\r\nAccept: */*\r\n\r\n"),
    SAMPLE("POST http://a.example.com/ HTTP/1.1\r\nHost: a.example.com\r\nContent-Length: "
           "3\r\n\r\nabc"),
    SAMPLE("PUT / HTTP/1.1\r\nHost: [::1]:8\r\nTransfer-Encoding: chunked\r\n\r\n"
           "2;x\r\nab\r\n1\r\nc\r\n0\r\nHost: b.example.com\r\n\r\n"),
    SAMPLE("GET / HTTP/1.1\r\nHost: a.example.com\r\nConnection: upgrade\r\nUpgrade: "
           "websocket\r\n\r\n"),
    SAMPLE("HEAD / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"),
    { 0 },
};

typedef struct {
    Authority authority;
    Buffer body;
    Buffer written;
    size_t unread;
} Passage;

static bool pass(Bytes input, Passage *out)
{
    const Injection injection = { { { "X-Key", "secret" } }, .count = 1 };
    __attribute__((cleanup(parser_free))) Parser request;
    Bytes piece = { 0 };

    parser_init(&request);
    if (parser_head(&request, &input) != PARSE_DONE ||
        !request_authority(&request, &out->authority))
        return false;
    request_add_head(&out->written, &request, &injection);
    do {
        if (parser_body(&request, &input, &piece) != PARSE_DONE)
            return false;
        request_add_body(&out->written, &request, piece);
        buffer_add(&out->body, piece.data, piece.len);
    } while (piece.len);
    out->unread = input.len;
    return true;
}

static size_t count_lines(const Buffer *message, const char *start)
{
    const char *text = buffer_text(message);
    const char *end = strstr(text, "\r\n\r\n");
    size_t count = 0;

    for (const char *at = text; (at = strcasestr(at + 1, start)) && at < end;)
        count++;
    return count;
}

static bool is_same(const Buffer *a, const Buffer *b)
{
    return a->len == b->len && memcmp(buffer_text(a), buffer_text(b), a->len) == 0;
}

/* What the upstream gets is one whole request, for the host that was judged, with the same body. */
static void check(Bytes input, const Passage *first, Passage *second)
{
    REQUIRE(opening_of(input) == OPENING_HTTP || !memmem(input.data, input.len, "HTTP/", 5) ||
            !*first->authority.name);
    REQUIRE(count_lines(&first->written, "\nHost:") <= 1);
    REQUIRE(count_lines(&first->written, "\nX-Key:") == 1);
    /* The added header may take it past a limit. */
    if (first->written.len > HTTP_TARGET_MAX ||
        count_lines(&first->written, "\n") > HTTP_HEADERS_MAX)
        return;
    REQUIRE(pass(buffer_bytes(&first->written), second) && !second->unread);
    REQUIRE(text_equal(first->authority.name, second->authority.name));
    REQUIRE(is_same(&first->body, &second->body));
}

bool target_run(Bytes input)
{
    Opening opening = opening_of((Bytes){ input.data, input.len / 3 });
    Passage passages[2] = { 0 };
    bool is_accepted = pass(input, &passages[0]);

    REQUIRE(opening <= OPENING_TEXT_SO_FAR || opening == opening_of(input));
    if (is_accepted)
        check(input, &passages[0], &passages[1]);
    for (size_t i = 0; i < COUNT_OF(passages); i++) {
        buffer_free(&passages[i].body);
        buffer_free(&passages[i].written);
    }
    return is_accepted;
}
