#include "served.h"

#define ORGS "/admin/api/v1/orgs"

static int set_up(void **state)
{
    (void)state;
    served_start(NULL, 0);
    return 0;
}

static char *log_in(const char *email, const char *password)
{
    AUTO_FREE char *body = xasprintf("{'email':'%s','password':'%s'}", email, password);

    assert_int_equal(ask(NULL, "POST /auth/v1/sessions", body), 200);
    return xstrdup(json_get_text(served.body, "token"));
}

static int ask_org(const char *token, const char *method, Id org_id, const char *rest,
                   const char *body)
{
    AUTO_FREE char *line = xasprintf("%s " ORGS "/%s%s", method, org_id.text, rest);
    return ask(token, line, body);
}

static void a_login_begins_and_ends(void **state)
{
    AUTO_FREE char *token = log_in("root@local", served.credentials.password);
    AUTO_FREE char *large = repeated("{", " ", 64 * KIB, "}");

    (void)state;
    assert_int_equal(ask(token, "GET /auth/v1/me", NULL), 200);
    assert_int_equal(json_object_size(json_object_get(served.body, "user")), 7);
    assert_int_equal(json_object_size(json_object_get(served.body, "org")), 12);
    Id org_id = json_get_id(json_object_get(served.body, "org"), "id");
    assert_int_equal(ask(served.credentials.api_key, "GET /auth/v1/cluster", NULL), 200);
    assert_string_equal(json_get_text(served.body, "managing_org_id"), org_id.text);

    assert_int_equal(ask(token, "DELETE /auth/v1/session", NULL), 204);
    assert_int_equal(ask(token, "GET /auth/v1/me", NULL), 401);
    assert_int_equal(
        ask(NULL, "POST /auth/v1/sessions", "{'email':'root@local','password':'password'}"), 401);
    assert_string_equal(body_of(served.reply), "{\"error\":\"wrong email or password\"}");
    assert_int_equal(ask(NULL, "POST /auth/v1/sessions", large), 413);
}

static void only_the_managing_admins_login_administers(void **state)
{
    AUTO_FREE char *root = log_in("root@local", served.credentials.password);

    (void)state;
    assert_int_equal(ask(root, "POST " ORGS, "{'name':'One'}"), 201);
    Id org_id = json_get_id(served.body, "id");
    assert_int_equal(ask_org(root, "POST", org_id, "/users",
                             "{'email':'a@example.com','password':'12345678','role':'admin'}"),
                     201);
    AUTO_FREE char *tenant = log_in("a@example.com", "12345678");

    assert_int_equal(ask(NULL, "GET " ORGS, NULL), 401);
    assert_int_equal(ask(served.credentials.api_key, "GET " ORGS, NULL), 403);
    assert_int_equal(ask_org(tenant, "GET", org_id, "", NULL), 403);
    assert_int_equal(ask_org(root, "GET", org_id, "", NULL), 200);
    assert_int_equal(ask_org(root, "GET", id_new(), "/users", NULL), 404);
    assert_int_equal(ask(root, "GET " ORGS "/one", NULL), 400);
    assert_int_equal(ask(root, "POST " ORGS, "{'name':'Two','slug':'one'}"), 409);
    assert_int_equal(ask(root, "GET " ORGS, NULL), 200);
    assert_int_equal(json_array_size(served.body), 2);
}

static void a_new_organization_gets_a_key_at_once(void **state)
{
    AUTO_FREE char *root = log_in("root@local", served.credentials.password);

    (void)state;
    ask(root, "POST " ORGS, "{'name':'One'}");
    Id org_id = json_get_id(served.body, "id");
    ask_org(root, "GET", org_id, "/users", NULL);
    AUTO_FREE char *good = xasprintf("{'name':'ci','allowed_surfaces':['native'],'user_id':'%s'}",
                                     json_get_text(json_array_get(served.body, 0), "id"));
    assert_int_equal(
        ask_org(root, "POST", org_id, "/api-keys", "{'name':'a','allowed_surfaces':['ecw']}"), 400);
    assert_int_equal(
        ask_org(root, "POST", org_id, "/api-keys", "{'name':'a','allowed_surfaces':['x']}"), 422);
    assert_int_equal(ask_org(root, "POST", org_id, "/api-keys",
                             "{'name':'a','allowed_surfaces':['ecw'],'extra':1}"),
                     422);

    assert_int_equal(ask_org(root, "POST", org_id, "/api-keys", good), 201);
    AUTO_FREE char *secret = xstrdup(json_get_text(served.body, "secret"));
    AUTO_FREE char *key_path =
        xasprintf("/api-keys/%s", json_get_text(json_object_get(served.body, "api_key"), "id"));
    assert_int_equal(ask(secret, "GET /auth/v1/me", NULL), 200);
    assert_holds(served.reply, org_id.text);

    assert_int_equal(ask_org(root, "DELETE", org_id, key_path, NULL), 204);
    assert_int_equal(ask(secret, "GET /auth/v1/me", NULL), 401);
    assert_int_equal(ask_org(root, "GET", org_id, "/api-keys", NULL), 200);
    assert_non_null(json_get_text(json_array_get(served.body, 0), "revoked_at"));
    assert_null(strstr(served.reply, secret));
}

static void draining_ends_readiness_but_not_health(void **state)
{
    (void)state;
    assert_int_equal(ask(NULL, "GET /readyz", NULL), 200);
    api_drain(served.api);
    assert_int_equal(ask(NULL, "GET /readyz", NULL), 503);
    assert_int_equal(ask(NULL, "GET /healthz", NULL), 200);
    assert_string_equal(body_of(served.reply), "ok");
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, served_stop)
    const struct CMUnitTest tests[] = {
        TEST(a_login_begins_and_ends),
        TEST(only_the_managing_admins_login_administers),
        TEST(a_new_organization_gets_a_key_at_once),
        TEST(draining_ends_readiness_but_not_health),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
