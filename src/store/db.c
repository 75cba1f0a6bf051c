#include <assert.h>

#include "base/bytes.h"
#include "base/thread.h"
#include "store/connection.h"

Db *db_new(const DbEngine *engine)
{
    Db *db = xcalloc(1, sizeof *db);

    db->engine = engine;
    db->dir = -1;
    db->mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    return db;
}

void db_close(Db *db)
{
    if (!db)
        return;
    db->engine->close(db);
    free(db->guard.query);
    free(db);
}

void db_guard(Db *db, const char *query, void (*refused)(void *), void *context)
{
    LOCK_SCOPE(&db->mutex);
    free(db->guard.query);
    db->guard.query = xstrdup(query);
    db->guard.refused = refused;
    db->guard.context = context;
}

bool db_refuse(Db *db, Error **err)
{
    if (db->guard.refused)
        db->guard.refused(db->guard.context);
    return error_set(err, ERR_UNAVAILABLE, "this node may no longer write the records");
}

bool db_fail_undone(Error **err)
{
    return error_set(err, ERR_UNAVAILABLE, "an earlier failure has undone this transaction");
}

bool db_mark_outage(Error **err)
{
    return error_detail(err, "reason", "database_unavailable");
}

bool db_is_outage(const Error *error)
{
    return text_equal(error_get_detail(error, "reason"), "database_unavailable");
}

bool db_in_transaction(const Db *db)
{
    return pthread_equal(db->owner, pthread_self());
}

bool db_transact(Db *db, Statement *statement, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_DURABLE, err);
    return transaction && db->engine->run(db, statement, err) && db_commit(&transaction, err);
}

/* How many rows changed, or -1. */
static int64_t execute(Db *db, const char *sql, const DbValue *values, json_t *rows,
                       size_t max_rows, Error **err)
{
    Statement statement = { .sql = sql, .values = values, .rows = rows, .max_rows = max_rows };
    bool done = db_in_transaction(db) ? db->engine->run(db, &statement, err)
                                      : db->engine->run_alone(db, &statement, err);

    return done ? statement.changed : -1;
}

int64_t db_change_values(Db *db, Error **err, const char *sql, const DbValue *values)
{
    return execute(db, sql, values, NULL, 0, err);
}

json_t *db_query_values(Db *db, Error **err, const char *sql, const DbValue *values)
{
    AUTO_JSON json_t *rows = json_array();
    return execute(db, sql, values, rows, SIZE_MAX, err) < 0 ? NULL : TAKE(rows);
}

json_t *db_row_values(Db *db, Error **err, const char *sql, const DbValue *values)
{
    AUTO_JSON json_t *rows = json_array();

    if (execute(db, sql, values, rows, 1, err) < 0)
        return NULL;
    if (json_array_size(rows) == 0)
        error_fill(err, ERR_NOT_FOUND, "no such record");
    return json_incref(json_array_get(rows, 0));
}

DbTransaction *db_begin(Db *db, DbDurability durability, Error **err)
{
    if (!db->engine->enter(db, err))
        return NULL;
    assert(db->depth < TRANSACTION_DEPTH_MAX);
    if (!db->engine->begin(db, err)) {
        pthread_mutex_unlock(&db->mutex);
        return NULL;
    }
    db->owner = pthread_self();
    db->must_sync = (db->depth > 0 && db->must_sync) || durability == DB_DURABLE;
    db->transactions[db->depth].db = db;
    return &db->transactions[db->depth++];
}

static void leave(DbTransaction **transaction)
{
    Db *db = (*transaction)->db;
    bool must_sync = db->depth == 1 && db->must_sync && db->wal;

    assert(*transaction == &db->transactions[db->depth - 1]);
    *transaction = NULL;
    if (--db->depth == 0)
        db->owner = 0;
    pthread_mutex_unlock(&db->mutex);
    if (must_sync)
        wal_sync(db->wal);
}

void db_sync(Db *db)
{
    if (db->wal) /* PostgreSQL has no lazy commits */
        wal_sync(db->wal);
}

bool db_commit(DbTransaction **transaction, Error **err)
{
    Db *db = (*transaction)->db;
    bool committed = db->engine->commit(db, err);

    if (!committed)
        db->engine->rollback(db);
    leave(transaction);
    return committed;
}

void db_rollback(DbTransaction **transaction)
{
    if (!*transaction)
        return;
    Db *db = (*transaction)->db;
    db->engine->rollback(db);
    leave(transaction);
}
