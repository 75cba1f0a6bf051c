#include <string.h>

#include "api/space/network_request.h"
#include "base/members.h"
#include "base/utf8.h"
#include "gateway/injection.h"

#define RULES "network_credential_rules"
#define BINDINGS "credential_header_bindings"
#define METHODS "supported_http_methods"

enum { RULES_MAX = 128, BINDINGS_MAX = 8, RULE_ID_MAX = 128, HEADER_NAME_MAX = 128 };

static json_t *read_target(const Fields *rule, Error **err)
{
    static const char *const known[] = { "exact_host", "port", "path_prefix", NULL };
    char name[HOST_NAME_SIZE];
    const char *host = NULL;
    const char *prefix = NULL;
    int64_t port = 443;
    Fields in;

    if (!field_object(rule, "destination", FIELD_REQUIRED, &in, err) ||
        !fields_strict(&in, known, err) ||
        !field_text(&in, "exact_host", FIELD_REQUIRED, 1, HOST_NAME_SIZE, &host, err) ||
        !field_int(&in, "port", FIELD_OPTIONAL, 1, UINT16_MAX, &port, err) ||
        !field_text(&in, "path_prefix", FIELD_OPTIONAL, 1, PATH_PREFIX_MAX, &prefix, err))
        return NULL;
    if (!host_name_read(bytes_of_text(host), name) || !strchr(name, '.'))
        field_fill_error(&in, "exact_host", err, ERR_INVALID,
                         "must be a name like api.example.com, with no wildcard");
    else if (prefix && !injection_path_is_plain(bytes_of_text(prefix)))
        field_fill_error(&in, "path_prefix", err, ERR_INVALID,
                         "must start with /, and have no %%, ?, #, ;, backslash, space, empty "
                         "segment or dot segment");
    else
        return json_pack("{ss sI ss*}", "exact_host", name, "port", (json_int_t)port, "path_prefix",
                         prefix);
    return NULL;
}

static bool binds(const json_t *bindings, const char *header)
{
    for (size_t i = 0; i < json_array_size(bindings); i++) {
        if (strcasecmp(json_get_text(json_array_get(bindings, i), "header_name"), header) == 0)
            return true;
    }
    return false;
}

static bool add_binding(json_t *bindings, const Fields *in, Error **err)
{
    static const char *const known[] = { "header_name", "credential_reference_id", NULL };
    const char *header = NULL;
    const char *reference = NULL;
    Id id;

    if (!fields_strict(in, known, err) ||
        !field_text(in, known[0], FIELD_REQUIRED, 1, HEADER_NAME_MAX, &header, err) ||
        !field_text(in, known[1], FIELD_REQUIRED, 0, SIZE_MAX, &reference, err))
        return false;
    if (!injection_header_is_allowed(header))
        return field_fail(in, known[0], err, ERR_INVALID,
                          "must be a header's name, and none that frames or routes a request");
    if (binds(bindings, header))
        return field_fail(in, known[0], err, ERR_INVALID, "is in this rule twice");
    if (!id_parse(reference, &id))
        return field_fail(in, known[1], err, ERR_MALFORMED, "must be a hyphenated UUID");
    json_array_append_new(bindings, json_pack("{ss ss}", known[0], header, known[1], id.text));
    return true;
}

static json_t *read_bindings(const Fields *rule, Error **err)
{
    AUTO_JSON json_t *bindings = json_array();
    json_t *given = NULL;
    Fields item;

    if (!field_array(rule, BINDINGS, FIELD_REQUIRED, 1, BINDINGS_MAX, &given, err))
        return NULL;
    for (size_t i = 0; i < json_array_size(given); i++) {
        if (!field_item(rule, BINDINGS, i, &item, err) || !add_binding(bindings, &item, err))
            return NULL;
    }
    return TAKE(bindings);
}

/* TRACE is not among them, since its reply repeats the request. */
static bool read_methods(const Fields *rule, json_t **out, Error **err)
{
    static const char *const methods[] = { "GET", "POST", "HEAD", "PUT", "PATCH", "DELETE", NULL };

    if (!field_array(rule, METHODS, FIELD_REQUIRED, 1, 2 * COUNT_OF(methods), out, err))
        return false;
    for (size_t i = 0; i < json_array_size(*out); i++) {
        const json_t *method = json_array_get(*out, i);
        if (json_string_has_nul(method) || name_index(methods, json_string_value(method)) < 0)
            return field_fail(rule, METHODS, err, ERR_MALFORMED,
                              "takes only GET, POST, HEAD, PUT, PATCH and DELETE");
    }
    return true;
}

static bool add_rule(json_t *rules, const Fields *in, Error **err)
{
    static const char *const known[] = { "rule_id", "destination", BINDINGS, METHODS, NULL };
    const char *id = NULL;
    json_t *methods = NULL;

    if (!fields_strict(in, known, err) ||
        !field_text(in, "rule_id", FIELD_REQUIRED, 1, RULE_ID_MAX, &id, err) ||
        !read_methods(in, &methods, err))
        return false;
    if (utf8_has_control(bytes_of_text(id)))
        return field_fail(in, "rule_id", err, ERR_INVALID, "must have no control characters");
    for (size_t i = 0; i < json_array_size(rules); i++) {
        if (text_equal(json_get_text(json_array_get(rules, i), "rule_id"), id))
            return field_fail(in, "rule_id", err, ERR_INVALID, "is that of an earlier rule");
    }
    AUTO_JSON json_t *target = read_target(in, err);
    AUTO_JSON json_t *bindings = target ? read_bindings(in, err) : NULL;
    return json_array_append_new(rules, json_pack("{ss sO sO sO}", "rule_id", id, "destination",
                                                  target, BINDINGS, bindings, METHODS, methods)) ==
           0;
}

json_t *read_credential_rules(const Fields *policy, Error **err)
{
    AUTO_JSON json_t *rules = json_array();
    json_t *given = NULL;
    Fields item;

    if (!field_array(policy, RULES, FIELD_OPTIONAL, 0, RULES_MAX, &given, err))
        return NULL;
    for (size_t i = 0; i < json_array_size(given); i++) {
        if (!field_item(policy, RULES, i, &item, err) || !add_rule(rules, &item, err))
            return NULL;
    }
    return TAKE(rules);
}
