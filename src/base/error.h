/* A failing function returns false (or NULL, or -1) and fills *err, which starts as NULL. Each
 * layer adds what it was doing, and only the top one logs or replies. `err` itself may be NULL
 * when the caller has no use for the cause. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

/* Each API picks its status and code from the kind. */
typedef enum {
    ERR_INTERNAL,
    ERR_INVALID,   /* a value breaks a rule or a limit */
    ERR_MALFORMED, /* well-formed JSON of the wrong shape */
    ERR_TOO_LARGE,
    ERR_MEDIA_TYPE,
    ERR_METHOD,
    ERR_TIMEOUT, /* the client was too slow */
    ERR_UNAUTHORIZED,
    ERR_FORBIDDEN,
    ERR_NOT_FOUND,
    ERR_CONFLICT,
    ERR_IDEMPOTENCY,
    ERR_PRECONDITION,
    ERR_RATE_LIMITED,
    ERR_CAPACITY,
    ERR_NOT_READY, /* it will be, shortly */
    ERR_UNAVAILABLE,
    ERR_QUOTA,
    ERR_KIND_COUNT,
} ErrorKind;

enum { ERROR_DETAILS_MAX = 4 };

typedef struct {
    ErrorKind kind;
    char *text; /* may quote a user or a guest, so it need not be UTF-8 */
    size_t detail_count;
    struct {
        char *key;
        char *value;
    } details[ERROR_DETAILS_MAX];
} Error;

PRINTF_LIKE(3) void error_fill(Error **err, ErrorKind kind, const char *format, ...);
PRINTF_LIKE(2) void error_prefix(Error **err, const char *format, ...);
void error_add_detail(Error **err, const char *key, const char *value);

/* Its value, or NULL. Accepts a NULL error. */
const char *error_get_detail(const Error *error, const char *key);

static inline bool error_false(void)
{
    return false;
}

/* All three are false, so that `return error_set(...)` reads as a failure to analysers too. */
#define error_set(...) (error_fill(__VA_ARGS__), error_false())
#define error_wrap(...) (error_prefix(__VA_ARGS__), error_false())
#define error_detail(...) (error_add_detail(__VA_ARGS__), error_false())

/* error_set for a failed system call: appends errno's text, and a full disk is ERR_CAPACITY. */
PRINTF_LIKE(2) void error_fill_errno(Error **err, const char *format, ...);
#define error_errno(...) (error_fill_errno(__VA_ARGS__), error_false())

/* Moves *from into *err. Always false. */
bool error_move(Error **err, Error **from);
/* Fills *err with a copy. Always false. */
bool error_copy(Error **err, const Error *from);
void error_clear(Error **err);
#define AUTO_ERROR __attribute__((cleanup(error_clear)))

/* The kind's stable name, such as "not_found", as records and replies spell it. */
const char *error_kind_code(ErrorKind kind);
