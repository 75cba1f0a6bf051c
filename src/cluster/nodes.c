#include "cluster/nodes.h"

#define SELECT_NODE                                                                                \
    "SELECT id, token, standing, is_lost, is_up, renewed_at, expires_at, doc FROM nodes"

const char *const standing_names[] = { "ready", "cordoned", "draining", "lost", NULL };

/* The second key makes a change of the token wait for the writes that it guards. */
static const char *const steps[] = {
    "CREATE TABLE nodes (id TEXT PRIMARY KEY, token BIGINT NOT NULL, standing TEXT NOT NULL,"
    "  is_lost INTEGER NOT NULL, is_up INTEGER NOT NULL, renewed_at BIGINT NOT NULL,"
    "  expires_at BIGINT NOT NULL, doc TEXT NOT NULL, UNIQUE (id, token));",
};

bool nodes_migrate(Db *db, Error **err)
{
    return db_migrate(db, "cluster", steps, COUNT_OF(steps), err);
}

/* Takes the rows. */
static json_t *with_time(Db *db, json_t *rows, Error **err)
{
    AUTO_JSON json_t *owned = rows;
    int64_t now;

    if (!owned || !db_clock(db, &now, err))
        return NULL;
    for (size_t i = 0; i < json_array_size(owned); i++)
        json_object_set_new(json_array_get(owned, i), "now", json_integer(now));
    return TAKE(owned);
}

json_t *nodes_list(Db *db, Error **err)
{
    return with_time(db, db_query(db, err, SELECT_NODE " ORDER BY id"), err);
}

json_t *nodes_get(Db *db, Id id, Error **err)
{
    AUTO_JSON json_t *rows =
        with_time(db, db_query(db, err, SELECT_NODE " WHERE id = ?", DB_ID(id)), err);

    if (rows && !json_array_size(rows))
        error_fill(err, ERR_NOT_FOUND, "no such node");
    return json_incref(json_array_get(rows, 0));
}

Standing node_standing(const json_t *node)
{
    int standing = name_index(standing_names, json_get_text(node, "standing"));
    return json_get_int(node, "is_lost") ? STANDING_LOST
           : standing < 0                ? STANDING_CORDONED
                                         : standing;
}

bool node_is_up(const json_t *node)
{
    int64_t renewed_at = json_get_int(node, "renewed_at");
    int64_t lease = json_get_int(node, "expires_at") - renewed_at;

    return json_get_int(node, "is_up") && json_get_int(node, "now") - renewed_at < lease / 2;
}

const char *node_state(const json_t *node)
{
    Standing standing = node_standing(node);
    return standing == STANDING_LOST || node_is_up(node) ? standing_names[standing] : "down";
}

json_t *nodes_count_holdings(Db *db, Id id, Error **err)
{
    return db_row(db, err,
                  "SELECT (SELECT COUNT(*) FROM sandboxes WHERE node_id = ?1 AND deleted_at = 0) "
                  "AS sandboxes, "
                  "(SELECT COUNT(*) FROM snapshots WHERE unsent_by = ?1) AS unsent_snapshots",
                  DB_ID(id));
}

/* A lease never ends sooner than was once written, since an earlier server's fence goes by that. */
int64_t nodes_join(Db *db, Id id, bool is_known, int64_t lease, const json_t *doc, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_DURABLE, err);
    int64_t now;
    AUTO_JSON json_t *row =
        transaction && db_clock(db, &now, err)
            ? db_row(db, err,
                     "INSERT INTO nodes (id, token, standing, is_lost, is_up, renewed_at, "
                     "expires_at, doc) "
                     "VALUES (?1, 1, 'ready', 0, 0, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE SET "
                     "token = nodes.token + 1, is_lost = 0, is_up = 0, renewed_at = ?2, "
                     "expires_at = GREATEST(nodes.expires_at, ?3), doc = ?4 RETURNING token",
                     DB_ID(id), DB_INT(now), DB_INT(now + lease), DB_JSON(doc))
            : NULL;

    if (is_known && json_get_int(row, "token") == 1) {
        error_fill(err, ERR_PRECONDITION,
                   "the state directory has the disks of a node that this database does not know; "
                   "check --database, or run `berth destroy`");
        return -1;
    }
    return row && db_commit(&transaction, err) ? json_get_int(row, "token") : -1;
}

bool nodes_renew(Db *db, Id id, int64_t lease, bool is_up, const json_t *doc, Error **err)
{
    int64_t now;

    return db_clock(db, &now, err) &&
           db_run(db, err,
                  "UPDATE nodes SET is_up = ?, renewed_at = ?, "
                  "expires_at = GREATEST(expires_at, ?), doc = ? WHERE id = ?",
                  DB_INT(is_up), DB_INT(now), DB_INT(now + lease), DB_JSON(doc), DB_ID(id));
}

bool nodes_declare_lost(Db *db, Id id, Error **err)
{
    int64_t now;

    return db_clock(db, &now, err) &&
           db_change(db, err,
                     "UPDATE nodes SET is_lost = 1, is_up = 0, token = token + 1 WHERE id IN "
                     "(SELECT id FROM nodes WHERE id = ? AND is_lost = 0 AND expires_at < ? "
                     "FOR UPDATE SKIP LOCKED)",
                     DB_ID(id), DB_INT(now)) > 0;
}

bool nodes_hold_lost(Db *db, Id id, Error **err)
{
    AUTO_JSON json_t *rows = db_query(
        db, err, "SELECT id FROM nodes WHERE id = ? AND is_lost = 1 FOR UPDATE SKIP LOCKED",
        DB_ID(id));
    return json_array_size(rows) > 0;
}

bool nodes_set_standing(Db *db, Id id, Standing standing, Error **err)
{
    int64_t changed = db_change(db, err, "UPDATE nodes SET standing = ? WHERE id = ?",
                                DB_TEXT(standing_names[standing]), DB_ID(id));

    if (!changed)
        return error_set(err, ERR_NOT_FOUND, "no such node");
    return changed > 0 && db_notify(db, NODES_CHANNEL, id.text, err);
}

bool nodes_forget(Db *db, Id id, Error **err)
{
    AUTO_JSON json_t *node = nodes_get(db, id, err);
    int64_t changed =
        node ? db_change(db, err,
                         "DELETE FROM nodes WHERE id = ?1 AND is_lost = 1 AND NOT EXISTS "
                         "(SELECT 1 FROM sandboxes WHERE node_id = ?1 AND deleted_at = 0)",
                         DB_ID(id))
             : -1;

    return changed ? changed > 0
                   : error_set(err, ERR_CONFLICT,
                               "only a lost node can be forgotten; drain it, stop its server, and "
                               "wait for its lease to run out");
}
