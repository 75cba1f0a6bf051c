#include "api/router.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

enum { SEGMENTS_MAX = 16 };

typedef struct {
    char *items[SEGMENTS_MAX];
    size_t count;
} Segments;

void router_add(Router *router, const char *prefix, const ApiRoute *route, void *context)
{
    RouterEntry entry = { xasprintf("%s%s", prefix, route->pattern), 0, route, context,
                          audit_rule_of(route) };

    assert(route->access && route->handler && entry.pattern[0] == '/');
    for (const char *at = entry.pattern; *at; at++) {
        if (*at == '{')
            at = strchr(at, '}');
        else
            entry.literal_len++;
        assert(at);
    }
    router->entries = xrealloc(router->entries, router->count + 1, sizeof entry);
    router->entries[router->count++] = entry;
}

void router_free(Router *router)
{
    for (size_t i = 0; i < router->count; i++)
        free(router->entries[i].pattern);
    free(router->entries);
    *router = (Router){ 0 };
}

void params_free(ApiParams *params)
{
    for (size_t i = 0; i < params->count; i++)
        free(params->items[i].value);
    params->count = 0;
}

static void segments_free(Segments *segments)
{
    for (size_t i = 0; i < segments->count; i++)
        free(segments->items[i]);
}

/* Splits before decoding, so that %2F stays inside its segment. */
static bool split_path(const char *path, Segments *out, Error **err)
{
    while (*path == '/' && out->count < SEGMENTS_MAX) {
        Bytes raw = { (const uint8_t *)path + 1, strcspn(path + 1, "/") };
        char *segment = url_decode(raw, false, err);
        if (!segment)
            return false;
        out->items[out->count++] = segment;
        path += 1 + raw.len;
    }
    return !*path || error_set(err, ERR_NOT_FOUND, "no such route");
}

/* `pattern` is `{name}` or literal text. Only a non-NULL `params` collects the value. */
static bool match_part(Bytes pattern, Bytes text, ApiParams *params)
{
    if (pattern.len == 0 || pattern.data[0] != '{')
        return pattern.len == text.len && memcmp(pattern.data, text.data, text.len) == 0;
    if (text.len > 0 && params) {
        assert(params->count < API_PARAMS_MAX);
        snprintf(params->items[params->count].name, sizeof params->items[0].name, "%.*s",
                 (int)pattern.len - 2, (const char *)pattern.data + 1);
        params->items[params->count++].value = xstrndup((const char *)text.data, text.len);
    }
    return text.len > 0;
}

/* Moves what precedes the last colon to *before, and leaves what follows it. */
static bool split_verb(Bytes *text, Bytes *before)
{
    const uint8_t *colon = memrchr(text->data, ':', text->len);
    Bytes separator;

    return colon && bytes_take(text, (size_t)(colon - text->data), before) &&
           bytes_take(text, 1, &separator);
}

static bool match_segment(Bytes pattern, Bytes text, ApiParams *params)
{
    Bytes pattern_noun;
    Bytes noun;

    if (split_verb(&pattern, &pattern_noun) &&
        !(split_verb(&text, &noun) && match_part(pattern_noun, noun, params)))
        return false;
    return match_part(pattern, text, params);
}

static bool match(const char *pattern, const Segments *segments, ApiParams *params)
{
    for (size_t i = 0; i < segments->count; i++) {
        if (*pattern != '/')
            return false;
        Bytes part = { (const uint8_t *)pattern + 1, strcspn(pattern + 1, "/") };
        if (!match_segment(part, bytes_of_text(segments->items[i]), params))
            return false;
        pattern += 1 + part.len;
    }
    return !*pattern;
}

static void allow(Buffer *allowed, const char *method)
{
    if (!strstr(buffer_text(allowed), method))
        buffer_printf(allowed, "%s%s%s", allowed->len ? ", " : "", method,
                      text_equal(method, "GET") ? ", HEAD" : "");
}

bool router_find(const Router *router, const char *method, const char *path,
                 const RouterEntry **out, ApiParams *params, Buffer *allowed, Error **err)
{
    __attribute__((cleanup(segments_free))) Segments segments = { 0 };
    const char *wanted = text_equal(method, "HEAD") ? "GET" : method;
    const RouterEntry *best = NULL;
    const RouterEntry *other = NULL;

    if (!split_path(path, &segments, err))
        return false;
    for (size_t i = 0; i < router->count; i++) {
        const RouterEntry *entry = &router->entries[i];
        if (!match(entry->pattern, &segments, NULL))
            continue;
        allow(allowed, entry->route->method);
        if (!text_equal(entry->route->method, wanted))
            other = entry;
        else if (!best || entry->literal_len > best->literal_len)
            best = entry;
    }

    *out = best ? best : other;
    if (best)
        return match(best->pattern, &segments, params);
    if (other)
        return error_set(err, ERR_METHOD, "this route takes %s, not %s", buffer_text(allowed),
                         method);
    return error_set(err, ERR_NOT_FOUND, "no such route");
}
