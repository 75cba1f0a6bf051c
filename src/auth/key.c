#include "auth/internal.h"

#define SELECT_KEY                                                                                 \
    "SELECT k.id, k.org_id, k.user_id, k.name, k.created_by, u.email AS created_by_email,"         \
    " k.surfaces AS allowed_surfaces, k.federation, k.expires_at, k.last_used_at, k.revoked_at,"   \
    " k.created_at, k.updated_at"                                                                  \
    " FROM api_keys k LEFT JOIN users u ON u.id = k.created_by"
/* At the time ?1. */
#define KEY_WORKS "k.revoked_at IS NULL AND (k.expires_at IS NULL OR k.expires_at > ?1)"

const char *const auth_surface_names[] = { "native", "ecw", NULL };

static json_t *key_present(json_t *row)
{
    int64_t surfaces = json_get_int(row, "allowed_surfaces");
    json_t *names = json_array();

    for (int bit = 0; auth_surface_names[bit]; bit++) {
        if (surfaces & (1 << bit))
            json_array_append_new(names, json_string(auth_surface_names[bit]));
    }
    json_object_set_new(row, "allowed_surfaces", names);
    row_present_flag(row, "federation");
    return row_present(row);
}

bool key_insert(Db *db, Id id, Id org_id, const NewKey *key, const char *secret, Error **err)
{
    return db_run(db, err,
                  "INSERT INTO api_keys (id, hash, org_id, user_id, name, surfaces, created_by,"
                  " created_at, updated_at, expires_at, federation)"
                  " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?8, ?9, ?10)",
                  DB_ID(id), DB_TEXT(token_hash(secret).text), DB_ID(org_id), DB_ID(key->user_id),
                  DB_TEXT(key->name), DB_INT(key->surfaces), DB_ID(key->created_by),
                  DB_INT(clock_wall()), key->expires_at ? DB_INT(key->expires_at) : DB_NULL,
                  DB_INT(key->federation));
}

static bool key_check(const NewKey *key, Error **err)
{
    if (!name_check("name", key->name, err))
        return false;
    if (!key->surfaces) {
        error_fill(err, ERR_INVALID, "allowed_surfaces must name native, ecw or both");
        return error_detail(err, "field", "allowed_surfaces");
    }
    if (!key->expires_at || key->expires_at > clock_wall())
        return true;
    error_fill(err, ERR_INVALID, "expires_at must be in the future");
    return error_detail(err, "field", "expires_at");
}

static bool make_room(Db *db, Id org_id, Id user_id, Error **err)
{
    int64_t now = clock_wall();
    AUTO_JSON json_t *users =
        db_query(db, err,
                 "SELECT (SELECT count(*) FROM api_keys k WHERE k.user_id = u.id AND " KEY_WORKS
                 ") AS count FROM users u WHERE id = ?2 AND org_id = ?3 AND deleted_at IS NULL",
                 DB_INT(now), DB_ID(user_id), DB_ID(org_id));
    if (!users)
        return false;
    if (json_array_size(users) == 0) {
        error_fill(err, ERR_INVALID, "user_id must name a user of this organization");
        return error_detail(err, "field", "user_id");
    }
    if (json_get_int(json_array_get(users, 0), "count") >= AUTH_KEYS_MAX)
        return error_set(err, ERR_CONFLICT, "a user has at most %d keys: revoke one first",
                         AUTH_KEYS_MAX);
    /* Not the first user's: a forgotten key in credentials.json would count as a new one. */
    return db_run(db, err,
                  "DELETE FROM api_keys WHERE id IN (SELECT id FROM api_keys k WHERE user_id = ?2"
                  " AND NOT (" KEY_WORKS ") ORDER BY id DESC LIMIT ?3 OFFSET ?3)"
                  " AND user_id NOT IN (SELECT root_user_id FROM cluster)",
                  DB_INT(now), DB_ID(user_id), DB_INT(AUTH_KEYS_MAX));
}

json_t *auth_key_create(Auth *auth, Id org_id, const NewKey *key, Token *secret, Error **err)
{
    AUTO_JSON json_t *org = auth_org_get(auth, org_id, err);
    Token token = token_new("", 0);
    Id id = id_new();

    if (!org || !key_check(key, err))
        return NULL;
    AUTO_ROLLBACK DbTransaction *transaction = directory_begin(auth->db, err);
    if (!transaction || !make_room(auth->db, org_id, key->user_id, err) ||
        !key_insert(auth->db, id, org_id, key, token.text, err) || !db_commit(&transaction, err))
        return NULL;
    json_t *row = db_row(auth->db, err, SELECT_KEY " WHERE k.id = ?", DB_ID(id));
    if (!row)
        return NULL;
    *secret = token;
    return key_present(row);
}

json_t *auth_key_list(Auth *auth, Id org_id, Id user_id, Error **err)
{
    AUTO_JSON json_t *org = auth_org_get(auth, org_id, err);
    if (!org)
        return NULL;
    return rows_present(db_query(auth->db, err,
                                 SELECT_KEY " WHERE k.org_id = ? AND k.user_id ="
                                            " coalesce(?, k.user_id) ORDER BY k.id",
                                 DB_ID(org_id), DB_ID(user_id)),
                        key_present);
}

json_t *auth_key_list_in_use(Auth *auth, Id org_id, Surface surface, size_t limit, Error **err)
{
    return db_query(auth->db, err,
                    "SELECT id FROM api_keys k WHERE " KEY_WORKS " AND org_id = ?2"
                    " AND (surfaces & ?3) <> 0 ORDER BY coalesce(last_used_at, 0) DESC LIMIT ?4",
                    DB_INT(clock_wall()), DB_ID(org_id), DB_INT(surface), DB_INT((int64_t)limit));
}

bool auth_key_revoke(Auth *auth, Id org_id, Id user_id, Id key_id, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = directory_begin(auth->db, err);
    if (!transaction)
        return false;
    int64_t changed =
        db_change(auth->db, err,
                  "UPDATE api_keys SET revoked_at = coalesce(revoked_at, ?1),"
                  " updated_at = coalesce(revoked_at, ?1)"
                  " WHERE id = ?2 AND org_id = ?3 AND user_id = coalesce(?4, user_id)",
                  DB_INT(clock_wall()), DB_ID(key_id), DB_ID(org_id), DB_ID(user_id));
    if (changed <= 0)
        return changed == 0 && error_set(err, ERR_NOT_FOUND, "no such API key");
    return commit_ending(auth, &transaction, key_id, err);
}
