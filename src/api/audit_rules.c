#include <stdio.h>
#include <string.h>

#include "api/audit.h"

#define SANDBOX "/sandboxes/{sandbox_id}"
#define CREDENTIAL "/credential-references/{credential_reference_id}"
#define TEMPLATE "/templates/{name}"

/* By the pattern without its prefix. */
static const struct {
    ApiShape shape; /* tells the APIs apart */
    const char *method;
    const char *pattern;
    AuditRule rule;
} rules[] = {
    { API_PLAIN, "POST", "/sessions", { "login", NULL } },
    { API_FLAT, "DELETE", "/session", { "logout", NULL } },
    { API_FLAT, "DELETE", "/api-keys/{key_id}", { "api_key.revoke", NULL } },
    { API_PLAIN, "DELETE", "/orgs/{org_id}/api-keys/{key_id}", { "api_key.revoke", NULL } },

    { API_FLAT, "POST", "/sandboxes", { "sandbox.create", "sandbox_id" } },
    { API_FLAT, "POST", SANDBOX ":fork", { "sandbox.fork", NULL } },
    { API_FLAT, "DELETE", SANDBOX, { "sandbox.delete", NULL } },
    { API_FLAT, "POST", "/credential-references", { "secret.create", "credential_reference_id" } },
    { API_FLAT, "PATCH", CREDENTIAL, { "secret.update", NULL } },
    { API_FLAT, "DELETE", CREDENTIAL, { "secret.delete", NULL } },
    { API_FLAT, "POST", "/templates:prune", { "template.prune", NULL } },
    { API_FLAT, "DELETE", TEMPLATE, { "template.delete", NULL } },
    { API_FLAT, "PUT", TEMPLATE "/tags/{tag}", { "template.tag", NULL } },
    { API_FLAT, "DELETE", TEMPLATE "/tags/{tag}", { "template.untag", NULL } },
    { API_FLAT, "PUT", TEMPLATE "/tags/{tag}/pool", { "template.set_pool", NULL } },
    { API_FLAT, "DELETE", TEMPLATE "/releases/{digest}", { "template.delete_release", NULL } },
    { API_FLAT, "POST", "/template-builds", { "template.build", "id" } },
    { API_FLAT, "POST", "/template-builds/{build_id}:cancel", { "template.cancel_build", NULL } },

    { API_E2B, "POST", "/sandboxes", { "sandbox.create", "sandboxID" } },
    { API_E2B, "POST", "/v2/sandboxes", { "sandbox.create", "sandboxID" } },
    { API_E2B, "POST", SANDBOX "/fork", { "sandbox.fork", NULL } },
    { API_E2B, "DELETE", SANDBOX, { "sandbox.delete", NULL } },
    { API_E2B, "PATCH", "/v2" TEMPLATE, { "template.update", NULL } },
    { API_E2B, "DELETE", TEMPLATE, { "template.delete", NULL } },
    { API_E2B, "DELETE", "/templates/{namespace}/{name}", { "template.delete", NULL } },
    { API_E2B, "POST", "/templates/tags", { "template.tag", NULL } },
    { API_E2B, "DELETE", "/templates/tags", { "template.untag", NULL } },
    { API_E2B, "POST", "/v2" TEMPLATE "/builds/{build_id}", { "template.build", NULL } },
};

static const char *verb_of(const ApiRoute *route)
{
    const char *colon = strrchr(route->pattern, ':');

    return colon                                 ? colon + 1
           : text_equal(route->method, "POST")   ? "create"
           : text_equal(route->method, "PUT")    ? "set"
           : text_equal(route->method, "DELETE") ? "delete"
                                                 : "update";
}

/* The last segment that is no parameter, in the singular. */
static char *noun_of(const char *pattern)
{
    const char *noun = pattern;

    for (const char *slash = pattern; (slash = strchr(slash, '/')); slash++) {
        if (slash[1] != '{')
            noun = slash + 1;
    }
    size_t len = strcspn(noun, "/:");
    if (len > 3 && text_after(noun + len - 3, "xes"))
        len--;
    return xstrndup(noun, len - (len > 0 && (noun[len - 1] == 's' || noun[len] == 's')));
}

AuditRule audit_rule_of(const ApiRoute *route)
{
    AuditRule rule = { 0 };

    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (rules[i].shape == route->shape && text_equal(rules[i].method, route->method) &&
            text_equal(rules[i].pattern, route->pattern))
            return rules[i].rule;
    }
    if (!api_needs_login(route->access) || text_equal(route->method, "GET") ||
        route->handler == api_unknown_action)
        return rule;

    AUTO_FREE char *noun = noun_of(route->pattern);
    snprintf(rule.action, sizeof rule.action, "%s.%s", noun, verb_of(route));
    for (char *hyphen; (hyphen = strchr(rule.action, '-'));)
        *hyphen = '_';
    return rule;
}
