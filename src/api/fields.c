#include "api/fields.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/clock.h"

enum { DURATION_LEN_MAX = 24, DURATION_DIGITS_MAX = 9 };

static char *path_of(const Fields *in, const char *key)
{
    return xasprintf("%s%s%.128s", in->path, in->path[0] && key[0] ? "." : "", key);
}

void field_fill_error(const Fields *in, const char *key, Error **err, ErrorKind kind,
                      const char *format, ...)
{
    AUTO_FREE char *path = path_of(in, key);
    va_list args;

    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    error_fill(err, kind, "%s %s", path, text);
    error_add_detail(err, "field", path);
}

json_t *field_get(const Fields *in, const char *key)
{
    json_t *value = json_object_get(in->object, key);
    return json_is_null(value) ? NULL : value;
}

bool json_string_has_nul(const json_t *string)
{
    return json_is_string(string) && strlen(json_string_value(string)) < json_string_length(string);
}

/* Sets *out to the member, or to NULL for one that may be omitted and is. JSON_TRUE stands for
 * either boolean. */
static bool get_typed(const Fields *in, const char *key, FieldNeed need, json_type type,
                      json_t **out, Error **err)
{
    static const char *const type_names[] = {
        [JSON_OBJECT] = "an object",   [JSON_ARRAY] = "an array",     [JSON_STRING] = "a string",
        [JSON_INTEGER] = "an integer", [JSON_TRUE] = "true or false",
    };
    json_t *value = field_get(in, key);

    *out = value;
    if (!value)
        return need == FIELD_OPTIONAL || field_fail(in, key, err, ERR_MALFORMED, "is required");
    return (json_is_boolean(value) ? JSON_TRUE : json_typeof(value)) == type ||
           field_fail(in, key, err, ERR_MALFORMED, "must be %s", type_names[type]);
}

static bool check_size(const Fields *in, const char *key, size_t size, size_t min, size_t max,
                       const char *unit, Error **err)
{
    if (size < min)
        return min == 1 ? field_fail(in, key, err, ERR_INVALID, "must not be empty")
                        : field_fail(in, key, err, ERR_INVALID, "needs at least %zu %s", min, unit);
    return size <= max || field_fail(in, key, err, ERR_INVALID, "has %zu %s, and the limit is %zu",
                                     size, unit, max);
}

bool field_text(const Fields *in, const char *key, FieldNeed need, size_t min, size_t max,
                const char **out, Error **err)
{
    json_t *value;

    if (!get_typed(in, key, need, JSON_STRING, &value, err))
        return false;
    if (!value)
        return true;
    if (json_string_has_nul(value))
        return field_fail(in, key, err, ERR_INVALID, "must not hold a NUL");
    if (!check_size(in, key, json_string_length(value), min, max, "bytes", err))
        return false;
    *out = json_string_value(value);
    return true;
}

bool field_int(const Fields *in, const char *key, FieldNeed need, int64_t min, int64_t max,
               int64_t *out, Error **err)
{
    json_t *value;

    if (!get_typed(in, key, need, JSON_INTEGER, &value, err))
        return false;
    if (!value)
        return true;
    if (json_integer_value(value) < min || json_integer_value(value) > max)
        return field_fail(in, key, err, ERR_INVALID, "must be from %lld to %lld", (long long)min,
                          (long long)max);
    *out = json_integer_value(value);
    return true;
}

bool field_bool(const Fields *in, const char *key, FieldNeed need, bool *out, Error **err)
{
    json_t *value;

    if (!get_typed(in, key, need, JSON_TRUE, &value, err))
        return false;
    if (value)
        *out = json_is_true(value);
    return true;
}

bool field_object(const Fields *in, const char *key, FieldNeed need, Fields *out, Error **err)
{
    AUTO_FREE char *path = path_of(in, key);
    json_t *value;

    bool found = get_typed(in, key, need, JSON_OBJECT, &value, err);
    out->object = found ? value : NULL;
    text_copy(out->path, sizeof out->path, path);
    return found;
}

bool field_array(const Fields *in, const char *key, FieldNeed need, size_t min, size_t max,
                 json_t **out, Error **err)
{
    json_t *value;

    if (!get_typed(in, key, need, JSON_ARRAY, &value, err))
        return false;
    if (!value)
        return true;
    if (!check_size(in, key, json_array_size(value), min, max, "items", err))
        return false;
    *out = value;
    return true;
}

bool field_item(const Fields *in, const char *key, size_t index, Fields *out, Error **err)
{
    AUTO_FREE char *array = path_of(in, key);

    out->object = json_array_get(field_get(in, key), index);
    snprintf(out->path, sizeof out->path, "%.100s[%zu]", array, index);
    return json_is_object(out->object) ||
           field_fail(in, key, err, ERR_MALFORMED, "must hold only objects");
}

static int index_of(const char *const names[], const char *name)
{
    for (int i = 0; names[i]; i++) {
        if (strcmp(names[i], name) == 0)
            return i;
    }
    return -1;
}

static char *joined(const char *const names[])
{
    Buffer list = { 0 };

    for (size_t i = 0; names[i]; i++)
        buffer_printf(&list, "%s%s", i ? ", " : "", names[i]);
    return buffer_take_text(&list);
}

bool field_enum(const Fields *in, const char *key, FieldNeed need, const char *const names[],
                int *out, Error **err)
{
    json_t *value;

    if (!get_typed(in, key, need, JSON_STRING, &value, err))
        return false;
    if (!value)
        return true;
    int index = json_string_has_nul(value) ? -1 : index_of(names, json_string_value(value));
    if (index < 0) {
        AUTO_FREE char *list = joined(names);
        return field_fail(in, key, err, ERR_MALFORMED, "must be one of: %s", list);
    }
    *out = index;
    return true;
}

bool fields_strict(const Fields *in, const char *const known[], Error **err)
{
    for (void *at = json_object_iter(in->object); at; at = json_object_iter_next(in->object, at)) {
        const char *key = json_object_iter_key(at);
        if (index_of(known, key) < 0) {
            AUTO_FREE char *list = joined(known);
            return field_fail(in, key, err, ERR_MALFORMED, "is not a known field; those are: %s",
                              list);
        }
    }
    return true;
}

static int64_t unit_of(const char *text)
{
    static const struct {
        const char *name;
        int64_t duration;
    } units[] = { { "s", SECOND }, { "m", MINUTE }, { "h", HOUR }, { "d", DAY } };

    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (strcmp(text, units[i].name) == 0)
            return units[i].duration;
    }
    return 0;
}

bool duration_parse(const char *text, int64_t *out)
{
    size_t whole_len = strspn(text, "0123456789");
    bool has_point = text[whole_len] == '.';
    size_t fraction_len = has_point ? strspn(text + whole_len + 1, "0123456789") : 0;
    size_t number_len = whole_len + has_point + fraction_len;
    int64_t unit = unit_of(text + number_len);

    if (!unit || number_len >= DURATION_LEN_MAX || whole_len == 0 ||
        (has_point && fraction_len == 0) || whole_len - strspn(text, "0") > DURATION_DIGITS_MAX)
        return false;

    /* 23 digits times a day's nanoseconds fit in 128 bits, so this is exact. */
    unsigned __int128 scaled = 0;
    unsigned __int128 scale = 1;
    for (size_t i = 0; i < number_len; i++) {
        if (text[i] != '.')
            scaled = scaled * 10 + (unsigned)(text[i] - '0');
        if (i > whole_len)
            scale *= 10;
    }
    scaled *= (uint64_t)unit;
    if (scaled == 0 || scaled % scale != 0)
        return false;
    *out = (int64_t)MIN_OF(scaled / scale, INT64_MAX);
    return true;
}

bool field_duration(const Fields *in, const char *key, FieldNeed need, int64_t *out, Error **err)
{
    const json_t *value = field_get(in, key);

    if (!value)
        return need == FIELD_OPTIONAL || field_fail(in, key, err, ERR_MALFORMED, "is required");
    return (json_is_string(value) && !json_string_has_nul(value) &&
            duration_parse(json_string_value(value), out)) ||
           field_fail(in, key, err, ERR_MALFORMED,
                      "must be a string with one positive number and one unit of s, m, h or d, "
                      "such as \"30s\" or \"1.5m\"");
}
