/* Quotes, escapes and variables in a Dockerfile's arguments. No I/O. Failures are ERR_INVALID. */
#pragma once

#include "base/json.h"

enum { EXPANSION_MAX = 128 << 10, EXPANSION_DEPTH_MAX = 32, EXPANSION_WORK_MAX = 32 << 20 };

typedef struct {
    const json_t *variables; /* an object of strings; may be NULL */
    char escape;
    bool keeps_quotes;       /* as in a heredoc */
    const json_t *fallbacks; /* for names that are not among the variables */
    size_t *work;            /* for words_spend; may be NULL */
} Lexicon;

/* A short text can stand for very much, so all of a stage's draw on one allowance. A byte that is
 * substituted counts as one. */
bool words_spend(size_t *work, size_t amount, Error **err);

/* Splits at the blanks outside quotes, and leaves each word as it was typed. */
json_t *words_split(const char *text, char escape);
/* Splits at every blank. */
json_t *words_fields(const char *text);
/* Removes quotes and escapes, and substitutes variables. The caller frees. */
char *words_expand(const Lexicon *lexicon, const char *text, Error **err);
