#include "auth/credential.h"

#include <string.h>

#include "auth/internal.h"

#define HEX_DIGITS "0123456789abcdefABCDEF"

static bool is_key(Db *db, const char *digits)
{
    AUTO_FREE char *key = xstrndup(digits, TOKEN_DIGITS);
    AUTO_JSON json_t *rows =
        db_query(db, NULL, "SELECT id FROM api_keys WHERE hash = ?", DB_TEXT(token_hash(key).text));
    return !rows || json_array_size(rows) > 0;
}

static bool follows(const char *text, const char *at, const char *prefix)
{
    size_t len = strlen(prefix);
    return (size_t)(at - text) >= len && text_after(at - len, prefix);
}

bool auth_finds_credential(Auth *auth, const char *text)
{
    for (const char *at = text; (at = strpbrk(at, HEX_DIGITS));) {
        size_t len = strspn(at, HEX_DIGITS);
        /* Its end, since an escape such as %20 before a key adds digits to the front. */
        if (len >= TOKEN_DIGITS &&
            (follows(text, at, AUTH_ATTACH_PREFIX) || follows(text, at, LOGIN_PREFIX) ||
             follows(text, at, AUTH_SANDBOX_PREFIX) || is_key(auth->db, at + len - TOKEN_DIGITS)))
            return true;
        at += len;
    }
    return false;
}

bool auth_may_be_credential(Auth *auth, const char *value)
{
    return strlen(value) <= 2 * sizeof(Token) && auth_finds_credential(auth, value);
}
