/* The patterns of a .dockerignore. No I/O. Paths are relative, as path_clean leaves them. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"

enum { IGNORE_FILE_MAX = 1 << 20 };

typedef struct {
    char *pattern;
    bool is_exception;
} IgnoreRule;

typedef struct {
    IgnoreRule *rules;
    size_t count;
} Ignores;

/* Free it even after a failure, which names the line. */
bool ignores_parse(Bytes text, Ignores *out, Error **err);
void ignores_free(Ignores *ignores);
#define AUTO_IGNORES __attribute__((cleanup(ignores_free)))

/* The last pattern that matches the path, or a directory above it, decides. */
bool ignores_exclude(const Ignores *ignores, const char *path);
/* Whether an exception could match something beneath that directory. */
bool ignores_may_spare(const Ignores *ignores, const char *directory);
