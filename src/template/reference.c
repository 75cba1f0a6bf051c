#include <ctype.h>
#include <string.h>

#include "base/bytes.h"
#include "template/template.h"

#define WORD "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

enum { REFERENCE_MAX = 384, DIGEST_PREFIX_MIN = 12 };

/* Copies the first `len` characters if all are in `alphabet` and they fit. */
static bool copy_part(const char *text, size_t len, const char *alphabet, char *out, size_t size)
{
    if (len == 0 || len >= size || strspn(text, alphabet) < len)
        return false;
    memcpy(out, text, len);
    out[len] = '\0';
    return true;
}

static bool parse_tag(const char *text, TemplateReference *out, Error **err)
{
    if (strspn(text, WORD) && copy_part(text, strlen(text), WORD ".-", out->tag, sizeof out->tag))
        return true;
    return error_set(err, ERR_MALFORMED,
                     "a template's tag is 1 to 128 letters, digits, '_', '.' or '-', and starts "
                     "with neither of the last two");
}

static bool parse_digest(const char *text, TemplateReference *out, Error **err)
{
    static const char *const algorithms[] = { "sha256", "blake3" };

    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        const char *rest = text_after(text, algorithms[i]);
        if (rest && *rest++ == ':' && strlen(rest) >= DIGEST_PREFIX_MIN &&
            copy_part(rest, strlen(rest), "0123456789abcdef", out->digest, sizeof out->digest)) {
            text_copy(out->algorithm, sizeof out->algorithm, algorithms[i]);
            return true;
        }
    }
    return error_set(
        err, ERR_MALFORMED,
        "a template's digest is sha256: or blake3: and 12 to 64 lower-case hex digits");
}

bool template_reference_parse(const char *text, TemplateReference *out, Error **err)
{
    TemplateReference parsed = { 0 };

    if (strnlen(text, REFERENCE_MAX + 1) > REFERENCE_MAX)
        return error_set(err, ERR_MALFORMED, "a template reference is at most %d bytes",
                         REFERENCE_MAX);

    size_t len = strcspn(text, ":@");
    if (!copy_part(text, len, WORD ".-", parsed.name, sizeof parsed.name) ||
        text_equal(parsed.name, ".") || text_equal(parsed.name, ".."))
        return error_set(err, ERR_MALFORMED,
                         "a template's name is 1 to 255 letters, digits, '_', '.' or '-', and is "
                         "not \".\" or \"..\"");

    const char *rest = text + len;
    if (*rest == '@' ? !parse_digest(rest + 1, &parsed, err)
                     : !parse_tag(*rest ? rest + 1 : "latest", &parsed, err))
        return false;
    *out = parsed;
    return true;
}

bool image_reference_check(const char *text, Error **err)
{
    const size_t longest = 512;
    size_t len = 0;

    while (isalnum((uint8_t)text[len]) || (len && text[len] && strchr("._-/:@", text[len])))
        len++;
    return (len && len <= longest && !text[len] && !strstr(text, "//")) ||
           error_set(err, ERR_INVALID,
                     "an image is named [HOST[:PORT]/]NAME[:TAG][@sha256:DIGEST]");
}
