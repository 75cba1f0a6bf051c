#include "cli/egress/policy.h"

#include <fcntl.h>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/connection.h"
#include "cli/egress/secret.h"
#include "cli/egress/values.h"
#include "cli/json_input.h"
#include "cli/sandbox/lookup.h"
#include "cli/terminal.h"
#include "gateway/destination.h"

#define CREDENTIAL_RULES "network_credential_rules"
#define UPDATE_TIME HOUR

static json_t *array_in(json_t *object, const char *key)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}

static void add_once(json_t *array, json_t *item)
{
    AUTO_JSON json_t *owned = item;

    for (size_t i = 0; i < json_array_size(array); i++) {
        if (json_equal(json_array_get(array, i), owned))
            return;
    }
    json_array_append(array, owned);
}

static void add_injection(json_t *policy, json_t *allowed, const char *typed)
{
    json_t *rule = injection_parse(typed, NULL);
    const json_t *place = json_object_get(rule, "destination");

    json_object_set_new(rule, "rule_id", json_sprintf("%.128s", typed));
    add_once(allowed, json_pack("{sO s[O]}", "domain", json_object_get(place, "exact_host"),
                                "ports", json_object_get(place, "port")));
    add_once(array_in(policy, CREDENTIAL_RULES), rule);
    json_object_set_new(policy, "tls_interception", json_string("on"));
}

static void add_flags(json_t *policy, const Settings *settings)
{
    const TextList *allow = &settings->run.allow;
    json_t *allowed = array_in(json_object_get(policy, "egress"), "allow");

    for (size_t i = 0; i < allow->count; i++) {
        AUTO_DESTINATION Destination destination = { 0 };
        destination_parse(allow->items[i], &destination, NULL);
        add_once(allowed, destination_to_json(&destination));
    }
    for (size_t i = 0; i < settings->run.inject.count; i++)
        add_injection(policy, allowed, settings->run.inject.items[i]);
}

static json_t *read_policy_file(const char *path, Error **err)
{
    AUTO_CLOSE int fd = file_open(AT_FDCWD, path, O_RDONLY, err);
    AUTO_JSON json_t *policy = fd < 0 ? NULL : json_input_read(fd, err);

    if (json_is_object(json_object_get(policy, "egress")))
        return TAKE(policy);
    if (policy)
        error_fill(err, ERR_INVALID, "it has no object \"egress\"");
    error_prefix(err, "the policy in %s", path);
    return NULL;
}

static bool has_flags(const Settings *settings)
{
    return settings->run.allow.count || settings->run.inject.count || settings->run.network_policy;
}

bool policy_from_flags(const Settings *settings, json_t **out, Error **err)
{
    const char *path = settings->run.network_policy;

    if (!has_flags(settings))
        return true;
    *out = path ? read_policy_file(path, err)
                : json_pack("{s{ss}}", "egress", "default_action", "deny");
    if (*out)
        add_flags(*out, settings);
    return *out != NULL;
}

bool policy_resolve_secrets(Client *client, json_t *policy, Error **err)
{
    const json_t *rule;
    size_t index;

    json_array_foreach (json_object_get(policy, CREDENTIAL_RULES), index, rule) {
        const json_t *bindings = json_object_get(rule, "credential_header_bindings");
        for (size_t i = 0; i < json_array_size(bindings); i++) {
            json_t *binding = json_array_get(bindings, i);
            const char *typed = json_get_text(binding, secret_kind.id_key);
            AUTO_FREE char *id = typed ? secret_lookup(client, typed, err) : NULL;
            if (typed && !id)
                return false;
            json_object_set_new(binding, secret_kind.id_key, json_text(id));
        }
    }
    return true;
}

char *profiles_from_flags(const Settings *settings)
{
    const TextList *names = &settings->run.egress_profiles;
    AUTO_JSON json_t *words = json_array();
    Buffer header = { 0 };

    for (size_t i = 0; i < names->count; i++) {
        const char *declined = text_after(names->items[i], "no:");
        add_once(words,
                 json_sprintf("%c%s", declined ? '-' : '+', declined ? declined : names->items[i]));
    }
    for (size_t i = 0; i < json_array_size(words); i++)
        buffer_printf(&header, "%s%s", i ? " " : "", json_string_value(json_array_get(words, i)));
    return header.len ? buffer_take_text(&header) : NULL;
}

static bool change_policy(Client *client, const char *sandbox_id, json_t *policy, Error **err)
{
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s", sandbox_id);
    AUTO_JSON json_t *body =
        json_pack("{s{ss sO}}", "network_policy", "mode", "set", "policy", policy);
    Id key = id_new();
    Transfer request = { "PATCH", path, .body = body, .idempotency_key = key.text,
                         .prefer_wait = CLIENT_WAIT_SECONDS };

    if (!policy_resolve_secrets(client, policy, err))
        return false;
    AUTO_JSON json_t *accepted = client_call(client, request, err);
    return accepted && client_await(client, accepted, deadline_in(UPDATE_TIME), err);
}

/* Without a file, the flags add to what the sandbox has. */
static bool show_or_change(Client *client, const Settings *settings, Error **err)
{
    AUTO_FREE char *id = lookup_sandbox_id(client, settings->operands.items[0], err);
    if (!id)
        return false;
    AUTO_FREE char *path = xasprintf("/v1/sandboxes/%s/network-policy", id);
    const char *file = settings->run.network_policy;
    AUTO_JSON json_t *policy = file ? read_policy_file(file, err)
                                    : client_call(client, (Transfer){ "GET", .url = path }, err);

    if (!policy || !has_flags(settings))
        return policy && print_json(policy, err);
    json_object_del(policy, "effective");
    add_flags(policy, settings);
    return change_policy(client, id, policy, err);
}

int command_policy(const Settings *settings, Error **err)
{
    return exit_status(connection_use(settings, show_or_change, err));
}
