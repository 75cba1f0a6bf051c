/* The tables, and what changes them outside a put. */
#include <string.h>

#include "blob/inside.h"

enum { LIST_MAX = 256 };

/* A bundle without a name was dropped or replaced, and one without a manifest is being put. One
 * whose `expires_at` is 0 stays until it is dropped. A released step never changes. */
static const char *const steps[] = {
    "CREATE TABLE blob_store (slot BIGINT PRIMARY KEY, id TEXT NOT NULL, key_check TEXT NOT NULL,"
    "  is_marked BIGINT NOT NULL, collected_at BIGINT NOT NULL, listed_to TEXT NOT NULL);"

    "CREATE TABLE blob_bundles (id TEXT PRIMARY KEY, name TEXT, manifest TEXT,"
    "  stored_at BIGINT NOT NULL, expires_at BIGINT NOT NULL, bytes BIGINT NOT NULL,"
    "  note_doc TEXT NOT NULL);"
    "CREATE INDEX blob_bundles_by_name ON blob_bundles (name);"
    "CREATE INDEX blob_bundles_by_expiry ON blob_bundles (expires_at) WHERE expires_at > 0;"

    "CREATE TABLE blob_holds (holder TEXT NOT NULL, bundle TEXT NOT NULL,"
    "  PRIMARY KEY (holder, bundle));"
    "CREATE INDEX blob_holds_by_bundle ON blob_holds (bundle);"

    "CREATE TABLE blob_tombstones (name TEXT PRIMARY KEY, expires_at BIGINT NOT NULL);"

    "CREATE TABLE blob_objects (name TEXT PRIMARY KEY, is_doomed BIGINT NOT NULL);"
    "CREATE INDEX blob_objects_doomed ON blob_objects (name) WHERE is_doomed = 1;"

    "CREATE TABLE blob_claims (bundle TEXT NOT NULL, object TEXT NOT NULL,"
    "  PRIMARY KEY (bundle, object));"
    "CREATE INDEX blob_claims_by_object ON blob_claims (object);"

    "CREATE TABLE blob_hooks (hook BIGINT NOT NULL, object TEXT NOT NULL, PRIMARY KEY (hook));"
    "CREATE INDEX blob_hooks_by_object ON blob_hooks (object);",
};

bool blob_migrate(Db *db, Error **err)
{
    return db_migrate(db, "blob", steps, COUNT_OF(steps), err);
}

DbTransaction *index_begin(BlobStore *store, int64_t *now, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(store->db, DB_DURABLE, err);

    return transaction && db_lock(store->db, "blobs", err) && db_clock(store->db, now, err)
               ? TAKE(transaction)
               : NULL;
}

void values_add(Buffer *values, DbValue value)
{
    buffer_add(values, &value, sizeof value);
}

json_t *index_run_list(Db *db, const ListStatement *statement, const Buffer *values, Error **err)
{
    const DbValue *next = (const DbValue *)values->data;
    AUTO_JSON json_t *all = json_array();

    /* Lists have only a few lengths, since each makes a statement that is kept. */
    for (size_t left = values->len / sizeof *next / statement->width, count = LIST_MAX; left;) {
        if (count > left) {
            count /= 4;
            continue;
        }
        AUTO_BUFFER Buffer sql = { 0 };
        AUTO_FREE DbValue *bound = xcalloc(count * statement->width + 1, sizeof *bound);

        memcpy(bound, next, count * statement->width * sizeof *bound);
        for (size_t i = 0; i < count; i++)
            buffer_printf(&sql, "%s%s", i ? "," : statement->head, statement->item);
        buffer_add_text(&sql, statement->tail);
        if (text_after(statement->head, "SELECT")) {
            AUTO_JSON json_t *rows = db_query_values(db, err, buffer_text(&sql), bound);
            if (json_array_extend(all, rows) < 0)
                return NULL;
        } else if (db_change_values(db, err, buffer_text(&sql), bound) < 0) {
            return NULL;
        }
        next += count * statement->width;
        left -= count;
    }
    return TAKE(all);
}

json_t *index_find_alive(BlobStore *store, const json_t *names, Error **err)
{
    static const ListStatement select = {
        "SELECT name FROM blob_objects WHERE is_doomed = 0 AND name IN (", "?", ")", 1
    };
    AUTO_BUFFER Buffer values = { 0 };

    for (size_t i = 0; i < json_array_size(names); i++)
        values_add(&values, DB_TEXT(json_string_value(json_array_get(names, i))));
    AUTO_JSON json_t *rows = index_run_list(store->db, &select, &values, err);
    json_t *alive = rows ? json_object() : NULL;
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_object_set_new(alive, json_get_text(json_array_get(rows, i), "name"), json_true());
    return alive;
}

void index_distrust(BlobStore *store, const ObjectName *name)
{
    int64_t now;
    AUTO_ROLLBACK DbTransaction *transaction = index_begin(store, &now, NULL);

    if (transaction &&
        db_run(store->db, NULL, "DELETE FROM blob_hooks WHERE object = ?", DB_TEXT(name->text)))
        db_commit(&transaction, NULL);
}

static bool refuse_missing(const char *name, Error **err)
{
    return error_set(err, ERR_NOT_FOUND, "%s is not in the object store", name);
}

json_t *blob_find(BlobStore *store, const char *name, Error **err)
{
    AUTO_JSON json_t *rows = db_query(store->db, err,
                                      "SELECT id, manifest, stored_at, bytes, note_doc FROM "
                                      "blob_bundles WHERE name = ? AND manifest IS NOT NULL",
                                      DB_TEXT(name));

    if (rows && !json_array_size(rows))
        refuse_missing(name, err);
    return json_incref(json_array_get(rows, 0));
}

bool blob_drop(BlobStore *store, const char *name, bool is_final, Error **err)
{
    int64_t now;
    AUTO_ROLLBACK DbTransaction *transaction = index_begin(store, &now, err);

    return transaction &&
           db_run(store->db, err,
                  "UPDATE blob_bundles SET name = NULL, expires_at = ? WHERE name = ?",
                  DB_INT(now + store->grace), DB_TEXT(name)) &&
           (!is_final || db_run(store->db, err,
                                "INSERT INTO blob_tombstones (name, expires_at) VALUES (?, ?) "
                                "ON CONFLICT DO NOTHING",
                                DB_TEXT(name), DB_INT(now + store->grace))) &&
           db_commit(&transaction, err);
}

bool blob_touch(BlobStore *store, const char *name, Error **err)
{
    int64_t now;
    AUTO_ROLLBACK DbTransaction *transaction = index_begin(store, &now, err);
    int64_t changed = transaction ? db_change(store->db, err,
                                              "UPDATE blob_bundles SET expires_at = ? WHERE name = "
                                              "? AND manifest IS NOT NULL AND expires_at > 0",
                                              DB_INT(now + store->grace), DB_TEXT(name))
                                  : -1;

    return changed == 0 ? refuse_missing(name, err) : changed > 0 && db_commit(&transaction, err);
}

bool blob_hold(BlobStore *store, const char *holder, const char *name, Error **err)
{
    int64_t now;
    AUTO_ROLLBACK DbTransaction *transaction = index_begin(store, &now, err);
    AUTO_JSON json_t *found = transaction ? blob_find(store, name, err) : NULL;

    return found &&
           db_run(store->db, err,
                  "INSERT INTO blob_holds (holder, bundle) VALUES (?, ?) ON CONFLICT DO NOTHING",
                  DB_TEXT(holder), DB_TEXT(json_get_text(found, "id"))) &&
           db_commit(&transaction, err);
}

bool blob_release(BlobStore *store, const char *holder, Error **err)
{
    int64_t now;
    AUTO_ROLLBACK DbTransaction *transaction = index_begin(store, &now, err);

    return transaction &&
           db_run(store->db, err,
                  "UPDATE blob_bundles SET expires_at = ? WHERE expires_at > 0 AND id IN "
                  "(SELECT bundle FROM blob_holds WHERE holder = ?)",
                  DB_INT(now + store->grace), DB_TEXT(holder)) &&
           db_run(store->db, err, "DELETE FROM blob_holds WHERE holder = ?", DB_TEXT(holder)) &&
           db_commit(&transaction, err);
}
