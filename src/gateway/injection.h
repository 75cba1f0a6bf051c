/* Which secrets a request gets. No I/O. */
#pragma once

#include "gateway/policy.h"
#include "http/url.h"

enum { INJECTED_HEADERS_MAX = 32, INJECTED_VALUE_MAX = 16 * KIB, PATH_PREFIX_MAX = 2048 };

/* It borrows from the rules. */
typedef struct {
    HttpPair headers[INJECTED_HEADERS_MAX];
    size_t count;
    const char *rule_id;     /* of the first rule that matched, or NULL */
    const char *unavailable; /* the id of a matching rule whose secret is missing, or NULL */
} Injection;

/* Whether every server reads the path alike: it starts with "/", and has no "%", "?", "#", ";",
 * backslash, empty segment or dot segment. No other path can be a prefix or match one. */
bool injection_path_is_plain(Bytes path);
/* False for what is no header's name, and for the names that frame or route a request. */
bool injection_header_is_allowed(const char *name);
bool injection_value_is_allowed(Bytes value);

/* `request_target` is the path with its query. For each header the first matching rule wins. */
Injection injection_find(const json_t *rules, const Target *target, const char *method,
                         const char *request_target);
