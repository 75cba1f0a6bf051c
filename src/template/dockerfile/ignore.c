#include "template/dockerfile/ignore.h"

#include <fnmatch.h>
#include <string.h>

#include "base/memory.h"
#include "template/dockerfile/scope.h"

#define BLANKS " \t\r"

/* Each one multiplies the ways to match. */
enum { DEEP_WILDCARDS_MAX = 8 };

static bool add_rule(Ignores *ignores, char *line, Error **err)
{
    int deep_wildcards = 0;

    const char *stray = strchr(line, '\r');
    if (stray && stray[strspn(stray, BLANKS)])
        return error_set(err, ERR_INVALID, "lines must end with LF or CRLF, not with CR alone");
    if (*line == '#')
        return true;
    line += strspn(line, BLANKS);
    for (size_t len = strlen(line); len && strchr(BLANKS, line[len - 1]);)
        line[--len] = '\0';
    if (!*line)
        return true;
    if (text_equal(line, "!"))
        return error_set(err, ERR_INVALID, "! needs a pattern");
    for (const char *at = line; (at = strstr(at, "**")); at += 2)
        deep_wildcards++;
    if (deep_wildcards > DEEP_WILDCARDS_MAX)
        return error_set(err, ERR_INVALID, "a pattern can have ** %d times", DEEP_WILDCARDS_MAX);

    bool is_exception = *line == '!';
    line += is_exception;
    ignores->rules = xrealloc(ignores->rules, ignores->count + 1, sizeof *ignores->rules);
    ignores->rules[ignores->count++] =
        (IgnoreRule){ path_clean(line + strspn(line, BLANKS)), is_exception };
    return true;
}

bool ignores_parse(Bytes text, Ignores *out, Error **err)
{
    AUTO_FREE char *copy = xstrndup(text.len ? (const char *)text.data : "", text.len);
    char *rest = copy + (text_after(copy, "\xef\xbb\xbf") ? 3 : 0);

    /* Patterns that are misread would send what was meant to stay private. */
    if (strlen(copy) != text.len)
        return error_set(err, ERR_INVALID, "it is not text in UTF-8");
    for (int line = 1; rest; line++) {
        if (!add_rule(out, strsep(&rest, "\n"), err))
            return error_wrap(err, "line %d", line);
    }
    return true;
}

void ignores_free(Ignores *ignores)
{
    while (ignores->count)
        free(ignores->rules[--ignores->count].pattern);
    free(TAKE(ignores->rules));
}

static const char *after_part(const char *path)
{
    const char *end = strchrnul(path, '/');
    return end + (*end == '/');
}

static bool first_parts_match(const char *pattern, const char *path)
{
    AUTO_FREE char *glob = xstrndup(pattern, strcspn(pattern, "/"));
    AUTO_FREE char *name = xstrndup(path, strcspn(path, "/"));
    return fnmatch(glob, name, 0) == 0;
}

static bool matches(const char *pattern, const char *path)
{
    const char *below = text_after(pattern, "**/");

    if (!*pattern || !*path)
        return !*pattern;
    if (below ? matches(below, path)
              : first_parts_match(pattern, path) && matches(after_part(pattern), after_part(path)))
        return true;
    return text_after(pattern, "**") && matches(pattern, after_part(path));
}

bool ignores_exclude(const Ignores *ignores, const char *path)
{
    for (size_t i = ignores->count; i-- > 0;) {
        if (*ignores->rules[i].pattern && matches(ignores->rules[i].pattern, path))
            return !ignores->rules[i].is_exception;
    }
    return false;
}

static bool could_match_beneath(const char *pattern, const char *path)
{
    for (; *pattern && *path; pattern = after_part(pattern), path = after_part(path)) {
        if (text_after(pattern, "**"))
            return true;
        if (!first_parts_match(pattern, path))
            return false;
    }
    return *pattern;
}

bool ignores_may_spare(const Ignores *ignores, const char *directory)
{
    for (size_t i = 0; i < ignores->count; i++) {
        if (ignores->rules[i].is_exception &&
            could_match_beneath(ignores->rules[i].pattern, directory))
            return true;
    }
    return false;
}
