#include "api/space/network_request.h"

#include "gateway/destination.h"

static json_t *read_destination(const Fields *item, Error **err)
{
    static const char *const known[] = { "ip", "cidr", "domain", "wildcard_domain", "ports", NULL };
    AUTO_DESTINATION Destination destination = { 0 };
    AUTO_ERROR Error *failure = NULL;

    /* Strict, since a misspelt "ports" would open them all. */
    if (!fields_strict(item, known, err))
        return NULL;
    if (destination_from_json(item->object, &destination, &failure))
        return destination_to_json(&destination);
    field_fill_error(item, "", err, failure->kind, "%s", failure->text);
    return NULL;
}

json_t *read_destinations(const Fields *in, const char *key, Error **err)
{
    AUTO_JSON json_t *destinations = json_array();
    json_t *given = NULL;
    Fields item;

    if (!field_array(in, key, FIELD_OPTIONAL, 0, DESTINATIONS_MAX, &given, err))
        return NULL;
    for (size_t i = 0; i < json_array_size(given); i++) {
        if (!field_item(in, key, i, &item, err) ||
            json_array_append_new(destinations, read_destination(&item, err)) < 0)
            return NULL;
    }
    return TAKE(destinations);
}

json_t *read_egress_rules(const Fields *rules, Error **err)
{
    static const char *const actions[] = { "deny", "allow", NULL };
    static const char *const known[] = { "default_action", "allow", "deny", NULL };
    int action = 0;

    if (!field_enum(rules, "default_action", FIELD_REQUIRED, actions, &action, err) ||
        !fields_strict(rules, known, err))
        return NULL;
    AUTO_JSON json_t *allow = read_destinations(rules, "allow", err);
    AUTO_JSON json_t *deny = allow ? read_destinations(rules, "deny", err) : NULL;
    return json_pack("{ss sO sO}", "default_action", actions[action], "allow", allow, "deny", deny);
}

bool read_network_policy(const Fields *policy, json_t **out, Error **err)
{
    static const char *const versions[] = { "v1", NULL };
    static const char *const switches[] = { "off", "on", NULL };
    int version = 0;
    int intercepts = 0;
    Fields egress;

    if (!policy->object)
        return true;
    if (!field_enum(policy, "version", FIELD_OPTIONAL, versions, &version, err) ||
        !field_object(policy, "egress", FIELD_REQUIRED, &egress, err) ||
        !field_enum(policy, "tls_interception", FIELD_OPTIONAL, switches, &intercepts, err))
        return false;
    AUTO_JSON json_t *rules = read_egress_rules(&egress, err);
    AUTO_JSON json_t *exempt =
        rules ? read_destinations(policy, "tls_interception_exemptions", err) : NULL;
    AUTO_JSON json_t *credentials = exempt ? read_credential_rules(policy, err) : NULL;
    if (!credentials)
        return false;
    if (json_array_size(credentials) && !intercepts)
        return field_fail(policy, "network_credential_rules", err, ERR_INVALID,
                          "needs tls_interception to be on");

    *out = json_pack("{ss sO ss* sO* sO*}", "version", versions[version], "egress", rules,
                     "tls_interception", intercepts ? switches[intercepts] : NULL,
                     "tls_interception_exemptions", json_array_size(exempt) ? exempt : NULL,
                     "network_credential_rules", json_array_size(credentials) ? credentials : NULL);
    return true;
}
