/* A put claims each object before it sends it or relies on it. Its row expires unless a step
 * renews it, and collection then takes the row and the claims at once. So a put that finishes has
 * had all of its claims throughout, however long it stood still. */
#include "blob/inside.h"

static bool refuse_dropped(Error **err)
{
    return error_set(err, ERR_NOT_FOUND, "it was removed while it was being stored");
}

bool bundle_begin(BlobStore *store, Id upload, const BlobBundle *bundle, Error **err)
{
    int64_t now;
    AUTO_JSON json_t *empty = json_object();
    AUTO_ROLLBACK DbTransaction *transaction = index_begin(store, &now, err);
    AUTO_JSON json_t *tombstones =
        transaction ? db_query(store->db, err, "SELECT name FROM blob_tombstones WHERE name = ?",
                               DB_TEXT(bundle->name))
                    : NULL;

    if (!tombstones)
        return false;
    if (json_array_size(tombstones))
        return refuse_dropped(err);
    for (size_t i = 0; i < COUNT_OF(bundle->needs); i++) {
        if (bundle->needs[i] && !blob_hold(store, upload.text, bundle->needs[i], err))
            return false;
    }
    return db_run(store->db, err,
                  "INSERT INTO blob_bundles (id, name, stored_at, expires_at, bytes, note_doc) "
                  "VALUES (?, ?, 0, ?, 0, ?)",
                  DB_ID(upload), DB_TEXT(bundle->name), DB_INT(now + store->grace),
                  DB_JSON(bundle->note ?: empty)) &&
           db_commit(&transaction, err);
}

static DbTransaction *begin_step(BlobStore *store, Id upload, int64_t *now, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = index_begin(store, now, err);
    AUTO_JSON json_t *rows =
        transaction
            ? db_query(store->db, err, "SELECT name FROM blob_bundles WHERE id = ?", DB_ID(upload))
            : NULL;

    if (!rows)
        return NULL;
    if (!json_array_size(rows))
        error_fill(err, ERR_UNAVAILABLE, "the upload stood still for so long that it was given up");
    else if (!json_get_text(json_array_get(rows, 0), "name"))
        refuse_dropped(err);
    else if (db_run(store->db, err, "UPDATE blob_bundles SET expires_at = ? WHERE id = ?",
                    DB_INT(*now + store->grace), DB_ID(upload)))
        return TAKE(transaction);
    return NULL;
}

static bool run_list(BlobStore *store, const ListStatement *statement, const Buffer *values,
                     Error **err)
{
    AUTO_JSON json_t *rows = index_run_list(store->db, statement, values, err);
    return rows != NULL;
}

static const ListStatement insert_claims = { "INSERT INTO blob_claims (bundle, object) VALUES ",
                                             "(?,?)", " ON CONFLICT DO NOTHING", 2 };

json_t *bundle_claim_old(BlobStore *store, Id upload, const json_t *names, Error **err)
{
    int64_t now;
    AUTO_ROLLBACK DbTransaction *transaction = begin_step(store, upload, &now, err);
    AUTO_JSON json_t *alive = transaction ? index_find_alive(store, names, err) : NULL;
    AUTO_BUFFER Buffer claims = { 0 };
    const char *name;
    const json_t *unused;

    json_object_foreach (alive, name, unused) {
        values_add(&claims, DB_ID(upload));
        values_add(&claims, DB_TEXT(name));
    }
    return alive && run_list(store, &insert_claims, &claims, err) && db_commit(&transaction, err)
               ? TAKE(alive)
               : NULL;
}

bool bundle_claim_new(BlobStore *store, Id upload, const ObjectName *names, size_t count,
                      Error **err)
{
    static const ListStatement insert_objects = {
        "INSERT INTO blob_objects (name, is_doomed) VALUES ", "(?,0)", "", 1
    };
    AUTO_BUFFER Buffer objects = { 0 };
    AUTO_BUFFER Buffer claims = { 0 };
    int64_t now;

    for (size_t i = 0; i < count; i++) {
        values_add(&objects, DB_TEXT(names[i].text));
        values_add(&claims, DB_ID(upload));
        values_add(&claims, DB_TEXT(names[i].text));
    }
    AUTO_ROLLBACK DbTransaction *transaction = begin_step(store, upload, &now, err);
    return transaction && run_list(store, &insert_objects, &objects, err) &&
           run_list(store, &insert_claims, &claims, err) && db_commit(&transaction, err);
}

bool bundle_add_hooks(BlobStore *store, Id upload, const Buffer *pairs, Error **err)
{
    static const ListStatement insert = {
        "INSERT INTO blob_hooks (hook, object) VALUES ", "(?,?)",
        " ON CONFLICT (hook) DO UPDATE SET object = excluded.object", 2
    };
    int64_t now;
    AUTO_ROLLBACK DbTransaction *transaction = begin_step(store, upload, &now, err);

    return transaction && run_list(store, &insert, pairs, err) && db_commit(&transaction, err);
}

bool bundle_finish(BlobStore *store, Id upload, const BlobBundle *bundle,
                   const ObjectName *manifest, int64_t bytes, Error **err)
{
    int64_t now;
    AUTO_ROLLBACK DbTransaction *transaction = begin_step(store, upload, &now, err);

    if (!transaction)
        return false;
    /* Others may hold the one that came first, so of two shared ones the second gives way. */
    int64_t earlier = db_change(
        store->db, err,
        "UPDATE blob_bundles SET name = ?, expires_at = ? WHERE name = ? AND manifest IS NOT NULL",
        DB_TEXT(bundle->is_shared ? bundle->name : NULL), DB_INT(now + store->grace),
        DB_TEXT(bundle->name));
    return earlier >= 0 &&
           db_run(store->db, err,
                  "UPDATE blob_bundles SET name = ?, manifest = ?, stored_at = ?, expires_at = ?, "
                  "bytes = ? WHERE id = ?",
                  DB_TEXT(bundle->is_shared && earlier ? NULL : bundle->name),
                  DB_TEXT(manifest->text), DB_INT(now),
                  DB_INT(bundle->is_shared ? now + store->grace : 0), DB_INT(bytes),
                  DB_ID(upload)) &&
           db_commit(&transaction, err);
}
