#include "base/unix_socket.h"
#include "runtime/firecracker_api.h"
#include "scratch.h"

#define REFUSAL "HTTP/1.1 400 \r\nServer: Firecracker API\r\nContent-Length: 2\r\n\r\n{}"

static ReplyResult parse(Bytes reply)
{
    int status;
    Bytes body;
    return firecracker_parse_reply(reply, &status, &body);
}

static void a_reply_is_whole_at_its_last_byte(void **state)
{
    Bytes reply = bytes_of_text(REFUSAL);
    int status;
    Bytes body;

    (void)state;
    for (size_t len = 0; len < reply.len; len++)
        assert_int_equal(parse((Bytes){ reply.data, len }), REPLY_PARTIAL);
    assert_int_equal(firecracker_parse_reply(reply, &status, &body), REPLY_WHOLE);
    assert_int_equal(status, 400);
    assert_int_equal(body.len, 2);
    assert_memory_equal(body.data, "{}", 2);

    reply = bytes_of_text("HTTP/1.1 204 \r\nConnection: keep-alive\r\n\r\n");
    assert_int_equal(firecracker_parse_reply(reply, &status, &body), REPLY_WHOLE);
    assert_int_equal(status, 204);
    assert_int_equal(body.len, 0);
}

static void what_is_not_http_or_too_long_is_damage(void **state)
{
    static const char *const replies[] = {
        "\r\n\r\n",
        "HTTP/1.1\r\n\r\n",
        "HTTP/1.1 OK\r\n\r\n",
        "SMTP 200 \r\n\r\n",
        "HTTP/1.1 200 \r\nContent-Length: -1\r\n\r\n",
        "HTTP/1.1 200 \r\nContent-Length: 65537\r\n\r\n",
    };
    AUTO_FREE uint8_t *endless = xcalloc(FIRECRACKER_REPLY_MAX, 1);

    (void)state;
    for (size_t i = 0; i < COUNT_OF(replies); i++)
        assert_int_equal(parse(bytes_of_text(replies[i])), REPLY_DAMAGED);
    assert_int_equal(parse((Bytes){ endless, FIRECRACKER_REPLY_MAX }), REPLY_DAMAGED);
}

static void a_body_lies_within_any_reply(void **state)
{
    static const char letters[] = "\r\n 09:";

    (void)state;
    for (uint64_t round = 0, seed = 1; round < 20000; round++) {
        uint8_t reply[] = REFUSAL;
        int status;
        Bytes body;
        for (int i = 0; i < 2; i++)
            reply[seeded_below(&seed, sizeof reply)] =
                (uint8_t)letters[seeded_below(&seed, sizeof letters)];

        if (firecracker_parse_reply((Bytes){ reply, sizeof reply }, &status, &body) == REPLY_WHOLE)
            assert_true(body.data > reply && body.data + body.len <= reply + sizeof reply);
    }
}

static void only_a_socket_is_dialled_and_never_through_a_link(void **state)
{
    char path[] = "/tmp/berth-scratch-XXXXXX";
    AUTO_CLOSE int dir = file_open(AT_FDCWD, mkdtemp(path), O_RDONLY | O_DIRECTORY, NULL);
    AUTO_CLOSE int listener = unix_listen_at(dir, "socket", NULL);

    (void)state;
    assert_true(listener >= 0);
    assert_int_equal(symlinkat("socket", dir, "link"), 0);
    AUTO_CLOSE int direct = firecracker_dial(dir, "socket", NULL);
    assert_true(direct >= 0);
    assert_int_equal(firecracker_dial(dir, "link", NULL), -1);
    assert_int_equal(firecracker_dial(dir, "missing", NULL), -1);
    assert_true(tree_remove(AT_FDCWD, path, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_is_whole_at_its_last_byte),
        cmocka_unit_test(what_is_not_http_or_too_long_is_damage),
        cmocka_unit_test(a_body_lies_within_any_reply),
        cmocka_unit_test(only_a_socket_is_dialled_and_never_through_a_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
