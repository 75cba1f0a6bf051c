#include <stdio.h>
#include <string.h>

#include "auth/credential.h"
#include "auth/internal.h"
#include "auth/password.h"

#define LAST_USED_PRECISION MINUTE

/* The columns that caller_of reads, from `users u`. */
#define CALLER_COLUMNS                                                                             \
    "u.id AS user_id, u.org_id, CASE WHEN u.role = 'admin' AND u.org_id IN"                        \
    " (SELECT managing_org_id FROM cluster) THEN 1 ELSE 0 END AS is_operator"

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

static Caller caller_of(const json_t *row)
{
    return (Caller){
        .org_id = json_get_id(row, "org_id"),
        .user_id = json_get_id(row, "user_id"),
        .key_id = json_get_id(row, "key_id"),
        .is_operator = json_get_int(row, "is_operator") != 0,
    };
}

bool auth_login(Auth *auth, const char *email, const char *password, Token *token, Caller *caller,
                Error **err)
{
    AUTO_JSON json_t *rows = db_query(auth->db, err,
                                      "SELECT " CALLER_COLUMNS ", u.password_hash FROM users u"
                                      " WHERE lower(u.email) = lower(?)",
                                      DB_TEXT(email));
    const json_t *row = json_array_get(rows, 0);
    bool matches;

    if (!rows || !password_verify(json_get_text(row, "password_hash"), password, &matches, err))
        return false;
    if (!matches)
        return error_set(err, ERR_UNAUTHORIZED, "wrong email or password");

    Token issued = token_new(LOGIN_PREFIX, AUTH_LOGIN_LIFETIME);
    if (!db_run(auth->db, err,
                "INSERT INTO login_tokens (hash, user_id, expires_at) VALUES (?, ?, ?)",
                DB_TEXT(token_hash(issued.text).text), DB_TEXT(json_get_text(row, "user_id")),
                DB_INT(issued.expires_at)))
        return false;
    *token = issued;
    *caller = caller_of(row);
    return true;
}

bool auth_logout(Auth *auth, const char *token, Error **err)
{
    return db_run(auth->db, err, "DELETE FROM login_tokens WHERE hash = ?",
                  DB_TEXT(token_hash(token).text));
}

static bool identify_login(Db *db, const char *token, Caller *out, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(db, err,
                 "SELECT " CALLER_COLUMNS " FROM login_tokens t JOIN users u ON u.id = t.user_id"
                 " WHERE t.hash = ? AND t.expires_at > ?",
                 DB_TEXT(token_hash(token).text), DB_INT(clock_wall()));
    if (!rows)
        return false;
    if (json_array_size(rows) == 0)
        return error_set(err, ERR_UNAUTHORIZED, "the login token is unknown or has expired");
    *out = caller_of(json_array_get(rows, 0));
    return true;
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
        db_query(db, err,
                 "SELECT " CALLER_COLUMNS ", k.id AS key_id, k.surfaces, k.last_used_at"
                 " FROM api_keys k JOIN users u ON u.id = k.user_id"
                 " WHERE k.hash = ? AND k.revoked_at IS NULL",
                 DB_TEXT(token_hash(token).text));
    if (!rows)
        return false;
    const json_t *row = json_array_get(rows, 0);
    if (!row)
        return error_set(err, ERR_UNAUTHORIZED, "the API key is unknown or has been revoked");
    if (!(json_get_int(row, "surfaces") & surface))
        return error_set(err, ERR_UNAUTHORIZED, "the API key is not enabled for the %s surface",
                         auth_surface_names[__builtin_ctz(surface)]);

    int64_t now = clock_wall();
    *out = caller_of(row);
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

bool auth_attach_issue(Auth *auth, Id org_id, Id session_id, Token *out, Error **err)
{
    Token token = token_new(AUTH_ATTACH_PREFIX, AUTH_ATTACH_LIFETIME);
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(auth->db, DB_LAZY, err);

    if (!transaction ||
        !db_run(auth->db, err,
                "INSERT INTO attach_tokens (hash, org_id, session_id, expires_at)"
                " VALUES (?, ?, ?, ?)",
                DB_TEXT(token_hash(token.text).text), DB_ID(org_id), DB_ID(session_id),
                DB_INT(token.expires_at)) ||
        !db_commit(&transaction, err))
        return false;
    *out = token;
    return true;
}

bool auth_attach_find(Auth *auth, const char *token, Id *session_id, Id *org_id, Error **err)
{
    if (!token_has_shape(token, AUTH_ATTACH_PREFIX))
        return error_set(err, ERR_INVALID,
                         "this route takes an attach token: " AUTH_ATTACH_PREFIX
                         " and 64 hex digits");

    AUTO_JSON json_t *rows =
        db_query(auth->db, err,
                 "SELECT org_id, session_id FROM attach_tokens WHERE hash = ? AND expires_at > ?",
                 DB_TEXT(token_hash(token).text), DB_INT(clock_wall()));
    if (!rows)
        return false;
    const json_t *row = json_array_get(rows, 0);
    if (!row)
        return error_set(err, ERR_UNAUTHORIZED,
                         "the attach token is unknown or has expired; repeat the request that "
                         "created the session, with its Idempotency-Key, for a new one");
    *session_id = json_get_id(row, "session_id");
    *org_id = json_get_id(row, "org_id");
    return true;
}

bool auth_attach_check(Auth *auth, const char *token, Id session_id, Id *org_id, Error **err)
{
    Id opened;
    Id owner;

    if (!auth_attach_find(auth, token, &opened, &owner, err))
        return false;
    if (!id_equal(opened, session_id))
        return error_set(err, ERR_FORBIDDEN, "the attach token is for another session");
    *org_id = owner;
    return true;
}
