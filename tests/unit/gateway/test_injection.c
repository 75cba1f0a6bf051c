#include "../unit.h"
#include "gateway/injection.h"

static json_t *rules_with(const char *prefix, const char *value)
{
    return json_pack("[{ss ss si ss? s[s] s[{ss ss?}]}]", "rule_id", "r", "host", "a.example.com",
                     "port", 443, "path_prefix", prefix, "methods", "GET", "headers", "name",
                     "X-Key", "value", value);
}

static const Target agreeing = { .port = 443, .name = "a.example.com", .name_agrees = true };

static void a_prefix_matches_whole_segments_of_plain_paths(void **state)
{
    static const struct {
        const char *prefix;
        const char *target;
        bool matches;
    } cases[] = {
        { "/v1", "/v1", true },        { "/v1", "/v1?a=/../%", true },
        { "/v1", "/v1/a.b/", true },   { "/v1/", "/v1/a", true },
        { "/", "/a", true },           { NULL, "/a/../%2f", true },
        { "/v1", "/v10", false },      { "/v1/", "/v1", false },
        { "/v1", "/v1/..", false },    { "/v1", "/v1/./a", false },
        { "/v1", "/v1/.../a", false }, { "/v1", "/v1/%2e%2e", false },
        { "/v1", "/v1/..;/a", false }, { "/v1", "/v1//a", false },
        { "/v1", "/v1/a\\..", false }, { "/", "/a/../b", false },
        { NULL, "*", false },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_JSON json_t *rules = rules_with(cases[i].prefix, "secret");
        if (injection_find(rules, &agreeing, "GET", cases[i].target).count != cases[i].matches)
            fail_msg("%s under %s", cases[i].target, cases[i].prefix);
    }
}

static void name_address_port_and_method_must_all_fit(void **state)
{
    AUTO_JSON json_t *rules = rules_with(NULL, "secret");
    Target others[] = { agreeing, agreeing, agreeing, agreeing };

    (void)state;
    others[0].name_agrees = false;
    others[1].name = "b.a.example.com";
    others[2].name = NULL;
    others[3].port = 8443;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_int_equal(injection_find(rules, &others[i], "GET", "/").count, 0);
    assert_int_equal(injection_find(rules, &agreeing, "POST", "/").count, 0);
}

static void a_value_that_is_missing_or_would_split_the_head_is_unavailable(void **state)
{
    static const char *const values[] = { NULL, "", "a\r\nHost: b", "a\n" };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        AUTO_JSON json_t *rules = rules_with(NULL, values[i]);
        Injection injection = injection_find(rules, &agreeing, "GET", "/");
        assert_int_equal(injection.count, 0);
        assert_string_equal(injection.unavailable, "r");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prefix_matches_whole_segments_of_plain_paths),
        cmocka_unit_test(name_address_port_and_method_must_all_fit),
        cmocka_unit_test(a_value_that_is_missing_or_would_split_the_head_is_unavailable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
