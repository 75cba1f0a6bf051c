#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "api/base64.h"
#include "api/e2b/inside.h"
#include "api/internal.h"

Token e2b_sign(const Api *api, const char *text)
{
    uint8_t mac[crypto_auth_BYTES];
    Token tag = { 0 };

    crypto_auth(mac, (const uint8_t *)text, strlen(text), api->sandbox_key.bytes);
    hex_encode(mac, sizeof mac, tag.text);
    return tag;
}

Token e2b_token(const Api *api, TokenUse use, Id sandbox_id)
{
    AUTO_FREE char *claim = xasprintf("token %d %s", use, sandbox_id.text);
    Token token = { 0 };

    snprintf(token.text, sizeof token.text, AUTH_SANDBOX_PREFIX "%s%.32s", id_bare(sandbox_id).text,
             e2b_sign(api, claim).text);
    return token;
}

bool e2b_same_secret(const char *given, const char *right)
{
    return given && strlen(given) == strlen(right) && !sodium_memcmp(given, right, strlen(right));
}

Id e2b_token_opens(const Api *api, TokenUse use, const char *token)
{
    Id id;

    return token && id_parse_bare(text_after(token, AUTH_SANDBOX_PREFIX) ?: "", &id) &&
                   e2b_same_secret(token, e2b_token(api, use, id).text)
               ? id
               : (Id){ 0 };
}

bool e2b_signature_fits(Id sandbox_id, void *context)
{
    const ApiCall *call = context;
    const char *expiry = api_query(call, "signature_expiration");
    AUTO_FREE char *signed_text = xasprintf(
        "%s:%s:%s:%s%s%s", api_query(call, "path") ?: "",
        text_equal(http_method(call->http), "POST") ? "write" : "read",
        api_query(call, "username") ?: "", e2b_token(call->api, TOKEN_ACCESS, sandbox_id).text,
        expiry ? ":" : "", expiry ?: "");
    uint8_t digest[crypto_hash_sha256_BYTES];
    AUTO_BUFFER Buffer right = { 0 };
    AUTO_FREE char *given = xstrdup(api_query(call, "signature"));

    crypto_hash_sha256(digest, (const uint8_t *)signed_text, strlen(signed_text));
    buffer_add_text(&right, "v1_");
    base64_encode((Bytes){ digest, sizeof digest }, &right);
    buffer_truncate(&right, right.len - strlen("="));
    /* Some clients leave a plus unescaped. */
    for (char *space; (space = strchr(given, ' '));)
        *space = '+';
    return e2b_same_secret(given, buffer_text(&right));
}
