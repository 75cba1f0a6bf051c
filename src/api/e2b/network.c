/* E2B's network settings. There an allowed address beats a denied one, and here it is the other
 * way round, so what is allowed is cut out of what is denied. */
#include <string.h>

#include "api/e2b/inside.h"
#include "api/space/network_request.h"
#include "gateway/destination.h"
#include "gateway/injection.h"
#include "gateway/range_set.h"
#include "sandbox/egress/credentials.h"
#include "sandbox/egress/egress.h"

#define EVERYTHING "0.0.0.0/0"
#define INTERNET "allow_internet_access"

enum { ENTRIES_MAX = 1024, HOST_MASK_MAX = 300, RULE_HOSTS_MAX = 128, RULE_HEADERS_MAX = 8 };

typedef struct {
    json_t *destinations;
    Buffer ranges;
    bool has_name;
    bool has_everything;
} List;

static void list_free(List *list)
{
    json_decref(list->destinations);
    buffer_free(&list->ranges);
}
#define AUTO_LIST __attribute__((cleanup(list_free)))

static bool add_entries(const Fields *network, const char *key, List *list, Error **err)
{
    json_t *entries = NULL;

    if (!field_array(network, key, FIELD_OPTIONAL, 0, ENTRIES_MAX, &entries, err))
        return false;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        AUTO_DESTINATION Destination parsed = { 0 };
        if (!json_is_string(entry) || json_string_has_nul(entry))
            return field_fail(network, key, err, ERR_MALFORMED, "must be strings");
        if (!destination_parse(json_string_value(entry), &parsed, err))
            return error_wrap(err, "%s[%zu]", key, i);
        if (parsed.port_count)
            return field_fail(network, key, err, ERR_INVALID, "takes no ports");
        json_array_append_new(list->destinations, destination_to_json(&parsed));
        list->has_name |= parsed.name != NULL;
        list->has_everything |= text_equal(json_string_value(entry), EVERYTHING);
        if (!parsed.name)
            buffer_add(&list->ranges, &parsed.range, sizeof parsed.range);
    }
    return true;
}

static json_t *without_allowed(const List *denied, const List *allowed, Error **err)
{
    const Range *ranges = (const Range *)denied->ranges.data;
    AUTO_BUFFER Buffer rest = { 0 };

    for (size_t i = 0; i < denied->ranges.len / sizeof(Range); i++) {
        if (!range_subtract(ranges[i], (const Range *)allowed->ranges.data,
                            allowed->ranges.len / sizeof(Range), DESTINATIONS_MAX, &rest)) {
            error_fill(err, ERR_INVALID, "denyOut without allowOut comes to more than %d ranges",
                       DESTINATIONS_MAX);
            return NULL;
        }
    }
    json_t *entries = json_array();
    for (size_t i = 0; i < rest.len / sizeof(Range); i++) {
        char text[RANGE_TEXT_SIZE];
        range_format(((const Range *)rest.data)[i], text);
        json_array_append_new(entries, json_pack("{ss}", "cidr", text));
    }
    return entries;
}

static json_t *read_rules(const Fields *network, const Fields *beside, Error **err)
{
    AUTO_LIST List allowed = { .destinations = json_array() };
    AUTO_LIST List denied = { .destinations = json_array() };
    bool has_internet = true;

    if (!field_bool(beside, INTERNET, FIELD_OPTIONAL, &has_internet, err) ||
        !add_entries(network, "allowOut", &allowed, err) ||
        !add_entries(network, "denyOut", &denied, err) ||
        (allowed.has_name && !add_entries(network, "dnsServers", &allowed, err)))
        return NULL;
    if (denied.has_name)
        field_fill_error(network, "denyOut", err, ERR_INVALID, "takes only addresses and ranges");
    else if (denied.has_everything || !has_internet)
        return json_pack("{ss sO}", "default_action", "deny", "allow", allowed.destinations);
    else if (allowed.has_name)
        field_fill_error(network, "allowOut", err, ERR_INVALID,
                         "has a domain, which needs " EVERYTHING " in denyOut");
    else
        return json_pack("{ss sO so}", "default_action", "allow", "allow", allowed.destinations,
                         "deny", without_allowed(&denied, &allowed, err));
    return NULL;
}

static bool add_bindings(const ApiCall *call, const Fields *headers, json_t *bindings, Error **err)
{
    const char *name;
    const json_t *unused;

    json_object_foreach (headers->object, name, unused) {
        const char *value = NULL;
        Id id;
        if (!field_text(headers, name, FIELD_REQUIRED, 1, INJECTED_VALUE_MAX, &value, err))
            return false;
        if (strstr(value, "${e2b."))
            return e2b_lacks("E2B's secrets or identity tokens to fill into a header", err);
        if (!injection_value_is_allowed(bytes_of_text(value)))
            return field_fail(headers, name, err, ERR_INVALID, "cannot be a header's value");
        if (json_array_size(bindings) == RULE_HEADERS_MAX)
            return field_fail(headers, name, err, ERR_INVALID, "is past the %d headers of one host",
                              RULE_HEADERS_MAX);
        if (!credentials_lend(call->context, call->caller.org_id, value, &id, err))
            return false;
        json_array_append_new(bindings, json_pack("{ss ss}", "header_name", name,
                                                  "credential_reference_id", id.text));
    }
    return true;
}

/* The values become secrets, so that no record of the sandbox holds them. */
static bool add_injections(const ApiCall *call, const Fields *network, json_t *policy, Error **err)
{
    AUTO_JSON json_t *rules = json_array();
    const char *host;
    json_t *list;
    Fields hosts;

    if (!field_object(network, "rules", FIELD_OPTIONAL, &hosts, err))
        return false;
    if (json_object_size(hosts.object) > RULE_HOSTS_MAX)
        return field_fail(network, "rules", err, ERR_INVALID, "has more than %d hosts",
                          RULE_HOSTS_MAX);
    json_object_foreach (hosts.object, host, list) {
        AUTO_JSON json_t *bindings = json_array();
        if (strchr(host, '*'))
            return e2b_lacks("wildcards in network.rules", err);
        if (!field_array(&hosts, host, FIELD_REQUIRED, 0, RULE_HEADERS_MAX, &list, err))
            return false;
        for (size_t i = 0; i < json_array_size(list); i++) {
            Fields rule;
            Fields transform;
            Fields headers;
            if (!field_item(&hosts, host, i, &rule, err) ||
                !field_object(&rule, "transform", FIELD_OPTIONAL, &transform, err) ||
                !field_object(&transform, "headers", FIELD_OPTIONAL, &headers, err) ||
                !add_bindings(call, &headers, bindings, err))
                return false;
        }
        if (json_array_size(bindings))
            json_array_append_new(rules, json_pack("{so s{ss} sO s[ssssss]}", "rule_id",
                                                   json_sprintf("rule-%zu", json_array_size(rules)),
                                                   "destination", "exact_host", host,
                                                   "credential_header_bindings", bindings,
                                                   "supported_http_methods", "GET", "HEAD", "POST",
                                                   "PUT", "PATCH", "DELETE"));
    }
    if (json_array_size(rules))
        json_object_update_new(policy, json_pack("{ss sO}", "tls_interception", "on",
                                                 "network_credential_rules", rules));
    return true;
}

bool e2b_asks_for_egress(const Fields *network, const Fields *beside)
{
    return json_is_false(field_get(beside, INTERNET)) || field_get(network, "allowOut") ||
           field_get(network, "denyOut") || field_get(network, "rules") ||
           field_get(network, "egressProxy");
}

json_t *e2b_read_egress(const ApiCall *call, const Fields *network, const Fields *beside,
                        Error **err)
{
    AUTO_JSON json_t *asked = e2b_refuse_member(network, "egressProxy", "proxies for egress", err)
                                  ? json_pack("{so}", "egress", read_rules(network, beside, err))
                                  : NULL;
    json_t *policy = NULL;

    if (asked && add_injections(call, network, asked, err))
        read_network_policy(&(Fields){ asked, "network" }, &policy, err);
    return policy;
}

bool e2b_allows_everything(const Fields *network)
{
    AUTO_LIST List allowed = { .destinations = json_array() };

    return add_entries(network, "allowOut", &allowed, NULL) && allowed.has_everything;
}

bool e2b_is_closed(const json_t *policy)
{
    return text_equal(json_get_text(json_object_get(policy, "egress"), "default_action"), "deny");
}

json_t *e2b_read_traffic(const Fields *network, Error **err)
{
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:[]${}";
    const char *mask = NULL;
    bool is_public = true;

    if (!field_bool(network, "allowPublicTraffic", FIELD_OPTIONAL, &is_public, err) ||
        !field_text(network, "maskRequestHost", FIELD_OPTIONAL, 1, HOST_MASK_MAX, &mask, err) ||
        !e2b_refuse_member(network, "httpsPorts", "TLS towards a sandbox's ports", err))
        return NULL;
    if (json_is_false(field_get(network, "exposeLocalhostPorts")))
        e2b_lacks("exposeLocalhostPorts: false; use allowPublicTraffic: false", err);
    else if (mask && mask[strspn(mask, letters)])
        field_fill_error(network, "maskRequestHost", err, ERR_INVALID, "must be HOST[:PORT]");
    else
        return json_pack("{sb ss*}", "is_public", is_public, "host_mask", mask);
    return NULL;
}

static json_t *entries_view(const json_t *destinations)
{
    json_t *entries = json_array();

    for (size_t i = 0; i < json_array_size(destinations); i++) {
        AUTO_DESTINATION Destination each = { 0 };
        AUTO_FREE char *text = destination_from_json(json_array_get(destinations, i), &each, NULL)
                                   ? destination_format(&each)
                                   : NULL;
        json_array_append_new(entries, json_string(text));
    }
    return entries;
}

void e2b_add_network_view(const ApiCall *call, const SandboxRecord *record, json_t *view)
{
    AUTO_JSON json_t *policy = egress_describe(call->context, record);
    const json_t *rules = json_object_get(policy, "egress");
    json_t *allowed = entries_view(json_object_get(rules, "allow"));
    json_t *denied = entries_view(json_object_get(rules, "deny"));
    bool is_closed = e2b_is_closed(policy);

    if (is_closed)
        json_array_append_new(denied, json_string(EVERYTHING));
    json_object_set_new(view, "allowInternetAccess",
                        json_boolean(!is_closed || json_array_size(allowed)));
    json_object_set_new(view, "network",
                        json_pack("{so so sb ss*}", "allowOut", allowed, "denyOut", denied,
                                  "allowPublicTraffic", json_get_bool(record->traffic, "is_public"),
                                  "maskRequestHost", json_get_text(record->traffic, "host_mask")));
}
