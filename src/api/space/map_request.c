#include <ctype.h>
#include <string.h>

#include "api/space/requests.h"
#include "base/bytes.h"

typedef struct {
    const char *name;
    size_t entries;
    size_t key_bytes;
    size_t value_bytes;
    size_t total_bytes;
    bool takes_scalars;
} MapRules;

static bool check_entry(const Fields *body, const MapRules *rules, const char *key,
                        const json_t *value, Error **err)
{
    if (!json_is_string(value) &&
        !(rules->takes_scalars && (json_is_integer(value) || json_is_boolean(value))))
        return field_fail(body, rules->name, err, ERR_MALFORMED, "takes only %s as values",
                          rules->takes_scalars ? "strings, integers and booleans" : "strings");
    if (strlen(key) > rules->key_bytes)
        return field_fail(body, rules->name, err, ERR_INVALID, "has a key over %zu bytes",
                          rules->key_bytes);
    if (json_string_length(value) > rules->value_bytes)
        return field_fail(body, rules->name, err, ERR_INVALID, "has a value over %zu bytes",
                          rules->value_bytes);
    return !json_is_string(value) || !json_string_has_nul(value) ||
           field_fail(body, rules->name, err, ERR_INVALID, "has a value with a NUL");
}

static bool read_map(const Fields *body, const MapRules *rules, json_t **out, Error **err)
{
    json_t *map = json_object_get(body->object, rules->name);
    size_t total = 0;
    const char *key;
    json_t *value;

    if (!map)
        return true;
    if (!json_is_object(map))
        return field_fail(body, rules->name, err, ERR_MALFORMED, "must be an object");
    if (json_object_size(map) > rules->entries)
        return field_fail(body, rules->name, err, ERR_INVALID, "has more than %zu entries",
                          rules->entries);
    json_object_foreach (map, key, value) {
        if (!check_entry(body, rules, key, value, err))
            return false;
        total += strlen(key) + json_string_length(value);
    }
    if (total > rules->total_bytes)
        return field_fail(body, rules->name, err, ERR_INVALID, "is over %zu bytes in all",
                          rules->total_bytes);
    *out = json_incref(map);
    return true;
}

static bool is_shell_name(const char *name)
{
    if (!*name || isdigit((unsigned char)*name))
        return false;
    while (isalnum((unsigned char)*name) || *name == '_')
        name++;
    return !*name;
}

bool read_env(const Fields *body, EnvNames names, json_t **out, Error **err)
{
    static const MapRules rules = { "env", 256, 128, 8192, 65536, false };
    const char *key;
    json_t *value;

    if (!read_map(body, &rules, out, err))
        return false;
    json_object_foreach (*out, key, value) {
        if (names == ENV_SHELL_NAMES && !is_shell_name(key))
            return field_fail(body, "env", err, ERR_INVALID,
                              "has the key \"%s\"; use letters, digits and _, and no digit first",
                              key);
    }
    if (!json_object_size(*out))
        json_decref(TAKE(*out));
    return true;
}

bool read_variables(const Fields *body, const char *key, json_t **out, Error **err)
{
    return read_map(body, &(MapRules){ key, 256, 128, 8192, 65536, false }, out, err);
}

bool read_metadata(const Fields *body, json_t **out, Error **err)
{
    static const MapRules rules = { "metadata", 64, 128, 1024, 16384, true };
    return read_map(body, &rules, out, err);
}
