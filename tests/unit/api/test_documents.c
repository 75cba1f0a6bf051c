/* The route table and the full OpenAPI document say the same. */
#include <ctype.h>

#include "api/admin/routes.h"
#include "api/admin/service_routes.h"
#include "api/internal.h"
#include "api/space/documents.h"
#include "api/space/space.h"
#include "served.h"

static int set_up(void **state)
{
    (void)state;
    served_start(NULL, 0);
    space_add_routes(served.api, NULL);
    admin_add_egress_routes(served.api, NULL);
    admin_add_node_routes(served.api, NULL);
    return 0;
}

static void add_line(json_t *lines, const char *method, const char *prefix, const char *path,
                     const char *scheme)
{
    AUTO_FREE char *line = xasprintf("%s %s%s (%s)", method, prefix, path, scheme);

    for (char *at = line; *at != ' '; at++)
        *at = (char)toupper((unsigned char)*at);
    json_object_set_new(lines, line, json_true());
}

static json_t *served_lines(void)
{
    static const char *const schemes[] = {
        [API_PUBLIC] = "public",      [API_MANAGEMENT] = "management", [API_LOGIN] = "login",
        [API_ORG_ADMIN] = "orgAdmin", [API_ADMIN] = "admin",           [API_ATTACH] = "attach",
        [API_SESSION] = "public"
    };
    const Router *router = &served.api->router;
    json_t *lines = json_object();

    for (size_t i = 0; i < router->count; i++) {
        const RouterEntry *entry = &router->entries[i];
        const ApiRoute *route = entry->route;
        const char *path = text_after(entry->pattern, "/api") ?: entry->pattern;
        if (route->handler != api_unknown_action)
            add_line(lines, route->method, "", path, schemes[route->access]);
    }
    return lines;
}

static const char *scheme_of(const json_t *root, const json_t *operation)
{
    json_t *security = json_object_get(operation, "security") ?: json_object_get(root, "security");
    return json_object_iter_key(json_object_iter(json_array_get(security, 0))) ?: "public";
}

static json_t *documented_lines(void)
{
    AUTO_JSON json_t *root = document_build(DOCUMENT_FULL);
    json_t *lines = json_object();
    const char *path;
    const char *method;
    json_t *item;
    json_t *member;

    json_object_foreach (json_object_get(root, "paths"), path, item) {
        const char *prefix = json_object_get(item, "servers") ? "" : "/v1";
        json_object_foreach (item, method, member) {
            if (json_object_get(member, "responses"))
                add_line(lines, method, prefix, path, scheme_of(root, member));
        }
    }
    return lines;
}

static size_t count_missing(json_t *wanted, const json_t *present, const char *complaint)
{
    size_t missing = 0;
    const char *line;
    json_t *unused;

    json_object_foreach (wanted, line, unused) {
        if (!json_object_get(present, line)) {
            print_error("%s %s\n", line, complaint);
            missing++;
        }
    }
    return missing;
}

static void routes_and_operations_match(void **state)
{
    AUTO_JSON json_t *routes = served_lines();
    AUTO_JSON json_t *operations = documented_lines();

    (void)state;
    assert_non_null(json_object_get(routes, "POST /v1/sandboxes (management)"));
    assert_int_equal(count_missing(routes, operations, "is not in src/api/space/openapi.json") +
                         count_missing(operations, routes, "is documented, but has no route"),
                     0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(routes_and_operations_match, set_up, served_stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
