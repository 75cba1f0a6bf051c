#include "api/call.h"
#include "api/page.h"
#include "http/stream.h"
#include "served.h"

#define KEY served.credentials.api_key
#define UUID "0190a5b2-7c3d-7e4f-8a1b-2c3d4e5f6a7b"

static bool post_thing(ApiCall *call, Error **err)
{
    static const char *const colors[] = { "red", "blue", NULL };
    const char *name = "";
    int64_t count = 3;
    int64_t time = 0;
    bool flag = true;
    int color = 0;
    Fields body;
    Fields size;

    return api_body(call, &body, err) &&
           field_text(&body, "name", FIELD_REQUIRED, 1, 4, &name, err) &&
           field_object(&body, "size", FIELD_OPTIONAL, &size, err) &&
           fields_strict(&size, (const char *const[]){ "count", NULL }, err) &&
           field_int(&size, "count", FIELD_OPTIONAL, 1, 9, &count, err) &&
           field_bool(&body, "flag", FIELD_OPTIONAL, &flag, err) &&
           field_enum(&body, "color", FIELD_OPTIONAL, colors, &color, err) &&
           field_duration(&body, "time", FIELD_OPTIONAL, &time, err) &&
           api_reply(call, 200,
                     json_pack("[sIbiI]", name, (json_int_t)count, flag, color, (json_int_t)time));
}

static bool touch_thing(ApiCall *call, Error **err)
{
    Idempotency idempotency;
    Fields body;
    Id id;

    return api_param_id(call, "id", "thg_", &id, err) && api_body_optional(call, &body, err) &&
           api_idempotency(call, body.object, &idempotency, err) &&
           api_reply(call, 200, json_pack("[ss]", idempotency.scope, idempotency.fingerprint));
}

static bool list_things(ApiCall *call, Error **err)
{
    Page page;

    return api_page(call, "things", &page, err) &&
           api_reply_page(call, &page, json_pack("[is]", (int)page.limit, page.after),
                          *page.after ? NULL : "second");
}

static bool get_events(ApiCall *call, Error **err)
{
    if (api_query(call, "busy")) {
        error_fill(err, ERR_CONFLICT, "busy");
        return error_detail(err, "retryable", "true");
    }
    if (api_query(call, "waking"))
        return error_set(err, ERR_NOT_READY, "waking");
    if (!api_accepts_events(call))
        return api_reply(call, 200, json_pack("[s]", call->caller.org_id.text));
    sse_begin(call->http, 200);
    return error_set(err, ERR_INTERNAL, "broke");
}

static const ApiRoute routes[] = {
    { "POST", "/things", API_MANAGEMENT, API_FLAT, post_thing },
    { "GET", "/things", API_MANAGEMENT, API_FLAT, list_things },
    { "POST", "/things/{id}:touch", API_MANAGEMENT, API_FLAT, touch_thing },
    { "POST", "/things/{id}:{action}", API_MANAGEMENT, API_FLAT, api_unknown_action },
    { "GET", "/sessions/{session_id}/events", API_ATTACH, API_NESTED, get_events },
};

static int set_up(void **state)
{
    (void)state;
    served_start(routes, COUNT_OF(routes));
    return 0;
}

static void failures_are_flat_and_carry_the_request_id(void **state)
{
    AUTO_FREE char *long_url = repeated("GET /", "a", HTTP_TARGET_MAX, "");

    (void)state;
    assert_int_equal(ask_with(NULL, "GET /none", "X-Request-Id:\r\nX-Correlation-Id: a.1\r\n", ""),
                     404);
    assert_string_equal(body_of(served.reply),
                        "{\"code\":\"not_found\",\"message\":\"no such route\",\"request_id\":"
                        "\"a.1\",\"retryable\":false,\"details\":[]}");
    assert_holds(served.reply, "x-request-id: a.1\r\n");
    assert_int_equal(ask_with(NULL, "GET /healthz", "X-Request-Id: a b\r\n", ""), 200);
    assert_holds(served.reply, "x-request-id: req_");

    assert_int_equal(ask(KEY, "PUT /api/v1/things", NULL), 405);
    assert_holds(served.reply, "Allow: POST, GET, HEAD\r\n");
    assert_int_equal(ask(NULL, "GET /v1/things", NULL), 401);
    assert_int_equal(ask(KEY, "POST /v1/things/a:%ff", NULL), 400);
    assert_holds(json_get_text(served.body, "message"), "unknown action");
    assert_int_equal(ask(KEY, long_url, NULL), 414);
    assert_holds(json_get_text(served.body, "request_id"), "req_");
}

static void bodies_are_checked_in_order(void **state)
{
    AUTO_FREE char *large = repeated("{'name':'a'}", " ", API_BODY_MAX - 11, "");
    AUTO_FREE char *deep = repeated("{'a':", "[", 100000, "");
    AUTO_FREE char *wide = repeated("{'a':[", "1,", API_VALUES_MAX, "1]}");
    AUTO_FREE char *brackets = repeated("{'name':'a','b':'\\'", "[", 1000, "'}");

    (void)state;
    assert_int_equal(ask_with(KEY, "POST /v1/things", "", "{}"), 415);
    assert_int_equal(ask(KEY, "POST /v1/things", large), 413);
    assert_int_equal(ask(NULL, "POST /v1/things", large), 401);
    large[API_BODY_MAX] = '\0';
    assert_int_equal(ask(KEY, "POST /v1/things", large), 200);
    assert_int_equal(ask(KEY, "POST /v1/things", deep), 400);
    assert_holds(served.reply, "nests deeper");
    assert_int_equal(ask(KEY, "POST /v1/things", wide), 400);
    assert_int_equal(ask(KEY, "POST /v1/things", brackets), 200);
    assert_int_equal(ask(KEY, "POST /v1/things", ""), 400);
    assert_int_equal(ask(KEY, "POST /v1/things", "{} x"), 400);
    assert_int_equal(ask(KEY, "POST /v1/things", "{'name':'\xff'}"), 400);
    assert_int_equal(ask(KEY, "POST /v1/things", "7"), 422);
}

static void fields_name_their_path(void **state)
{
    static const struct {
        const char *body;
        int status;
        const char *field;
    } cases[] = {
        { "{'name':null}", 422, "name" },
        { "{'name':1}", 422, "name" },
        { "{'name':''}", 400, "name" },
        { "{'name':'\xc3\xa9\xc3\xa9!'}", 400, "name" },
        { "{'name':'a\\u0000'}", 400, "name" },
        { "{'name':'a','env':{'b':1,'c\\u0000':1}}", 400, "env" },
        { "{'name':'a','size':[]}", 422, "size" },
        { "{'name':'a','size':{'count':1.5}}", 422, "size.count" },
        { "{'name':'a','size':{'count':10}}", 400, "size.count" },
        { "{'name':'a','size':{'extra':1}}", 422, "size.extra" },
        { "{'name':'a','flag':0}", 422, "flag" },
        { "{'name':'a','color':'red\\u0000'}", 422, "color" },
        { "{'name':'a','time':30}", 422, "time" },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(ask(KEY, "POST /v1/things", cases[i].body), cases[i].status);
        const json_t *detail = json_array_get(json_object_get(served.body, "details"), 0);
        assert_string_equal(json_get_text(detail, "key"), "field");
        assert_string_equal(json_get_text(detail, "value"), cases[i].field);
    }
    ask(KEY, "POST /v1/things", "{'name':'a','size':null,'flag':null,'unknown':1}");
    assert_string_equal(body_of(served.reply), "[\"a\",3,true,0,0]");
    ask(KEY, "POST /v1/things",
        "{'name':'a','size':{'count':9},'flag':false,'color':'blue','time':'1s'}");
    assert_string_equal(body_of(served.reply), "[\"a\",9,false,1,1000000000]");
}

static void idempotency_compares_what_was_meant(void **state)
{
    static const char key[] = "Idempotency-Key: k\r\nContent-Type: application/json\r\n";
    AUTO_FREE char *long_key = repeated("Idempotency-Key: ", "k", 1025, "\r\n");
    static const char line[] = "POST /v1/things/thg_" UUID ":touch";

    (void)state;
    assert_int_equal(ask_with(KEY, line, "Idempotency-Key: k\r\n", ""), 200);
    AUTO_JSON json_t *first = json_incref(served.body);
    ask_with(KEY, "POST /api/v1/things/thg_0190A5B2-7C3D-7E4F-8A1B-2C3D4E5F6A7B:touch", key,
             "{\"a\":null}");
    assert_true(json_equal(served.body, first));
    ask_with(KEY, "POST /v1/things/thg_0190a5b2-7c3d-7e4f-8a1b-000000000000:touch", key, "");
    assert_true(json_equal(json_array_get(served.body, 0), json_array_get(first, 0)));
    assert_false(json_equal(served.body, first));

    assert_int_equal(ask_with(KEY, "POST /v1/things/" UUID ":touch", key, ""), 400);
    assert_int_equal(ask_with(KEY, line, "", ""), 400);
    assert_int_equal(ask_with(KEY, line, long_key, ""), 400);
    assert_int_equal(ask_with(KEY, line, "Idempotency-Key: \xc3\xa9\r\n", ""), 400);
}

static void pages_follow_their_cursor(void **state)
{
    (void)state;
    ask(KEY, "GET /v1/things?limit=0", NULL);
    assert_holds(served.reply, "{\"data\":[100,\"\"],\"next_cursor\":\"pc1_");
    AUTO_FREE char *next = xasprintf("GET /v1/things?limit=65535&cursor=%s",
                                     json_get_text(served.body, "next_cursor"));
    ask(KEY, next, NULL);
    assert_string_equal(body_of(served.reply), "{\"data\":[1000,\"second\"],\"next_cursor\":null}");
    assert_int_equal(ask(KEY, "GET /v1/things?limit=65536", NULL), 400);
    assert_int_equal(ask(KEY, "GET /v1/things?cursor=pc1_YQ.YQ", NULL), 400);
}

static void the_data_plane_takes_only_its_sessions_token(void **state)
{
#define EVENTS "GET /v1/sessions/proc_" UUID "/events"
    AUTO_FREE char *unknown = xasprintf("dpt_%s", KEY);
    Caller root;
    Token token;
    Token other;

    (void)state;
    assert_true(auth_identify(served.auth, KEY, SURFACE_NATIVE, &root, NULL));
    Id org_id = root.org_id;
    assert_true(auth_attach_issue(served.auth, org_id, id_of(UUID), &token, NULL));
    assert_true(auth_attach_issue(served.auth, org_id, id_new(), &other, NULL));
    assert_int_equal(ask(token.text, EVENTS, NULL), 401);
    assert_true(auth_attach_bind(served.auth, &token, root.credential_id, NULL));
    assert_true(auth_attach_bind(served.auth, &other, root.credential_id, NULL));
    assert_int_equal(ask(token.text, EVENTS, NULL), 200);
    assert_holds(served.reply, org_id.text);
    assert_int_equal(ask(NULL, EVENTS, NULL), 401);
    assert_int_equal(ask(unknown, EVENTS, NULL), 401);
    assert_int_equal(ask(other.text, EVENTS, NULL), 403);
    assert_int_equal(ask(KEY, EVENTS, NULL), 400);
    assert_int_equal(ask(token.text, EVENTS "?access_token", NULL), 400);
    assert_int_equal(ask(token.text, "GET /v1/sessions/sbx_" UUID "/events", NULL), 400);
    assert_int_equal(ask(token.text, "GET /v1/things", NULL), 401);

    assert_int_equal(ask(token.text, EVENTS "?busy", NULL), 409);
    assert_string_equal(
        body_of(served.reply),
        "{\"error\":{\"code\":\"conflict\",\"message\":\"busy\",\"retryable\":true}}");
    assert_int_equal(ask(token.text, EVENTS "?waking", NULL), 503);
    assert_holds(served.reply, "Retry-After: 2\r\n");
    assert_holds(served.reply, "{\"error\":{\"code\":\"not_ready\"");
    assert_int_equal(
        ask_with(token.text, EVENTS, "Accept: a/b\r\nAccept: text/event-stream\r\n", ""), 200);
    assert_string_equal(body_of(served.reply), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(failures_are_flat_and_carry_the_request_id),
        cmocka_unit_test(bodies_are_checked_in_order),
        cmocka_unit_test(fields_name_their_path),
        cmocka_unit_test(idempotency_compares_what_was_meant),
        cmocka_unit_test(pages_follow_their_cursor),
        cmocka_unit_test(the_data_plane_takes_only_its_sessions_token),
    };
    return cmocka_run_group_tests(tests, set_up, served_stop);
}
