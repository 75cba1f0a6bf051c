#include <ctype.h>
#include <string.h>

#include "../unit.h"
#include "api/ports/domain.h"
#include "api/ports/filter.h"

#define HEX "0123456789abcdef0123456789abcdef"
#define OWN_CLUSTER "Origin-Agent-Cluster: ?1\r\n"

static bool holds_secret(void *context, const char *text)
{
    (void)context;
    return strstr(text, "SECRET") != NULL;
}

static const Filter by_name = { .holds_credential = holds_secret, .port = 80 };
static const Filter by_path = { .holds_credential = holds_secret, .port = 80, .prefix = "/p" };

static void add_line(void *out, const char *name, const char *value)
{
    buffer_printf(out, "%s: %s\r\n", name, value);
}

static void requests_lose_what_is_berths(void **state)
{
    HttpPair headers[] = {
        { "Authorization", "Bearer SECRET" },
        { "Authorization", "Basic dTpTRUNSRVQ=" },
        { "Authorization", "Bearer its-own" },
        { "Referer", "/?t=%53ECRET" },
        { "Cookie", "a=1; berth_port=x;b=SECRET; __Host-berth_port=y; c=2" },
        { "Cookie", "berth_console=x" },
        { "Sec-WebSocket-Protocol", "chat, SECRET,v2" },
        { "Berth-Token", "x" },
        { "X_Forwarded_For", "x" },
        { "Connection", "close, x-hop" },
        { "X-Hop", "x" },
        { "Content-Length", "1" },
        { "X-Hopeful", "kept" },
    };
    AUTO_BUFFER Buffer out = { 0 };

    (void)state;
    filter_request(&by_name, (Headers){ headers, COUNT_OF(headers) }, &out);
    assert_string_equal(buffer_text(&out),
                        "Authorization: Bearer its-own\r\nCookie: a=1; c=2\r\n"
                        "Sec-WebSocket-Protocol: chat, v2\r\nX-Hopeful: kept\r\n");
}

static void queries_keep_their_spelling(void **state)
{
    static const char *const cases[][2] = {
        { NULL, "" },
        { "", "?" },
        { "a=%2f+&&b", "?a=%2f+&&b" },
        { "berth_token=x", "" },
        { "k=SECRET&token=own&j=SEC%52ET", "?token=own" },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUFFER Buffer out = { 0 };
        filter_query(&by_name, cases[i][0], &out);
        assert_string_equal(buffer_text(&out), cases[i][1]);
    }
}

static void cookies_stay_with_their_host(void **state)
{
    HttpPair headers[] = {
        { "Set-Cookie", "a=1; dOmAiN = example.net;Path=/; Domain=.x; HttpOnly" },
        { "Set-Cookie", "berth_port=x" },
        { "Set-Cookie", "= __Host-berth_port=x" },
        { "Clear-Site-Data", "\"cookies\"" },
        { "Origin-Agent-Cluster", "?0" },
        { "Location", "/next" },
    };
    AUTO_BUFFER Buffer out = { 0 };

    (void)state;
    filter_reply(&by_name, (Headers){ headers, COUNT_OF(headers) }, add_line, &out);
    assert_string_equal(buffer_text(&out),
                        OWN_CLUSTER "Set-Cookie: a=1; Path=/; HttpOnly\r\nLocation: /next\r\n");
}

static void redirects_stay_under_the_prefix(void **state)
{
    static char *const cases[][2] = {
        { "/v1/sandboxes", "/p/v1/sandboxes" },
        { "http://localhost:80/a", "/p/a" },
        { "http://localhost:8000/a", "http://localhost:8000/a" },
        { "//example.com/", "//example.com/" },
        { "next", "next" },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUFFER Buffer out = { 0 };
        AUTO_FREE char *wanted = xasprintf("Location: %s\r\n", cases[i][1]);
        filter_reply(&by_path, (Headers){ &(HttpPair){ "Location", cases[i][0] }, 1 }, add_line,
                     &out);
        assert_string_equal(strstr(buffer_text(&out), "Location"), wanted);
    }
}

static HttpPair random_header(uint64_t *seed)
{
    static const char *const names[] = { "cookie",
                                         "set-cookie",
                                         "authorization",
                                         "connection",
                                         "sec-websocket-protocol",
                                         "transfer-encoding",
                                         "x-other" };
    static const char *const words[] = {
        "SECRET", ";", ",",  " ",        "\t",      "=",
        "a",      "%", "\"", "Domain=x", "x-other", "content-security-policy"
    };
    char *name = xstrdup(names[seeded_below(seed, COUNT_OF(names))]);
    Buffer value = { 0 };

    for (char *letter = name; *letter; letter++)
        *letter = (char)(seeded_below(seed, 2) ? toupper(*letter) : *letter);
    for (size_t left = seeded_below(seed, 8); left > 0; left--)
        buffer_add_text(&value, words[seeded_below(seed, COUNT_OF(words))]);
    return (HttpPair){ name, buffer_take_text(&value) };
}

static void check_cookie(void *context, const char *name, const char *value)
{
    (void)context;
    if (strcasecmp(name, "set-cookie") != 0)
        return;
    for (const char *at = value; (at = strchr(at, ';')); at++)
        assert_null(text_after(at + 1 + strspn(at + 1, " \t"), "Domain"));
}

static void no_mix_of_headers_gets_past(void **state)
{
    uint64_t seed = 3;

    (void)state;
    for (int round = 0; round < 5000; round++) {
        AUTO_BUFFER Buffer request = { 0 };
        AUTO_BUFFER Buffer reply = { 0 };
        HttpPair items[4];
        Headers headers = { items, COUNT_OF(items) };

        for (size_t i = 0; i < headers.count; i++)
            items[i] = random_header(&seed);
        filter_request(&by_path, headers, &request);
        filter_reply(&by_path, headers, add_line, &reply);
        filter_reply(&by_name, headers, check_cookie, NULL);
        assert_null(strstr(buffer_text(&request), "SECRET"));
        assert_null(strcasestr(buffer_text(&request), "transfer-encoding:"));
        assert_non_null(text_after(buffer_text(&reply), "Content-Security-Policy: sandbox "));
        assert_null(strcasestr(buffer_text(&reply), "set-cookie:"));
        assert_null(strcasestr(buffer_text(&reply), "connection:"));
        for (size_t i = 0; i < headers.count; i++) {
            free(items[i].key);
            free(items[i].value);
        }
    }
}

static void host_names_have_one_reading(void **state)
{
    static const char *const covered_only[] = {
        "example.net",
        "www.example.net.",
        "0-" HEX ".example.net",
        "080-" HEX ".example.net",
        "65536-" HEX ".example.net",
        "-" HEX ".example.net",
        "80-" HEX "0.example.net",
        "80-" HEX ".a.example.net",
        "80-" HEX ".example.net:1@example.com",
    };
    int64_t port;
    Id id;

    (void)state;
    assert_true(domain_set("Example.NET.", NULL));
    assert_true(domain_parse("65535-" HEX ".EXAMPLE.net.:8080", domain_name(), &port, &id));
    assert_int_equal(port, 65535);
    assert_string_equal(id.text, "01234567-89ab-cdef-0123-456789abcdef");
    for (size_t i = 0; i < COUNT_OF(covered_only); i++) {
        assert_true(domain_covers(covered_only[i], domain_name()));
        assert_false(domain_parse(covered_only[i], domain_name(), &port, &id));
    }
    assert_false(domain_covers("myexample.net", domain_name()) ||
                 domain_covers("[::1]:80", domain_name()) || domain_covers(NULL, domain_name()));
}

static void the_domain_is_apart_from_the_api(void **state)
{
    static const char *const bad[] = {
        "",       "localhost", "10.0.0.1",       "*.example.net",
        "a..net", "-a.net",    "example.net:80", "http://example.net"
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(domain_set(bad[i], NULL));
    assert_true(domain_set("run.example.net", NULL));
    assert_false(domain_check_apart("RUN.example.net:443", NULL));
    assert_false(domain_check_apart("api.run.example.net", NULL));
    assert_false(domain_check_apart("example.net", NULL));
    assert_true(domain_check_apart("api.example.com", NULL));
    assert_true(domain_set("berth.localhost", NULL) && domain_check_apart("localhost", NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_lose_what_is_berths),
        cmocka_unit_test(queries_keep_their_spelling),
        cmocka_unit_test(cookies_stay_with_their_host),
        cmocka_unit_test(redirects_stay_under_the_prefix),
        cmocka_unit_test(no_mix_of_headers_gets_past),
        cmocka_unit_test(host_names_have_one_reading),
        cmocka_unit_test(the_domain_is_apart_from_the_api),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
