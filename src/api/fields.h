/* Typed readers for the members of a request. A wrong type or syntax, or a missing required member,
 * is ERR_MALFORMED (422); a broken limit or a NUL is ERR_INVALID (400). Each names the member's
 * dotted path in the detail "field". Null is the same as omitted, and an omitted optional member
 * leaves *out as it was, so set the default first. Results borrow from the JSON. */
#pragma once

#include <stdint.h>

#include "base/json.h"

typedef struct {
    json_t *object; /* NULL for an omitted one, in which every member is omitted */
    char path[128]; /* "" at the top */
} Fields;

typedef enum { FIELD_OPTIONAL, FIELD_REQUIRED } FieldNeed;

/* The member, or NULL if it is omitted or null. */
json_t *field_get(const Fields *in, const char *key);

/* `min` and `max` count bytes. */
bool field_text(const Fields *in, const char *key, FieldNeed need, size_t min, size_t max,
                const char **out, Error **err);
bool field_int(const Fields *in, const char *key, FieldNeed need, int64_t min, int64_t max,
               int64_t *out, Error **err);
bool field_bool(const Fields *in, const char *key, FieldNeed need, bool *out, Error **err);
/* Always sets *out. */
bool field_object(const Fields *in, const char *key, FieldNeed need, Fields *out, Error **err);
/* `min` and `max` count items. */
bool field_array(const Fields *in, const char *key, FieldNeed need, size_t min, size_t max,
                 json_t **out, Error **err);
/* An item of an array that field_array has passed, which must be an object. */
bool field_item(const Fields *in, const char *key, size_t index, Fields *out, Error **err);
/* The index in `names`, which ends with NULL. */
bool field_enum(const Fields *in, const char *key, FieldNeed need, const char *const names[],
                int *out, Error **err);
/* Nanoseconds. */
bool field_duration(const Fields *in, const char *key, FieldNeed need, int64_t *out, Error **err);
/* Refuses a member that is not in `known`, which ends with NULL. */
bool fields_strict(const Fields *in, const char *const known[], Error **err);

/* For a rule of the caller's own: "PATH " and then the text, with the detail. Always false. */
#define field_fail(...) (field_fill_error(__VA_ARGS__), error_false())
PRINTF_LIKE(5)
void field_fill_error(const Fields *in, const char *key, Error **err, ErrorKind kind,
                      const char *format, ...);

/* Whether a JSON string holds a NUL, for the items of arrays and maps. */
bool json_string_has_nul(const json_t *string);
/* Such as "30s" or "1.5m". One too long for 64 bits of nanoseconds (292 years) gives INT64_MAX. */
bool duration_parse(const char *text, int64_t *out);
