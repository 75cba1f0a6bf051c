#include "gateway/injection.h"

#include <ctype.h>
#include <string.h>

static bool is_only_dots(Bytes segment)
{
    for (size_t i = 0; i < segment.len; i++) {
        if (segment.data[i] != '.')
            return false;
    }
    return true;
}

bool injection_path_is_plain(Bytes path)
{
    size_t start = 1;

    if (!path.len || path.data[0] != '/')
        return false;
    for (size_t i = 1; i <= path.len; i++) {
        /* Some servers drop a ";" and what follows it, which makes "..;" a dot segment. */
        if (i < path.len && (!isgraph(path.data[i]) || strchr("%?#;\\", path.data[i])))
            return false;
        if (i < path.len && path.data[i] != '/')
            continue;
        if (start < path.len && is_only_dots((Bytes){ path.data + start, i - start }))
            return false;
        start = i + 1;
    }
    return true;
}

bool injection_header_is_allowed(const char *name)
{
    static const char *const names[] = {
        "connection", "content-length",    "expect",  "host",    "keep-alive", "space-credential",
        "te",         "transfer-encoding", "trailer", "upgrade",
    };

    for (const char *letter = name; *letter; letter++) {
        if (!isalnum((unsigned char)*letter) && !strchr("!#$%&'*+-.^_`|~", *letter))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcasecmp(name, names[i]) == 0)
            return false;
    }
    return *name && strncasecmp(name, "proxy-", strlen("proxy-")) != 0 &&
           strncasecmp(name, "x-space-", strlen("x-space-")) != 0;
}

bool injection_value_is_allowed(Bytes value)
{
    for (size_t i = 0; i < value.len; i++) {
        if (value.data[i] < ' ' ? value.data[i] != '\t' : value.data[i] == 0x7f)
            return false;
    }
    return value.len > 0 && value.len <= INJECTED_VALUE_MAX;
}

static bool has_prefix(const char *request_target, const char *prefix)
{
    Bytes path = { (const uint8_t *)request_target, strcspn(request_target, "?") };
    size_t len = prefix ? strlen(prefix) : 0;

    if (!prefix)
        return *request_target == '/';
    return injection_path_is_plain(path) && len && strncmp(request_target, prefix, len) == 0 &&
           (len == path.len || prefix[len - 1] == '/' || request_target[len] == '/');
}

static bool has_method(const json_t *methods, const char *method)
{
    for (size_t i = 0; i < json_array_size(methods); i++) {
        if (text_equal(json_string_value(json_array_get(methods, i)), method))
            return true;
    }
    return false;
}

static bool has_header(const Injection *injection, const char *name)
{
    for (size_t i = 0; i < injection->count; i++) {
        if (strcasecmp(injection->headers[i].key, name) == 0)
            return true;
    }
    return false;
}

static void add_headers(Injection *injection, const json_t *rule)
{
    const json_t *headers = json_object_get(rule, "headers");
    const char *id = json_get_text(rule, "rule_id");

    injection->rule_id = injection->rule_id ? injection->rule_id : id;
    for (size_t i = 0; i < json_array_size(headers); i++) {
        const char *name = json_get_text(json_array_get(headers, i), "name");
        const char *value = json_get_text(json_array_get(headers, i), "value");
        if (!name || has_header(injection, name))
            continue;
        if (value && injection_value_is_allowed(bytes_of_text(value)) &&
            injection_header_is_allowed(name) && injection->count < INJECTED_HEADERS_MAX)
            injection->headers[injection->count++] = (HttpPair){ (char *)name, (char *)value };
        else
            injection->unavailable = id ? id : "";
    }
}

Injection injection_find(const json_t *rules, const Target *target, const char *method,
                         const char *request_target)
{
    Injection injection = { 0 };

    for (size_t i = 0; target->name && target->name_agrees && i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i);
        if (text_equal(json_get_text(rule, "host"), target->name) &&
            json_get_int(rule, "port") == target->port &&
            has_method(json_object_get(rule, "methods"), method) &&
            has_prefix(request_target, json_get_text(rule, "path_prefix")))
            add_headers(&injection, rule);
    }
    return injection;
}
