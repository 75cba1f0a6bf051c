#include "template/dockerfile/words.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "base/buffer.h"

#define BLANKS " \t\v\f\r"

/* Each try of a pattern copies the value. */
enum { TRIMMED_MAX = 4096, TRIM_STEPS_PER_BYTE = 256 };

typedef struct {
    const Lexicon *lexicon;
    const char *at;
    int depth;
    Error **err;
} Scanner;

static const char *end_of_word(const char *at, char escape)
{
    for (char quote = 0; *at && (quote || !strchr(BLANKS, *at)); at++) {
        if (*at == escape && quote != '\'' && at[1])
            at++;
        else if (quote ? *at == quote : *at == '"' || *at == '\'')
            quote = (char)(quote ? 0 : *at);
    }
    return at;
}

json_t *words_split(const char *text, char escape)
{
    json_t *words = json_array();

    for (const char *end; *(text += strspn(text, BLANKS)); text = end) {
        end = end_of_word(text, escape);
        json_array_append_new(words, json_stringn(text, (size_t)(end - text)));
    }
    return words;
}

json_t *words_fields(const char *text)
{
    json_t *words = json_array();

    for (size_t len; *(text += strspn(text, BLANKS)); text += len) {
        len = strcspn(text, BLANKS);
        json_array_append_new(words, json_stringn(text, len));
    }
    return words;
}

bool words_spend(size_t *work, size_t amount, Error **err)
{
    return !work || (*work += amount) <= EXPANSION_WORK_MAX ||
           error_set(err, ERR_INVALID,
                     "the stage's variables and ranges expand to more than %d MiB",
                     EXPANSION_WORK_MAX >> 20);
}

static bool scan_until(Scanner *scanner, char end, Buffer *out);

static char *take_name(Scanner *scanner)
{
    const char *start = scanner->at;
    bool is_number = isdigit((uint8_t)*start);

    while (is_number ? isdigit((uint8_t)*scanner->at)
                     : isalnum((uint8_t)*scanner->at) || *scanner->at == '_')
        scanner->at++;
    return xstrndup(start, (size_t)(scanner->at - start));
}

static void add_trimmed(Buffer *out, const char *value, const char *pattern, bool of_start,
                        bool is_greedy)
{
    size_t len = strlen(value);

    for (size_t tried = 0; tried <= len; tried++) {
        size_t cut = is_greedy ? len - tried : tried;
        AUTO_FREE char *part = xstrndup(of_start ? value : value + len - cut, cut);
        if (fnmatch(pattern, part, 0) == 0) {
            buffer_add(out, of_start ? value + cut : value, len - cut);
            return;
        }
    }
    buffer_add_text(out, value);
}

/* From the operator on, through the closing brace. */
static bool modify(Scanner *scanner, const char *name, const char *value, Buffer *out)
{
    bool has_colon = *scanner->at == ':';
    char sign = scanner->at[has_colon];
    AUTO_BUFFER Buffer word = { 0 };

    if (!sign || !strchr(has_colon ? "-+?" : "-+?#%", sign))
        return error_set(scanner->err, ERR_INVALID,
                         "${%s must go on with } or one of :- - :+ + :? ? # ## %% %%%%", name);
    scanner->at += has_colon + 1;
    bool trims = sign == '#' || sign == '%';
    bool is_greedy = trims && *scanner->at == sign;
    scanner->at += is_greedy;
    if (!scan_until(scanner, '}', &word))
        return false;

    bool is_set = value && (*value || !has_colon);
    if (sign == '?' && !is_set)
        return error_set(scanner->err, ERR_INVALID, "%s: %s", name,
                         word.len ? buffer_text(&word) : "it must have a value");
    size_t trimmed = trims && is_set ? strlen(value) : 0;
    if (trims && is_set && MAX_OF(trimmed, word.len) > TRIMMED_MAX)
        return error_set(scanner->err, ERR_INVALID, "a pattern can trim only up to %d bytes",
                         TRIMMED_MAX);
    if (!words_spend(scanner->lexicon->work,
                     trimmed * trimmed * (word.len + 1) / TRIM_STEPS_PER_BYTE, scanner->err))
        return false;
    if (trims)
        add_trimmed(out, is_set ? value : "", buffer_text(&word), sign == '#', is_greedy);
    else if (sign == '+')
        buffer_add_text(out, is_set ? buffer_text(&word) : "");
    else
        buffer_add_text(out, is_set ? value : buffer_text(&word));
    return true;
}

/* After the dollar sign. */
static bool substitute(Scanner *scanner, Buffer *out)
{
    bool has_braces = *scanner->at == '{';

    scanner->at += has_braces;
    AUTO_FREE char *name = take_name(scanner);
    const Lexicon *lexicon = scanner->lexicon;
    const char *value =
        json_get_text(lexicon->variables, name) ?: json_get_text(lexicon->fallbacks, name);
    if (value && !words_spend(lexicon->work, strlen(value), scanner->err))
        return false;
    if (has_braces && !*name)
        return error_set(scanner->err, ERR_INVALID, "${ must be followed by a variable's name");
    if (has_braces && *scanner->at != '}') {
        if (++scanner->depth > EXPANSION_DEPTH_MAX)
            return error_set(scanner->err, ERR_INVALID, "variables nest more than %d deep",
                             EXPANSION_DEPTH_MAX);
        bool is_modified = modify(scanner, name, value, out);
        scanner->depth--;
        return is_modified;
    }
    scanner->at += has_braces;
    buffer_add_text(out, !*name ? "$" : value ? value : "");
    return true;
}

static void unescape(Scanner *scanner, char quote, Buffer *out)
{
    char escape = scanner->lexicon->escape;
    char next = *scanner->at;
    bool is_selective = quote || scanner->lexicon->keeps_quotes;

    if (is_selective && (!next || (next != '$' && next != escape && next != quote)))
        buffer_add(out, &escape, 1);
    else if (next)
        buffer_add(out, scanner->at++, 1);
}

static bool scan_until(Scanner *scanner, char end, Buffer *out)
{
    char quote = 0;

    while (*scanner->at && (quote || *scanner->at != end)) {
        char letter = *scanner->at++;
        bool is_quote = !scanner->lexicon->keeps_quotes && (letter == '"' || letter == '\'');

        if (is_quote && (!quote || quote == letter))
            quote = (char)(quote ? 0 : letter);
        else if (quote != '\'' && letter == scanner->lexicon->escape)
            unescape(scanner, quote, out);
        else if (quote == '\'' || letter != '$')
            buffer_add(out, &letter, 1);
        else if (!substitute(scanner, out))
            return false;
        if (out->len > EXPANSION_MAX)
            return error_set(scanner->err, ERR_INVALID, "it expands to more than %d KiB",
                             EXPANSION_MAX >> 10);
    }
    if (quote || *scanner->at != end)
        return error_set(scanner->err, ERR_INVALID, "a closing %c is missing", quote ? quote : end);
    scanner->at += end != 0;
    return true;
}

char *words_expand(const Lexicon *lexicon, const char *text, Error **err)
{
    Scanner scanner = { lexicon, text, .err = err };
    AUTO_BUFFER Buffer out = { 0 };

    return scan_until(&scanner, 0, &out) ? xstrdup(buffer_text(&out)) : NULL;
}
