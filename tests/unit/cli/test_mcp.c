#include "../unit.h"

#include <string.h>

#include "cli/mcp/excerpt.h"
#include "cli/mcp/protocol.h"

/* Undoes \xNN. The inputs have no backslash of their own. */
static void add_unescaped(const char *text, const char *end, Buffer *out)
{
    while (text < end) {
        AUTO_FREE char *digits = *text == '\\' ? xstrndup(text + 2, 2) : NULL;
        buffer_add_number(out, 1, digits ? strtoul(digits, NULL, 16) : (uint8_t)*text);
        text += digits ? 4 : 1;
    }
}

static void check_excerpt(Bytes whole, const char *text, size_t budget)
{
    const char *end = text + strlen(text);
    const char *gap = strstr(text, "\n[... ") ?: end;
    const char *after = *gap ? strstr(gap, "...]\n") + strlen("...]\n") : end;
    size_t left_out = *gap ? strtoul(gap + strlen("\n[... "), NULL, 10) : 0;
    AUTO_JSON json_t *as_utf8 = json_string(text);
    AUTO_BUFFER Buffer head = { 0 };
    AUTO_BUFFER Buffer tail = { 0 };
    Bytes all = whole;

    assert_non_null(as_utf8);
    assert_true((size_t)(gap - text + (end - after)) <= budget);
    assert_int_equal(left_out > 0, readable_take(&all, SIZE_MAX, NULL) > budget);
    add_unescaped(text, gap, &head);
    add_unescaped(after, end, &tail);
    assert_int_equal(head.len + left_out + tail.len, whole.len);
    assert_memory_equal(buffer_text(&head), whole.data, head.len);
    assert_memory_equal(buffer_text(&tail), whole.data + whole.len - tail.len, tail.len);
}

static void an_excerpt_accounts_for_every_byte(void **state)
{
    static const char *const atoms[] = { "a",    "line\n", "\xc3\xa9", "\xf0\x9f\x98\x80",
                                         "\xff", "\x1b",   "\xc2\x85", "\xe2\x82" };
    uint64_t seed = 1;

    (void)state;
    for (int round = 0; round < 2000; round++) {
        AUTO_EXCERPT Excerpt excerpt = { .limit = 40 + seeded_below(&seed, 100) };
        size_t budget = excerpt.limit - seeded_below(&seed, excerpt.limit / 2);
        AUTO_BUFFER Buffer whole = { 0 };
        AUTO_BUFFER Buffer text = { 0 };
        Bytes piece;

        for (size_t left = 1 + seeded_below(&seed, round % 2 ? 40 : 400); left; left--)
            buffer_add_text(&whole, atoms[seeded_below(&seed, COUNT_OF(atoms))]);
        for (Bytes rest = buffer_bytes(&whole); rest.len;) {
            assert_true(bytes_take(&rest, 1 + seeded_below(&seed, rest.len), &piece));
            excerpt_add(&excerpt, piece);
        }
        assert_true(excerpt.head.len + excerpt.tail.len <= 3 * excerpt.limit);
        excerpt_render(&excerpt, budget, &text);
        check_excerpt(buffer_bytes(&whole), buffer_text(&text), budget);
    }
}

static void a_damaged_call_is_a_call_or_gets_a_whole_reply(void **state)
{
    static const char call[] = "{\"jsonrpc\":\"2.0\",\"id\":12,\"method\":\"tools/"
                               "call\",\"params\":{\"name\":\"run_command\","
                               "\"arguments\":{\"sandbox_id\":\"s\",\"command\":\"ls\",\"timeout_"
                               "seconds\":100,\"env\":{\"A\":\"b\"}}}}";
    static const char marks[] = "{}[]\":,0e.-\\ x\xff";
    Offer offer = { .instructions = "" };
    size_t kinds[MESSAGE_CANCEL + 1] = { 0 };
    uint64_t seed = 2;

    (void)state;
    for (int round = 0; round < 5000; round++) {
        AUTO_FREE char *line = xstrdup(call);
        line[seeded_below(&seed, sizeof call - 1)] = marks[seeded_below(&seed, sizeof marks - 1)];
        AUTO_MESSAGE Message message = protocol_read(&offer, bytes_of_text(line));

        kinds[message.kind]++;
        if (message.kind == MESSAGE_ANSWERED) {
            assert_non_null(json_object_get(message.reply, "id"));
            assert_non_null(json_get_text(json_object_get(message.reply, "error"), "message"));
        } else if (message.kind == MESSAGE_CALL) {
            AUTO_ERROR Error *failure = NULL;
            AUTO_JSON json_t *checked =
                tool_check_arguments(message.tool, message.arguments, &failure);
            assert_true(failure || (json_get_text(checked, "command") &&
                                    json_get_int(checked, "timeout_seconds") > 0));
        }
    }
    assert_true(kinds[MESSAGE_ANSWERED] && kinds[MESSAGE_CALL]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_excerpt_accounts_for_every_byte),
        cmocka_unit_test(a_damaged_call_is_a_call_or_gets_a_whole_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
