/* The tokens that open one session's stream. */
#include "auth/internal.h"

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

bool auth_attach_bind(Auth *auth, const Token *token, Id credential_id, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(auth->db, DB_LAZY, err);

    return transaction &&
           db_run(auth->db, err, "UPDATE attach_tokens SET credential_id = ? WHERE hash = ?",
                  DB_ID(credential_id), DB_TEXT(token_hash(token->text).text)) &&
           db_commit(&transaction, err);
}

bool auth_attach_find(Auth *auth, const char *token, AttachGrant *out, Error **err)
{
    if (!token_has_shape(token, AUTH_ATTACH_PREFIX))
        return error_set(err, ERR_INVALID,
                         "this route takes an attach token: " AUTH_ATTACH_PREFIX
                         " and 64 hex digits");

    AUTO_JSON json_t *rows =
        db_query(auth->db, err,
                 "SELECT org_id, session_id, credential_id FROM attach_tokens"
                 " WHERE hash = ? AND expires_at > ? AND credential_id IS NOT NULL",
                 DB_TEXT(token_hash(token).text), DB_INT(clock_wall()));
    if (!rows)
        return false;
    const json_t *row = json_array_get(rows, 0);
    if (!row)
        return error_set(err, ERR_UNAUTHORIZED,
                         "the attach token is unknown or has expired; repeat the request that "
                         "created the session, with its Idempotency-Key, for a new one");
    *out = (AttachGrant){ json_get_id(row, "org_id"), json_get_id(row, "session_id"),
                          json_get_id(row, "credential_id") };
    return true;
}
