#include <ctype.h>
#include <string.h>

#include "auth/internal.h"
#include "base/utf8.h"

#define SELECT_ORG "SELECT id, name, slug, disabled, created_at, updated_at FROM orgs"

enum { SLUG_TAIL = 8 };

bool name_check(const char *field, const char *name, Error **err)
{
    if (*name && strlen(name) <= AUTH_NAME_MAX && !utf8_has_control(bytes_of_text(name)))
        return true;
    error_fill(err, ERR_INVALID, "%s must be 1 to %d bytes without control characters", field,
               AUTH_NAME_MAX);
    return error_detail(err, "field", field);
}

bool failed_with(Error **err, ErrorKind kind)
{
    return err && *err && (*err)->kind == kind;
}

DbTransaction *directory_begin(Db *db, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_DURABLE, err);
    return transaction && db_lock(db, DIRECTORY_LOCK, err) ? TAKE(transaction) : NULL;
}

json_t *auth_cluster(Auth *auth, Error **err)
{
    return row_present(db_row(
        auth->db, err, "SELECT id, name, managing_org_id, created_at, updated_at FROM cluster"));
}

static json_t *org_present(json_t *row)
{
    row_present_flag(row, "disabled");
    /* The wire format has these, and Berth has nothing to put in them. */
    json_object_update_new(row, json_pack("{sn sn sn sn sb sn}", "parent_id", "theme_primary",
                                          "theme_secondary", "logo_url", "byok_enabled", false,
                                          "snapshot_base_object_storage_uri"));
    return row_present(row);
}

json_t *auth_org_get(Auth *auth, Id org_id, Error **err)
{
    json_t *row = db_row(auth->db, err, SELECT_ORG " WHERE id = ?", DB_ID(org_id));
    if (!row && failed_with(err, ERR_NOT_FOUND))
        error_fill(err, ERR_NOT_FOUND, "no such organization");
    return row ? org_present(row) : NULL;
}

json_t *auth_org_list(Auth *auth, Error **err)
{
    return rows_present(db_query(auth->db, err, SELECT_ORG " ORDER BY id"), org_present);
}

static bool slug_check(const char *slug, Error **err)
{
    size_t len = strlen(slug);

    if (len >= 1 && len <= AUTH_SLUG_MAX && slug[0] != '-' && slug[len - 1] != '-' &&
        strspn(slug, "abcdefghijklmnopqrstuvwxyz0123456789-") == len)
        return true;
    error_fill(err, ERR_INVALID, "slug must be 1 to %d of a-z, 0-9 and inner hyphens",
               AUTH_SLUG_MAX);
    return error_detail(err, "field", "slug");
}

/* The name's letters and digits, and the end of the id where those are taken or missing. */
static char *slug_from_name(Db *db, const char *name, Id id, Error **err)
{
    AUTO_BUFFER Buffer words = { 0 };

    for (const char *at = name; *at && words.len < AUTH_SLUG_MAX - SLUG_TAIL - 2; at++) {
        if (!isalnum((unsigned char)*at))
            continue;
        bool starts_word = words.len > 0 && !isalnum((unsigned char)at[-1]);
        buffer_printf(&words, "%s%c", starts_word ? "-" : "", tolower((unsigned char)*at));
    }
    AUTO_JSON json_t *taken =
        db_query(db, err, "SELECT id FROM orgs WHERE slug = ?", DB_TEXT(buffer_text(&words)));
    if (!taken)
        return NULL;
    if (words.len == 0 || json_array_size(taken) > 0)
        buffer_printf(&words, "%s-%s", words.len ? "" : "org",
                      id.text + strlen(id.text) - SLUG_TAIL);
    return buffer_take_text(&words);
}

bool org_insert(Db *db, Id id, const char *name, const char *slug, Error **err)
{
    if (db_run(db, err,
               "INSERT INTO orgs (id, name, slug, created_at, updated_at)"
               " VALUES (?1, ?2, ?3, ?4, ?4)",
               DB_ID(id), DB_TEXT(name), DB_TEXT(slug), DB_INT(clock_wall())))
        return true;
    if (failed_with(err, ERR_CONFLICT))
        error_fill(err, ERR_CONFLICT, "an organization with the slug %s exists", slug);
    return false;
}

/* Another organization's admin may have taken the usual one. */
static char *first_email(Db *db, const char *slug, Id org_id)
{
    AUTO_FREE char *usual = xasprintf("admin@%s.invalid", slug);
    AUTO_JSON json_t *taken =
        db_query(db, NULL, "SELECT id FROM users WHERE lower(email) = ? AND deleted_at IS NULL",
                 DB_TEXT(usual));

    return json_array_size(taken) ? xasprintf("admin@%s.invalid", org_id.text) : TAKE(usual);
}

json_t *auth_org_create(Auth *auth, const char *name, const char *slug, Error **err)
{
    if (!name_check("name", name, err) || (slug && !slug_check(slug, err)))
        return NULL;
    AUTO_ROLLBACK DbTransaction *transaction = directory_begin(auth->db, err);
    if (!transaction)
        return NULL;

    Id id = id_new();
    AUTO_FREE char *chosen = slug ? xstrdup(slug) : slug_from_name(auth->db, name, id, err);
    if (!chosen)
        return NULL;
    AUTO_FREE char *email = first_email(auth->db, chosen, id);
    NewUser admin = { .email = email, .display_name = "Administrator", .role = ROLE_ADMIN };
    if (!org_insert(auth->db, id, name, chosen, err) ||
        !user_insert(auth->db, id_new(), id, &admin, NULL, err) || !db_commit(&transaction, err))
        return NULL;
    return auth_org_get(auth, id, err);
}

json_t *auth_org_change(Auth *auth, Id org_id, const OrgChange *change, Error **err)
{
    bool disables = change->sets_disabled && change->disabled;
    AUTO_JSON json_t *cluster = auth_cluster(auth, err);

    if (!cluster || (change->name && !name_check("name", change->name, err)))
        return NULL;
    if (disables && id_equal(org_id, json_get_id(cluster, "managing_org_id"))) {
        error_fill(err, ERR_CONFLICT, "the managing organization cannot be disabled");
        return NULL;
    }
    AUTO_ROLLBACK DbTransaction *transaction = directory_begin(auth->db, err);
    if (!transaction ||
        !db_run(auth->db, err,
                "UPDATE orgs SET name = coalesce(?, name), disabled = coalesce(?, disabled),"
                " updated_at = ? WHERE id = ?",
                DB_TEXT(change->name), change->sets_disabled ? DB_INT(change->disabled) : DB_NULL,
                DB_INT(clock_wall()), DB_ID(org_id)))
        return NULL;
    /* Another kind of id would cut the holds of a user or a key. */
    AUTO_JSON json_t *org = auth_org_get(auth, org_id, err);
    bool changed = org && (disables ? commit_ending(auth, &transaction, org_id, err)
                                    : db_commit(&transaction, err));
    return changed ? TAKE(org) : NULL;
}

bool org_check_enabled(const json_t *row, ErrorKind kind, Error **err)
{
    return !json_get_int(row, "disabled") || error_set(err, kind, "the organization is disabled");
}
