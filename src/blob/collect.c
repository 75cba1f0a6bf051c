/* An object whose last claim goes is doomed in the same transaction, and nobody can claim it again.
 * Only then is it deleted, and only then its row. Any step can be repeated by any node. */
#include "blob/inside.h"

enum { LISTED_PAGES_MAX = 16 };

#define UNHELD "NOT EXISTS (SELECT 1 FROM blob_holds h WHERE h.bundle = b.id)"

static bool remove_bundle(BlobStore *store, const char *id, Error **err)
{
    static const char *const statements[] = {
        "UPDATE blob_objects SET is_doomed = 1 WHERE name IN (SELECT object FROM blob_claims c "
        "WHERE bundle = ?1 AND NOT EXISTS (SELECT 1 FROM blob_claims other WHERE other.object = "
        "c.object AND other.bundle <> ?1))",
        "DELETE FROM blob_hooks WHERE object IN (SELECT name FROM blob_claims JOIN blob_objects "
        "ON name = object WHERE bundle = ? AND is_doomed = 1)",
        "DELETE FROM blob_claims WHERE bundle = ?",
        "DELETE FROM blob_holds WHERE holder = ?",
        "DELETE FROM blob_bundles WHERE id = ?",
    };
    int64_t now;
    AUTO_ROLLBACK DbTransaction *transaction = index_begin(store, &now, err);
    AUTO_JSON json_t *due = transaction ? db_query(store->db, err,
                                                   "SELECT id FROM blob_bundles b WHERE id = ? AND "
                                                   "expires_at > 0 AND expires_at <= ? AND " UNHELD,
                                                   DB_TEXT(id), DB_INT(now))
                                        : NULL;

    for (size_t i = 0; json_array_size(due) && i < COUNT_OF(statements); i++) {
        if (!db_run(store->db, err, statements[i], DB_TEXT(id)))
            return false;
    }
    return due && db_commit(&transaction, err);
}

/* The removal of one may leave another without a holder. */
static bool remove_expired(BlobStore *store, int64_t now, Error **err)
{
    for (;;) {
        AUTO_JSON json_t *rows = db_query(store->db, err,
                                          "SELECT id FROM blob_bundles b WHERE expires_at > 0 AND "
                                          "expires_at <= ? AND " UNHELD " LIMIT 256",
                                          DB_INT(now));
        if (!json_array_size(rows))
            return rows && db_run(store->db, err,
                                  "DELETE FROM blob_tombstones WHERE expires_at <= ?", DB_INT(now));
        for (size_t i = 0; i < json_array_size(rows); i++) {
            if (!remove_bundle(store, json_get_text(json_array_get(rows, i), "id"), err))
                return false;
        }
    }
}

typedef struct {
    BlobStore *store;
    const json_t *names;
} Deletion;

/* What has no name of ours is not ours to delete. */
static bool delete_one(void *context, size_t index, Error **err)
{
    const Deletion *deletion = context;
    ObjectName name;

    return !object_name_parse(json_string_value(json_array_get(deletion->names, index)), &name) ||
           object_delete(deletion->store, &name, err);
}

static bool delete_all(BlobStore *store, const json_t *names, Error **err)
{
    return workers_run(store, json_array_size(names), delete_one, &(Deletion){ store, names }, err);
}

static bool delete_doomed(BlobStore *store, Error **err)
{
    static const ListStatement forget = { "DELETE FROM blob_objects WHERE name IN (", "?", ")", 1 };

    for (;;) {
        AUTO_JSON json_t *rows =
            db_query(store->db, err, "SELECT name FROM blob_objects WHERE is_doomed = 1 LIMIT 256");
        AUTO_JSON json_t *names = json_array();
        AUTO_BUFFER Buffer values = { 0 };

        if (!json_array_size(rows))
            return rows != NULL;
        for (size_t i = 0; i < json_array_size(rows); i++) {
            json_t *name = json_object_get(json_array_get(rows, i), "name");
            json_array_append(names, name);
            values_add(&values, DB_TEXT(json_string_value(name)));
        }
        AUTO_JSON json_t *done =
            delete_all(store, names, err) ? index_run_list(store->db, &forget, &values, err) : NULL;
        if (!done)
            return false;
    }
}

/* An object has its row before it is sent. So one that is listed and has none afterwards came from
 * a put that had been given up. Each collection goes on where the last one ended. */
static bool delete_strays(BlobStore *store, Error **err)
{
    for (int page = 0; page < LISTED_PAGES_MAX; page++) {
        AUTO_JSON json_t *row = db_row(store->db, err, "SELECT listed_to FROM blob_store");
        AUTO_JSON json_t *names =
            row ? object_list(store, json_get_text(row, "listed_to"), err) : NULL;
        AUTO_JSON json_t *alive = names ? index_find_alive(store, names, err) : NULL;
        AUTO_JSON json_t *strays = json_array();
        const char *last = "";

        for (size_t i = 0; alive && i < json_array_size(names); i++) {
            last = json_string_value(json_array_get(names, i));
            if (!json_object_get(alive, last))
                json_array_append(strays, json_array_get(names, i));
        }
        if (!alive || !delete_all(store, strays, err) ||
            !db_run(store->db, err, "UPDATE blob_store SET listed_to = ?", DB_TEXT(last)))
            return false;
        if (!*last)
            break;
    }
    return true;
}

bool blob_collect(BlobStore *store, int64_t interval, Error **err)
{
    int64_t now;

    if (!db_clock(store->db, &now, err))
        return false;
    int64_t is_mine =
        db_change(store->db, err, "UPDATE blob_store SET collected_at = ? WHERE collected_at <= ?",
                  DB_INT(now), DB_INT(interval ? now - interval : INT64_MAX));
    return is_mine == 0 || (is_mine > 0 && remove_expired(store, now, err) &&
                            delete_doomed(store, err) && delete_strays(store, err));
}
