#include <stdio.h>
#include <string.h>

#include "auth/internal.h"
#include "base/buffer.h"

#define LAST_USED_PRECISION MINUTE

#define SELECT_LOGIN                                                                               \
    "SELECT " CALLER_COLUMNS ", t.id AS credential_id, t.expires_at FROM " CALLER_TABLES           \
    " JOIN login_tokens t ON t.user_id = u.id"
#define SELECT_KEY                                                                                 \
    "SELECT " CALLER_COLUMNS                                                                       \
    ", k.id AS credential_id, k.id AS key_id, k.expires_at, k.federation,"                         \
    " k.surfaces, k.last_used_at FROM " CALLER_TABLES                                              \
    " JOIN api_keys k ON k.user_id = u.id WHERE k.revoked_at IS NULL"

Token token_new(const char *prefix, int64_t lifetime)
{
    uint8_t random[TOKEN_DIGITS / 2];
    char digits[TOKEN_DIGITS + 1];
    Token token = { .expires_at = lifetime ? clock_wall() + lifetime : 0 };

    random_fill(random, sizeof random);
    hex_encode(random, sizeof random, digits);
    snprintf(token.text, sizeof token.text, "%s%s", prefix, digits);
    return token;
}

bool token_has_shape(const char *token, const char *prefix)
{
    const char *digits = text_after(token, prefix);
    return digits && strspn(digits, "0123456789abcdefABCDEF") == TOKEN_DIGITS &&
           !digits[TOKEN_DIGITS];
}

TokenHash token_hash(const char *token)
{
    TokenHash hash;
    digest_text(bytes_of_text(token), hash.text);
    return hash;
}

Caller caller_of(const json_t *row)
{
    return (Caller){
        .org_id = json_get_id(row, "org_id"),
        .user_id = json_get_id(row, "user_id"),
        .key_id = json_get_id(row, "key_id"),
        .credential_id = json_get_id(row, "credential_id"),
        .expires_at = json_get_int(row, "expires_at"),
        .is_admin = text_equal(json_get_text(row, "role"), auth_role_names[ROLE_ADMIN]),
        .is_operator = json_get_int(row, "is_operator") != 0,
        .may_federate = json_get_int(row, "federation") != 0,
    };
}

/* `rows` has the credential or nothing, and is NULL if the query failed. */
static bool admit(const json_t *rows, const char *what, Caller *out, Error **err)
{
    const json_t *row = json_array_get(rows, 0);
    Caller caller = caller_of(row);

    if (!row)
        return rows && error_set(err, ERR_UNAUTHORIZED, "%s is unknown or has been revoked", what);
    if (caller.expires_at && caller.expires_at <= clock_wall())
        return error_set(err, ERR_UNAUTHORIZED, "%s has expired", what);
    if (!org_check_enabled(row, ERR_UNAUTHORIZED, err))
        return false;
    *out = caller;
    return true;
}

static bool identify_login(Db *db, const char *token, Caller *out, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(db, err, SELECT_LOGIN " WHERE t.hash = ?", DB_TEXT(token_hash(token).text));
    return admit(rows, "the login token", out, err);
}

/* A failure is dropped: a full disk must not lock anyone out. */
static void note_key_use(Db *db, Id key_id, int64_t now)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_LAZY, NULL);

    if (transaction && db_run(db, NULL, "UPDATE api_keys SET last_used_at = ? WHERE id = ?",
                              DB_INT(now), DB_ID(key_id)))
        db_commit(&transaction, NULL);
}

static bool identify_key(Db *db, const char *token, Surface surface, Caller *out, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(db, err, SELECT_KEY " AND k.hash = ?", DB_TEXT(token_hash(token).text));
    const json_t *row = json_array_get(rows, 0);
    Caller caller;

    if (!admit(rows, "the API key", &caller, err))
        return false;
    if (!(json_get_int(row, "surfaces") & surface))
        return error_set(err, ERR_UNAUTHORIZED, "the API key is not enabled for the %s surface",
                         auth_surface_names[__builtin_ctz(surface)]);

    int64_t now = clock_wall();
    *out = caller;
    if (llabs(now - json_get_int(row, "last_used_at")) >= LAST_USED_PRECISION)
        note_key_use(db, out->key_id, now);
    return true;
}

bool auth_identify(Auth *auth, const char *token, Surface surface, Caller *out, Error **err)
{
    if (token_has_shape(token, ""))
        return identify_key(auth->db, token, surface, out, err);
    if (surface == SURFACE_NATIVE && token_has_shape(token, LOGIN_PREFIX))
        return identify_login(auth->db, token, out, err);
    if (token_has_shape(token, AUTH_ATTACH_PREFIX))
        return error_set(err, ERR_UNAUTHORIZED, "an attach token opens only its session's stream");
    return error_set(err, ERR_UNAUTHORIZED, "the token is not an API key%s",
                     surface == SURFACE_NATIVE ? " or a login token" : "");
}

bool auth_recall(Auth *auth, Id credential_id, Caller *out, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(auth->db, err, SELECT_KEY " AND k.id = ?", DB_ID(credential_id));

    if (rows && json_array_size(rows) == 0) {
        json_decref(rows);
        rows = db_query(auth->db, err, SELECT_LOGIN " WHERE t.id = ?", DB_ID(credential_id));
    }
    return admit(rows, "the key or login behind this token", out, err);
}

Id auth_owner_id(Id org_id, const char *federated_org, const char *federated_user)
{
    const char *parts[] = { "owner", org_id.text, federated_org, federated_user };
    AUTO_BUFFER Buffer name = { 0 };
    char digits[DIGEST_TEXT_SIZE];
    Id id = { 0 };

    for (size_t i = 0; i < COUNT_OF(parts); i++)
        buffer_add(&name, parts[i], strlen(parts[i]) + 1);
    digest_text(buffer_bytes(&name), digits);
    /* The version and variant of a custom UUID, which no id from id_new has. */
    digits[12] = digits[16] = '8';
    id_parse_bare(digits, &id);
    return id;
}
