#include "../unit.h"

#include <openssl/evp.h>
#include <string.h>

#include "api/space/session_socket.h"

static void each_type_has_its_fields(void **state)
{
    const struct {
        const char *text;
        ClientFrame frame;
    } cases[] = {
        { "{\"type\":\"attach\",\"token\":\"t\"}",
          { .type = FRAME_ATTACH, .seq = -1, .data.len = 1 } },
        { "{\"seq\":0,\"data_base64\":\"\",\"type\":\"input\"}", { .type = FRAME_INPUT } },
        { "{\"type\":\"signal\",\"seq\":2,\"signal\":64}",
          { .type = FRAME_SIGNAL, .seq = 2, .signal = 64 } },
        { "{\"type\":\"close_stdin\",\"seq\":3}", { .type = FRAME_CLOSE_STDIN, .seq = 3 } },
        { "{\"type\":\"heartbeat\",\"seq\":4,\"new\":[1]}", { .type = FRAME_HEARTBEAT, .seq = 4 } },
        { "{\"type\":\"resize\",\"cols\":1,\"rows\":65535}",
          { .type = FRAME_RESIZE, .seq = -1, .cols = 1, .rows = 65535 } },
        { "{\"type\":\"resize\",\"cols\":1,\"rows\":65536}", { .type = FRAME_RESIZE, .seq = -1 } },
        { "{\"type\":\"close\"}", { .type = FRAME_CLOSE, .seq = -1 } },
    };
    AUTO_CLIENT_FRAME ClientFrame frame = { 0 };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const ClientFrame *expected = &cases[i].frame;
        assert_true(client_frame_parse(bytes_of_text(cases[i].text), &frame, NULL));
        assert_int_equal(frame.type, expected->type);
        assert_int_equal(frame.seq, expected->seq);
        assert_int_equal(frame.signal, expected->signal);
        assert_int_equal(frame.cols, expected->cols);
        assert_int_equal(frame.rows, expected->rows);
        assert_int_equal(frame.data.len, expected->data.len);
    }
}

static void assert_refused(const char *text, const char *cause)
{
    AUTO_CLIENT_FRAME ClientFrame frame = { 0 };
    AUTO_ERROR Error *error = NULL;

    assert_false(client_frame_parse(bytes_of_text(text), &frame, &error));
    if (!strstr(error->text, cause))
        fail_msg("%s gave: %s", text, error->text);
}

static void a_refusal_names_the_cause(void **state)
{
    static const char *const not_base64[] = { "a",        "YQ",       "YQ=",     "Y Q==",
                                              "YQ==YQ==", "=YQ=",     "-_-_",    "====",
                                              "Y===",     "YQ==    ", "    YQ==" };
    AUTO_BUFFER Buffer crowded = { 0 };

    (void)state;
    assert_refused("", "JSON object");
    assert_refused("[]", "JSON object");
    assert_refused("{}", "type");
    assert_refused("{\"type\":\"stdout\"}", "type");
    assert_refused("{\"type\":\"attach\"}", "token");
    assert_refused("{\"type\":\"heartbeat\"}", "seq");
    assert_refused("{\"type\":\"heartbeat\",\"seq\":-1}", "seq");
    assert_refused("{\"type\":\"signal\",\"seq\":1,\"signal\":0}", "signal");
    assert_refused("{\"type\":\"signal\",\"seq\":1,\"signal\":65}", "signal");
    for (size_t i = 0; i < COUNT_OF(not_base64); i++) {
        AUTO_FREE char *text =
            xasprintf("{\"type\":\"input\",\"seq\":1,\"data_base64\":\"%s\"}", not_base64[i]);
        assert_refused(text, "base64");
    }
    for (int i = 0; i < 300; i++)
        buffer_add_text(&crowded, "[");
    assert_refused(buffer_text(&crowded), "values");
}

static void input_decodes_to_what_was_encoded(void **state)
{
    AUTO_CLIENT_FRAME ClientFrame frame = { 0 };
    uint8_t data[300];
    uint8_t encoded[sizeof data / 3 * 4 + 1];
    uint64_t seed = 1;

    (void)state;
    for (size_t len = 0; len <= sizeof data; len++) {
        for (size_t i = 0; i < len; i++)
            data[i] = (uint8_t)seeded_next(&seed);
        EVP_EncodeBlock(encoded, data, (int)len);
        AUTO_FREE char *text =
            xasprintf("{\"type\":\"input\",\"seq\":1,\"data_base64\":\"%s\"}", encoded);
        assert_true(client_frame_parse(bytes_of_text(text), &frame, NULL));
        assert_int_equal(frame.data.len, len);
        assert_memory_equal(frame.data.data, data, len);

        /* Every cut leaves something that is not a frame. */
        Bytes cut = { (const uint8_t *)text, seeded_below(&seed, strlen(text)) };
        assert_false(client_frame_parse(cut, &frame, NULL));
    }
}

static void only_the_frames_own_member_is_its_data(void **state)
{
    static const char *const members[] = {
        "\"data_base64\": \"b2s/\"",
        "\"data_base64\"\n:\t\"b2s/\"",
        "\"data_base64\":\"b2s\\/\"",
        "\"a\":{\"data_base64\":\"bm8=\"},\"data_base64\":\"b2s/\"",
        "\"a\":{\"data_base64\":\"bm8=\"},\"data_\\u0062ase64\":\"b2s/\"",
        "\"data_base64\":\"bm8=\",\"data_base64\":\"b2s/\"",
        "\"a\":\"data_base64\",\"data_base64\":\"b2s/\"",
    };
    AUTO_CLIENT_FRAME ClientFrame frame = { 0 };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        AUTO_FREE char *text = xasprintf("{\"type\":\"input\",%s,\"seq\":1}", members[i]);
        assert_true(client_frame_parse(bytes_of_text(text), &frame, NULL));
        assert_string_equal(frame.data.data, "ok?");
    }
    assert_refused("{\"type\":\"input\",\"seq\":1,\"a\":{\"data_base64\":\"bm8=\"}}",
                   "data_base64");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_type_has_its_fields),
        cmocka_unit_test(a_refusal_names_the_cause),
        cmocka_unit_test(input_decodes_to_what_was_encoded),
        cmocka_unit_test(only_the_frames_own_member_is_its_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
