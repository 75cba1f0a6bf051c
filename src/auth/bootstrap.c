#include "auth/bootstrap.h"

#include <string.h>

#include "auth/internal.h"
#include "auth/password.h"

Credentials auth_credentials_generate(void)
{
    Credentials credentials = { .email = "root@local" };
    uint8_t random[16];

    random_fill(random, sizeof random);
    hex_encode(random, sizeof random, credentials.password);
    text_copy(credentials.api_key, sizeof credentials.api_key, token_new("", 0).text);
    return credentials;
}

json_t *auth_credentials_to_json(const Credentials *credentials)
{
    return json_pack("{si so so so}", "format", CREDENTIALS_FORMAT, "email",
                     json_text(credentials->email), "password", json_text(credentials->password),
                     "api_key", json_text(credentials->api_key));
}

static bool read_member(const json_t *document, const char *key, size_t min, char *out, size_t size,
                        Error **err)
{
    const char *text = json_get_text(document, key);

    if (!text || strlen(text) < min || strlen(text) >= size)
        return error_set(err, ERR_PRECONDITION, "the credentials have no usable %s", key);
    text_copy(out, size, text);
    return true;
}

bool auth_credentials_from_json(const json_t *document, Credentials *out, Error **err)
{
    int64_t format = json_get_int(document, "format");
    Credentials read = { 0 };

    if (format < 1)
        return error_set(err, ERR_PRECONDITION, "the credentials name no format");
    if (format > CREDENTIALS_FORMAT)
        return error_set(err, ERR_PRECONDITION,
                         "the credentials have format %lld, and this Berth reads up to %d",
                         (long long)format, CREDENTIALS_FORMAT);
    if (!read_member(document, "email", 1, read.email, sizeof read.email, err) ||
        !read_member(document, "password", AUTH_PASSWORD_MIN, read.password, sizeof read.password,
                     err) ||
        !read_member(document, "api_key", 1, read.api_key, sizeof read.api_key, err))
        return false;
    if (!token_has_shape(read.api_key, ""))
        return error_set(err, ERR_PRECONDITION, "the credentials' api_key is not 64 hex digits");
    *out = read;
    return true;
}

static bool create_cluster(Db *db, Id org_id, Id user_id, const char *email, Error **err)
{
    NewUser root = { .email = email, .display_name = "Root", .role = ROLE_ADMIN };

    return org_insert(db, org_id, "Root", "root", err) &&
           user_insert(db, user_id, org_id, &root, NULL, err) &&
           db_run(db, err,
                  "INSERT INTO cluster (id, name, managing_org_id, root_user_id, created_at,"
                  " updated_at) VALUES (?1, 'berth', ?2, ?3, ?4, ?4)",
                  DB_ID(id_new()), DB_ID(org_id), DB_ID(user_id), DB_INT(clock_wall()));
}

/* Also one who was deleted or demoted: this is the way back in. */
static bool reset_root(Db *db, Id user_id, const char *email, const PasswordHash *hash, Error **err)
{
    if (db_run(db, err,
               "UPDATE users SET email = ?, password_hash = ?, role = 'admin', deleted_at = NULL,"
               " updated_at = ? WHERE id = ?",
               DB_TEXT(email), DB_TEXT(hash->text), DB_INT(clock_wall()), DB_ID(user_id)))
        return true;
    if (failed_with(err, ERR_CONFLICT))
        error_fill(err, ERR_CONFLICT,
                   "another user has the email %s: put a free one in credentials.json", email);
    return false;
}

static json_t *find_key(Db *db, const Credentials *credentials, Error **err)
{
    return db_query(db, err, "SELECT id FROM api_keys WHERE hash = ?",
                    DB_TEXT(token_hash(credentials->api_key).text));
}

static bool adopt(Auth *auth, const Credentials *credentials, const PasswordHash *hash, Error **err)
{
    Db *db = auth->db;
    AUTO_ROLLBACK DbTransaction *transaction = directory_begin(db, err);
    /* Another node may have been quicker. */
    AUTO_JSON json_t *known = transaction ? find_key(db, credentials, err) : NULL;
    if (!known || json_array_size(known) > 0)
        return known != NULL;
    AUTO_JSON json_t *rows = db_query(db, err, "SELECT managing_org_id, root_user_id FROM cluster");
    if (!rows)
        return false;

    const json_t *cluster = json_array_get(rows, 0);
    Id org_id = cluster ? json_get_id(cluster, "managing_org_id") : id_new();
    Id user_id = cluster ? json_get_id(cluster, "root_user_id") : id_new();
    NewKey key = { .name = "credentials.json",
                   .surfaces = SURFACE_NATIVE | SURFACE_ECW,
                   .user_id = user_id,
                   .created_by = user_id };

    if ((!cluster && !create_cluster(db, org_id, user_id, credentials->email, err)) ||
        !reset_root(db, user_id, credentials->email, hash, err))
        return false;
    AUTO_JSON json_t *ended = db_query(
        db, err, "DELETE FROM login_tokens WHERE user_id = ? RETURNING id", DB_ID(user_id));
    return ended && key_insert(db, id_new(), org_id, &key, credentials->api_key, err) &&
           commit_ending_each(auth, &transaction, ended, err);
}

bool auth_bootstrap(Auth *auth, const Credentials *credentials, Error **err)
{
    PasswordHash hash;
    AUTO_JSON json_t *known = find_key(auth->db, credentials, err);

    if (json_array_size(known) > 0)
        return true;
    return (known && password_hash(credentials->password, &hash, err) &&
            adopt(auth, credentials, &hash, err)) ||
           error_wrap(err, "record the first credentials");
}
