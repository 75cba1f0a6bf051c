#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "api/base64.h"
#include "api/e2b/inside.h"
#include "api/internal.h"
#include "auth/directory.h"

/* Of each organization. A signature names no key, and anyone can ask for the search. */
enum { SIGNING_KEYS_MAX = 64 };

Token e2b_sign(const Api *api, const char *text)
{
    uint8_t mac[crypto_auth_BYTES];
    Token tag = { 0 };

    crypto_auth(mac, (const uint8_t *)text, strlen(text), api->sandbox_key.bytes);
    hex_encode(mac, sizeof mac, tag.text);
    return tag;
}

static Token token_of(const Api *api, TokenUse use, TokenClaim claim)
{
    AUTO_FREE char *text =
        xasprintf("token %d %s %s", use, claim.sandbox_id.text, claim.key_id.text);
    Token token = { 0 };

    snprintf(token.text, sizeof token.text, AUTH_SANDBOX_PREFIX "%s%s%.32s",
             id_bare(claim.sandbox_id).text, id_bare(claim.key_id).text, e2b_sign(api, text).text);
    return token;
}

Token e2b_token(const ApiCall *call, TokenUse use, Id sandbox_id)
{
    return token_of(call->api, use, (TokenClaim){ sandbox_id, call->caller.credential_id });
}

bool e2b_same_secret(const char *given, const char *right)
{
    return given && strlen(given) == strlen(right) && !sodium_memcmp(given, right, strlen(right));
}

TokenClaim e2b_token_claim(const Api *api, TokenUse use, const char *token)
{
    const char *digits = text_after(token ?: "", AUTH_SANDBOX_PREFIX);
    TokenClaim claim;

    return digits && id_parse_bare(digits, &claim.sandbox_id) &&
                   id_parse_bare(digits + sizeof(BareId) - 1, &claim.key_id) &&
                   e2b_same_secret(token, token_of(api, use, claim).text)
               ? claim
               : (TokenClaim){ 0 };
}

static bool signature_fits(const ApiCall *call, TokenClaim claim)
{
    const char *expiry = api_query(call, "signature_expiration");
    AUTO_FREE char *signed_text =
        xasprintf("%s:%s:%s:%s%s%s", api_query(call, "path") ?: "",
                  text_equal(http_method(call->http), "POST") ? "write" : "read",
                  api_query(call, "username") ?: "", token_of(call->api, TOKEN_ACCESS, claim).text,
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

typedef struct {
    const ApiCall *call;
    json_t *keys; /* by organization */
    TokenClaim found;
} SignerSearch;

static bool has_signed(Id sandbox_id, void *context)
{
    SignerSearch *search = context;
    const ApiCall *call = search->call;
    Id org_id;

    if (!sandboxes_find_owner(call->context, sandbox_id, &org_id))
        return false;
    if (!json_object_get(search->keys, org_id.text))
        json_object_set_new(
            search->keys, org_id.text,
            auth_key_list_in_use(call->auth, org_id, SURFACE_ECW, SIGNING_KEYS_MAX, NULL));

    const json_t *keys = json_object_get(search->keys, org_id.text);
    for (size_t i = 0; i < json_array_size(keys); i++) {
        TokenClaim claim = { sandbox_id, json_get_id(json_array_get(keys, i), "id") };
        if (signature_fits(call, claim)) {
            search->found = claim;
            return true;
        }
    }
    return false;
}

TokenClaim e2b_signature_claim(const ApiCall *call, Id sandbox_id)
{
    AUTO_JSON json_t *keys = json_object();
    SignerSearch search = { .call = call, .keys = keys };

    if (id_is_set(sandbox_id))
        has_signed(sandbox_id, &search);
    else
        sandboxes_search(call->context, has_signed, &search);
    return search.found;
}
