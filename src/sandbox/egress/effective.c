/* A sandbox's policy, its profiles and its ceilings, as one document. */
#include "sandbox/egress/inside.h"

#define EXEMPTIONS "tls_interception_exemptions"
#define CREDENTIAL_RULES "network_credential_rules"
#define BINDINGS "credential_header_bindings"
#define REFERENCE "credential_reference_id"

bool egress_policy_intercepts(const json_t *policy)
{
    return text_equal(json_get_text(policy, "tls_interception"), "on");
}

json_t *egress_policy_credentials(const json_t *policy)
{
    json_t *ids = json_object();
    const json_t *rule;
    size_t index;

    json_array_foreach (json_object_get(policy, CREDENTIAL_RULES), index, rule) {
        const json_t *bindings = json_object_get(rule, BINDINGS);
        for (size_t i = 0; i < json_array_size(bindings); i++)
            json_object_set_new(ids, json_get_text(json_array_get(bindings, i), REFERENCE),
                                json_true());
    }
    return ids;
}

/* A later --default-egress public opens no sandbox that was made closed. */
static json_t *own_policy(const Egress *egress, const SandboxRecord *record)
{
    bool is_public = record->is_public_by_default && egress->config->is_public_by_default;

    return record->network_policy
               ? json_incref(record->network_policy)
               : json_pack("{ss s{ss s[] s[]}}", "version", "v1", "egress", "default_action",
                           is_public ? "allow" : "deny", "allow", "deny");
}

static void add_destinations(json_t *list, const json_t *destinations, const char *source)
{
    json_t *destination;
    size_t index;

    json_array_foreach (destinations, index, destination) {
        json_t *copy = json_copy(destination);
        json_object_set_new(copy, "source", json_string(source));
        json_array_append_new(list, copy);
    }
}

static json_t *add_layer(json_t *layers, const json_t *rules, const char *source)
{
    json_t *layer = json_pack("{ss sO s[] s[]}", "source", source, "default_action",
                              json_object_get(rules, "default_action"), "allow", "deny");

    add_destinations(json_object_get(layer, "allow"), json_object_get(rules, "allow"), source);
    add_destinations(json_object_get(layer, "deny"), json_object_get(rules, "deny"), source);
    json_array_append_new(layers, layer);
    return layer;
}

static void add_ceilings(json_t *layers, Egress *egress, Id org_id)
{
    LOCK_SCOPE(&egress->lock);
    const json_t *of_organization = json_object_get(egress->ceilings, org_id.text);

    if (of_organization)
        add_layer(layers, of_organization, "organization's ceiling");
    if (egress->config->ceiling)
        add_layer(layers, egress->config->ceiling, "operator's ceiling");
}

static json_t *credential_rule(Service *service, Id org_id, const json_t *rule, bool with_secrets)
{
    const json_t *destination = json_object_get(rule, "destination");
    json_t *headers = json_array();
    const json_t *binding;
    size_t index;

    json_array_foreach (json_object_get(rule, BINDINGS), index, binding) {
        Id id = json_get_id(binding, REFERENCE);
        json_array_append_new(
            headers, json_pack("{sO so}", "name", json_object_get(binding, "header_name"),
                               with_secrets ? "value" : REFERENCE,
                               with_secrets ? values_get(service, org_id, id) : json_id("", id)));
    }
    return json_pack("{sO sO sO sO? sO so}", "rule_id", json_object_get(rule, "rule_id"), "host",
                     json_object_get(destination, "exact_host"), "port",
                     json_object_get(destination, "port"), "path_prefix",
                     json_object_get(destination, "path_prefix"), "methods",
                     json_object_get(rule, "supported_http_methods"), "headers", headers);
}

json_t *egress_effective(Service *service, const SandboxRecord *record, bool with_secrets)
{
    AUTO_JSON json_t *own = own_policy(service->egress, record);
    const char *source = record->network_policy ? "sandbox" : "default";
    json_t *layers = json_array();
    json_t *exemptions = json_array();
    json_t *rules = json_array();
    const json_t *first = add_layer(layers, json_object_get(own, "egress"), source);
    const char *name;
    json_t *item;
    size_t index;

    add_destinations(exemptions, json_object_get(own, EXEMPTIONS), source);
    json_object_foreach (record->egress_profiles, name, item) {
        AUTO_FREE char *profile = xasprintf("profile:%s", name);
        add_destinations(json_object_get(first, "allow"), json_object_get(item, "allow"), profile);
        add_destinations(exemptions, json_object_get(item, EXEMPTIONS), profile);
    }
    add_ceilings(layers, service->egress, sandbox_record_owner(record));
    json_array_foreach (json_object_get(own, CREDENTIAL_RULES), index, item)
        json_array_append_new(
            rules, credential_rule(service, sandbox_record_owner(record), item, with_secrets));
    return json_pack("{so sb so so}", "layers", layers, "tls_interception",
                     egress_policy_intercepts(own), EXEMPTIONS, exemptions, "credential_rules",
                     rules);
}

json_t *egress_describe(Service *service, const SandboxRecord *record)
{
    AUTO_JSON json_t *own = own_policy(service->egress, record);
    json_t *description = json_copy(own);
    json_t *effective = egress_effective(service, record, false);
    json_t *names = json_array();
    const char *name;
    json_t *profile;

    json_object_foreach (record->egress_profiles, name, profile)
        json_array_append_new(names, json_string(name));
    json_object_set_new(effective, "profiles", names);
    json_object_set_new(description, "effective", effective);
    return description;
}
