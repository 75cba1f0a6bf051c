/* A deleted user's row stays, since keys, sandboxes and audit events name it. */
#include <string.h>

#include "auth/internal.h"
#include "auth/password.h"
#include "base/utf8.h"

#define SELECT_USER                                                                                \
    "SELECT id, email, display_name, org_id, role, created_at, updated_at FROM users"              \
    " WHERE deleted_at IS NULL"

const char *const auth_role_names[] = { "member", "admin", NULL };

static bool no_such_user(Error **err)
{
    return error_set(err, ERR_NOT_FOUND, "no such user");
}

json_t *auth_user_get(Auth *auth, Id user_id, Error **err)
{
    json_t *row = db_row(auth->db, err, SELECT_USER " AND id = ?", DB_ID(user_id));
    if (!row && failed_with(err, ERR_NOT_FOUND))
        no_such_user(err);
    return row_present(row);
}

json_t *auth_user_list(Auth *auth, Id org_id, Error **err)
{
    AUTO_JSON json_t *org = auth_org_get(auth, org_id, err);
    if (!org)
        return NULL;
    return rows_present(
        db_query(auth->db, err, SELECT_USER " AND org_id = ? ORDER BY id", DB_ID(org_id)),
        row_present);
}

static bool email_check(const char *email, Error **err)
{
    const char *at = strchr(email, '@');

    if (at && at != email && at[1] && !strchr(at + 1, '@') && !strchr(email, ' ') &&
        strlen(email) <= AUTH_EMAIL_MAX && !utf8_has_control(bytes_of_text(email)))
        return true;
    error_fill(err, ERR_INVALID, "email must be NAME@DOMAIN, at most %d bytes", AUTH_EMAIL_MAX);
    return error_detail(err, "field", "email");
}

bool password_check(const char *password, Error **err)
{
    if (strlen(password) >= AUTH_PASSWORD_MIN && strlen(password) <= AUTH_PASSWORD_MAX)
        return true;
    error_fill(err, ERR_INVALID, "password must be %d to %d bytes", AUTH_PASSWORD_MIN,
               AUTH_PASSWORD_MAX);
    return error_detail(err, "field", "password");
}

/* Either may be NULL. */
static bool prepare(const char *display_name, const char *password, PasswordHash *hash, Error **err)
{
    return (!display_name || name_check("display_name", display_name, err)) &&
           (!password || (password_check(password, err) && password_hash(password, hash, err)));
}

bool user_insert(Db *db, Id id, Id org_id, const NewUser *user, const char *password_hash,
                 Error **err)
{
    if (db_run(db, err,
               "INSERT INTO users (id, org_id, email, display_name, role, password_hash,"
               " created_at, updated_at) VALUES (?1, ?2, ?3, coalesce(?4, ?3), ?5, ?6, ?7, ?7)",
               DB_ID(id), DB_ID(org_id), DB_TEXT(user->email), DB_TEXT(user->display_name),
               DB_TEXT(auth_role_names[user->role]), DB_TEXT(password_hash), DB_INT(clock_wall())))
        return true;
    if (failed_with(err, ERR_CONFLICT))
        error_fill(err, ERR_CONFLICT, "a user with the email %s exists", user->email);
    return false;
}

static bool has_room(Db *db, Id org_id, Error **err)
{
    AUTO_JSON json_t *row = db_row(
        db, err, "SELECT count(*) AS count FROM users WHERE org_id = ? AND deleted_at IS NULL",
        DB_ID(org_id));
    return row &&
           (json_get_int(row, "count") < AUTH_USERS_MAX ||
            error_set(err, ERR_CONFLICT, "an organization has at most %d users", AUTH_USERS_MAX));
}

json_t *auth_user_create(Auth *auth, Id org_id, const NewUser *user, Error **err)
{
    AUTO_JSON json_t *org = auth_org_get(auth, org_id, err);
    PasswordHash hash;
    Id id = id_new();

    if (!org || !email_check(user->email, err) ||
        !prepare(user->display_name, user->password, &hash, err))
        return NULL;
    AUTO_ROLLBACK DbTransaction *transaction = directory_begin(auth->db, err);
    if (!transaction || !has_room(auth->db, org_id, err) ||
        !user_insert(auth->db, id, org_id, user, user->password ? hash.text : NULL, err) ||
        !db_commit(&transaction, err))
        return NULL;
    return auth_user_get(auth, id, err);
}

/* After a change and in its transaction, so that two operators cannot remove each other. */
static bool leaves_an_operator(Db *db, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(db, err,
                 "SELECT id FROM users WHERE org_id IN (SELECT managing_org_id FROM cluster)"
                 " AND role = 'admin' AND password_hash IS NOT NULL LIMIT 1");
    return rows && (json_array_size(rows) > 0 ||
                    error_set(err, ERR_CONFLICT,
                              "this is the last operator who can log in: first give another admin "
                              "of the managing organization a password"));
}

static bool found_user(int64_t changed, Error **err)
{
    return changed > 0 || (changed == 0 && no_such_user(err));
}

/* Gives the ids of those that it ended. */
static json_t *end_logins(Db *db, Id user_id, Id kept, Error **err)
{
    return db_query(db, err, "DELETE FROM login_tokens WHERE user_id = ? AND id <> ? RETURNING id",
                    DB_ID(user_id), DB_TEXT(kept.text));
}

/* A reset or a demotion that came while the hash was made must not be undone. */
static bool is_still_entitled(Auth *auth, const Caller *then, Error **err)
{
    Caller now;

    return auth_recall(auth, then->credential_id, &now, err) &&
           ((now.is_admin >= then->is_admin && now.is_operator >= then->is_operator) ||
            error_set(err, ERR_FORBIDDEN, "your role has changed since the request began"));
}

json_t *auth_user_change(Auth *auth, Id user_id, const UserChange *change, Error **err)
{
    Db *db = auth->db;
    PasswordHash hash;

    if (!prepare(change->display_name, change->password, &hash, err))
        return NULL;
    AUTO_ROLLBACK DbTransaction *transaction = directory_begin(db, err);
    if (!transaction || (change->by && !is_still_entitled(auth, change->by, err)) ||
        !found_user(
            db_change(db, err,
                      "UPDATE users SET display_name = coalesce(?, display_name),"
                      " role = coalesce(?, role), password_hash = coalesce(?, password_hash),"
                      " updated_at = ? WHERE id = ? AND deleted_at IS NULL",
                      DB_TEXT(change->display_name),
                      DB_TEXT(change->sets_role ? auth_role_names[change->role] : NULL),
                      DB_TEXT(change->password ? hash.text : NULL), DB_INT(clock_wall()),
                      DB_ID(user_id)),
            err) ||
        !leaves_an_operator(db, err))
        return NULL;
    AUTO_JSON json_t *ended =
        change->password ? end_logins(db, user_id, change->kept_login_id, err) : json_array();
    if (!ended || !commit_ending_each(auth, &transaction, ended, err))
        return NULL;
    return auth_user_get(auth, user_id, err);
}

bool auth_user_delete(Auth *auth, Id user_id, Error **err)
{
    Db *db = auth->db;
    int64_t now = clock_wall();
    AUTO_ROLLBACK DbTransaction *transaction = directory_begin(db, err);

    if (!transaction ||
        !found_user(db_change(db, err,
                              "UPDATE users SET deleted_at = ?1, updated_at = ?1,"
                              " password_hash = NULL WHERE id = ?2 AND deleted_at IS NULL",
                              DB_INT(now), DB_ID(user_id)),
                    err) ||
        !leaves_an_operator(db, err) ||
        !db_run(db, err,
                "UPDATE api_keys SET revoked_at = ?1, updated_at = ?1"
                " WHERE user_id = ?2 AND revoked_at IS NULL",
                DB_INT(now), DB_ID(user_id)) ||
        !db_run(db, err, "DELETE FROM login_tokens WHERE user_id = ?", DB_ID(user_id)) ||
        !db_run(db, err, "DELETE FROM login_places WHERE user_id = ?", DB_ID(user_id)))
        return false;
    return commit_ending(auth, &transaction, user_id, err);
}
