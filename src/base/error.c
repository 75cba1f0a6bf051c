#include "base/error.h"

#include <assert.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void replace(Error **err, ErrorKind kind, char *text)
{
    error_clear(err);
    *err = xcalloc(1, sizeof **err);
    (*err)->kind = kind;
    (*err)->text = text;
}

void error_fill(Error **err, ErrorKind kind, const char *format, ...)
{
    if (!err)
        return;
    va_list args;
    va_start(args, format);
    replace(err, kind, xvasprintf(format, args));
    va_end(args);
}

void error_fill_errno(Error **err, const char *format, ...)
{
    int cause = errno;
    if (!err)
        return;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *doing = xvasprintf(format, args);
    va_end(args);

    bool full = cause == ENOSPC || cause == EDQUOT;
    replace(err, full ? ERR_CAPACITY : ERR_INTERNAL, xasprintf("%s: %s", doing, strerror(cause)));
    if (full)
        error_add_detail(err, "reason", "node_disk_capacity");
    errno = cause;
}

void error_prefix(Error **err, const char *format, ...)
{
    if (!err)
        return;
    assert(*err);
    va_list args;
    va_start(args, format);
    AUTO_FREE char *doing = xvasprintf(format, args);
    va_end(args);

    AUTO_FREE char *cause = (*err)->text;
    (*err)->text = xasprintf("%s: %s", doing, cause);
}

void error_add_detail(Error **err, const char *key, const char *value)
{
    if (!err)
        return;
    Error *error = *err;
    assert(error && error->detail_count < ERROR_DETAILS_MAX);
    error->details[error->detail_count].key = xstrdup(key);
    error->details[error->detail_count++].value = xstrdup(value);
}

bool error_move(Error **err, Error **from)
{
    if (err) {
        error_clear(err);
        *err = TAKE(*from);
    }
    error_clear(from);
    return false;
}

bool error_copy(Error **err, const Error *from)
{
    error_fill(err, from->kind, "%s", from->text);
    for (size_t i = 0; i < from->detail_count; i++)
        error_add_detail(err, from->details[i].key, from->details[i].value);
    return false;
}

void error_clear(Error **err)
{
    if (!err || !*err)
        return;
    for (size_t i = 0; i < (*err)->detail_count; i++) {
        free((*err)->details[i].key);
        free((*err)->details[i].value);
    }
    free((*err)->text);
    free(*err);
    *err = NULL;
}

const char *error_kind_code(ErrorKind kind)
{
    static const char *const codes[ERR_KIND_COUNT] = {
        [ERR_INTERNAL] = "internal",
        [ERR_INVALID] = "invalid_request",
        [ERR_MALFORMED] = "invalid_request",
        [ERR_TOO_LARGE] = "invalid_request",
        [ERR_MEDIA_TYPE] = "invalid_request",
        [ERR_METHOD] = "invalid_request",
        [ERR_TIMEOUT] = "invalid_request",
        [ERR_UNAUTHORIZED] = "unauthorized",
        [ERR_FORBIDDEN] = "forbidden",
        [ERR_NOT_FOUND] = "not_found",
        [ERR_CONFLICT] = "conflict",
        [ERR_IDEMPOTENCY] = "idempotency_conflict",
        [ERR_PRECONDITION] = "failed_precondition",
        [ERR_RATE_LIMITED] = "rate_limited",
        [ERR_QUOTA] = "quota_exceeded",
        [ERR_CAPACITY] = "capacity_unavailable",
        [ERR_NOT_READY] = "service_unavailable",
        [ERR_UNAVAILABLE] = "service_unavailable",
    };
    return codes[kind];
}

const char *error_get_detail(const Error *error, const char *key)
{
    for (size_t i = 0; error && i < error->detail_count; i++) {
        if (strcmp(error->details[i].key, key) == 0)
            return error->details[i].value;
    }
    return NULL;
}
