#include <string.h>

#include "../unit.h"
#include "http/reply_parser.h"
#include "http/server.h"

#define OK "HTTP/1.1 200 OK\r\n"
#define CHUNKED OK "Transfer-Encoding: chunked\r\n\r\n"

typedef struct {
    ReplyEvent end;
    int status; /* 0 without a head */
    Buffer body;
} Outcome;

static void check_headers(const ReplyParser *parser)
{
    HttpPair headers[HTTP_HEADERS_MAX];
    size_t count = reply_parser_headers(parser, headers);

    for (size_t i = 0; i < count; i++) {
        assert_true(*headers[i].key);
        assert_null(strpbrk(headers[i].key, "\r\n :"));
        assert_null(strpbrk(headers[i].value, "\r\n"));
    }
}

/* In pieces of random sizes, or with no seed in one. */
static Outcome parse(Bytes text, bool is_to_head, uint64_t *seed)
{
    AUTO_REPLY_PARSER ReplyParser *parser = reply_parser_new(is_to_head);
    Outcome outcome = { 0 };
    Bytes in = { text.data, 0 };
    Bytes piece;

    while (outcome.end != REPLY_END && outcome.end != REPLY_BROKEN) {
        size_t to_come = (size_t)(text.data + text.len - in.data) - in.len;
        outcome.end = reply_parser_next(parser, &in, !to_come, &piece);
        if (outcome.end == REPLY_NEEDS_MORE) {
            assert_true(to_come > 0 && in.len <= 4 * KIB);
            size_t step = seed ? 1 + seeded_below(seed, 9) : to_come;
            in.len += MIN_OF(step, to_come);
        } else if (outcome.end == REPLY_HEAD) {
            assert_int_equal(outcome.status, 0);
            outcome.status = reply_parser_status(parser);
            check_headers(parser);
        } else if (outcome.end == REPLY_DATA) {
            buffer_add(&outcome.body, piece.data, piece.len);
        }
    }
    assert_true((outcome.end == REPLY_BROKEN) == (reply_parser_problem(parser) != NULL));
    return outcome;
}

static const struct {
    const char *text;
    int status;
    const char *body;
    ReplyEvent end;
} cases[] = {
    { OK "Content-Length: 2\r\n\r\nhi", 200, "hi", REPLY_END },
    { OK "Content-Length: 2\r\n\r\nhi" OK "\r\nsmuggled", 200, "hi", REPLY_END },
    { OK "Content-Length: 0\r\nEmpty:\r\n\r\n", 200, "", REPLY_END },
    { "HTTP/1.0 404 Gone away\r\n\r\nto the end", 404, "to the end", REPLY_END },
    { "HTTP/1.1 200\r\n\r\n", 200, "", REPLY_END },
    { CHUNKED "2;a=b\r\nhi\r\n1\r\n!\r\n0\r\nA: b\r\n\r\njunk", 200, "hi!", REPLY_END },
    { "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nA: b\r\n\r\n" OK "\r\nhi", 200, "hi",
      REPLY_END },
    { "HTTP/1.1 204 None\r\nContent-Length: 2\r\n\r\nhi", 204, "", REPLY_END },
    { "HTTP/1.1 304 Same\r\nTransfer-Encoding: chunked\r\n\r\n", 304, "", REPLY_END },
    { "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nraw", 101, "",
      REPLY_END },

    { OK "Content-Length: 3\r\n\r\nhi", 200, "hi", REPLY_BROKEN },
    { CHUNKED "2\r\nhi\r\n", 200, "hi", REPLY_BROKEN },
    { CHUNKED "2\r\nhi!!0\r\n\r\n", 200, "hi", REPLY_BROKEN },
    { CHUNKED "2\nhi\r\n0\r\n\r\n", 200, "", REPLY_BROKEN },
    { CHUNKED "-2\r\nhi\r\n0\r\n\r\n", 200, "", REPLY_BROKEN },
    { CHUNKED "10000000000000000\r\nhi", 200, "", REPLY_BROKEN },

    { "", 0, "", REPLY_BROKEN },
    { OK "A: b\r\n", 0, "", REPLY_BROKEN },
    { "SSH-2.0-server\r\n\r\n", 0, "", REPLY_BROKEN },
    { "HTTP/2.0 200 OK\r\n\r\n", 0, "", REPLY_BROKEN },
    { "HTTP/1.1 099 Low\r\n\r\n", 0, "", REPLY_BROKEN },
    { "HTTP/1.1 600 High\r\n\r\n", 0, "", REPLY_BROKEN },
    { "HTTP/1.1 100 Continue\r\n\r\n", 0, "", REPLY_BROKEN },
    { OK "A: b\nSet-Cookie: c\r\n\r\n", 0, "", REPLY_BROKEN },
    { OK "A: b\rSet-Cookie: c\r\n\r\n", 0, "", REPLY_BROKEN },
    { OK "A: b\r\n folded\r\n\r\n", 0, "", REPLY_BROKEN },
    { OK "Set-Cookie : c\r\n\r\n", 0, "", REPLY_BROKEN },
    { OK "Content-Length: 1\r\nContent-Length: 2\r\n\r\nhi", 0, "", REPLY_BROKEN },
    { OK "Content-Length: +2\r\n\r\nhi", 0, "", REPLY_BROKEN },
    { OK "Content-Length:\r\n\r\nhi", 0, "", REPLY_BROKEN },
    { OK "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 0, "", REPLY_BROKEN },
    { OK "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 0, "", REPLY_BROKEN },
};

static void each_case_reads_the_same_however_it_is_split(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (size_t i = 0; i < 20 * COUNT_OF(cases); i++) {
        size_t at = i % COUNT_OF(cases);
        Outcome got = parse(bytes_of_text(cases[at].text), false, i == at ? NULL : &seed);
        if (got.end != cases[at].end || got.status != cases[at].status ||
            !text_equal(buffer_text(&got.body), cases[at].body))
            fail_msg("%s: event %d, status %d, body %s", cases[at].text, got.end, got.status,
                     buffer_text(&got.body));
        buffer_free(&got.body);
    }
}

static void a_reply_to_head_has_no_body(void **state)
{
    (void)state;
    Outcome got = parse(bytes_of_text(OK "Content-Length: 9\r\n\r\nhi"), true, NULL);
    assert_int_equal(got.end, REPLY_END);
    assert_int_equal(got.body.len, 0);
}

static ReplyEvent end_of_repeated(const char *before, const char *part, int times,
                                  const char *after)
{
    AUTO_BUFFER Buffer text = { 0 };

    buffer_add_text(&text, before);
    for (int i = 0; i < times; i++)
        buffer_add_text(&text, part);
    buffer_add_text(&text, after);
    Outcome got = parse(buffer_bytes(&text), false, NULL);
    buffer_free(&got.body);
    return got.end;
}

static void limits_hold_at_their_edges(void **state)
{
    const char *interim = "HTTP/1.1 102 Wait\r\n\r\n";
    int fill = HTTP_HEAD_MAX - (int)strlen(OK "A: \r\n\r\n");

    (void)state;
    for (int over = 0; over <= 1; over++) {
        ReplyEvent wanted = over ? REPLY_BROKEN : REPLY_END;
        assert_int_equal(end_of_repeated("", interim, REPLY_INTERIM_MAX + over, OK "\r\n"), wanted);
        assert_int_equal(end_of_repeated(OK, "A: b\r\n", HTTP_HEADERS_MAX + over, "\r\n"), wanted);
        assert_int_equal(end_of_repeated(OK "A: ", "b", fill + over, "\r\n\r\n"), wanted);
    }
    assert_int_equal(end_of_repeated(CHUNKED "0;", "a", 5000, "\r\n\r\n"), REPLY_BROKEN);
    assert_int_equal(end_of_repeated(CHUNKED "0\r\n", "A: b\r\n", 20000, "\r\n"), REPLY_BROKEN);
}

static void damaged_replies_read_the_same_however_they_are_split(void **state)
{
    static const char letters[] = "\r\n\0 :;0f\t\xff";
    uint64_t seed = 2;

    (void)state;
    for (int round = 0; round < 20000; round++) {
        AUTO_FREE char *text = xstrdup(cases[seeded_below(&seed, 10)].text);
        Bytes bytes = bytes_of_text(text);
        for (size_t left = 1 + seeded_below(&seed, 2); left > 0; left--)
            text[seeded_below(&seed, MAX_OF(bytes.len, 1))] =
                letters[seeded_below(&seed, sizeof letters - 1)];

        Outcome whole = parse(bytes, false, NULL);
        Outcome split = parse(bytes, false, &seed);
        assert_int_equal(whole.end, split.end);
        assert_int_equal(whole.status, split.status);
        assert_int_equal(whole.body.len, split.body.len);
        assert_memory_equal(buffer_text(&whole.body), buffer_text(&split.body), whole.body.len);
        buffer_free(&whole.body);
        buffer_free(&split.body);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_case_reads_the_same_however_it_is_split),
        cmocka_unit_test(a_reply_to_head_has_no_body),
        cmocka_unit_test(limits_hold_at_their_edges),
        cmocka_unit_test(damaged_replies_read_the_same_however_they_are_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
