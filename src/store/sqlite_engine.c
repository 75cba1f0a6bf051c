/* The records in a file, through one connection. */
#include <fcntl.h>
#include <sodium.h>

#include "store/connection.h"
#include "store/dialect.h"

static bool set_up(Db *db, int dir, const char *name, Error **err)
{
    db->dir = fcntl(dir, F_DUPFD_CLOEXEC, 0);
    if (db->dir < 0)
        return error_errno(err, "keep the directory");
    if (sodium_init() < 0)
        return error_set(err, ERR_INTERNAL, "libsodium does not start");
    db->sqlite = sqlite_open_at(db->dir, name, err);
    if (!db->sqlite)
        return false;
    db->wal = wal_open(db->dir, name, db->sqlite, &db->mutex, err);
    return db->wal && db_migrate_own(db, err);
}

Db *db_open(int dir, const char *name, Error **err)
{
    Db *db = db_new(&sqlite_engine);

    if (set_up(db, dir, name, err))
        return db;
    db_close(db);
    error_prefix(err, "open %s", name);
    return NULL;
}

static void close_file(Db *db)
{
    wal_close(db->wal);
    statements_free(db);
    sqlite3_close(db->sqlite);
    fd_close(&db->dir);
}

static bool control(Db *db, const char *sql, Error **err)
{
    return statement_run(db, sql, NULL, NULL, 0, err);
}

static bool enter(Db *db, Error **err)
{
    (void)err;
    pthread_mutex_lock(&db->mutex);
    return true;
}

static bool begin(Db *db, Error **err)
{
    return control(db, db->depth ? "SAVEPOINT nested" : "BEGIN IMMEDIATE", err);
}

static bool commit(Db *db, Error **err)
{
    return control(db, db->depth == 1 ? "COMMIT" : "RELEASE nested", err);
}

static void rollback(Db *db)
{
    bool undone = db->depth > 1 && control(db, "ROLLBACK TO nested", NULL) &&
                  control(db, "RELEASE nested", NULL);
    if (!undone)
        control(db, "ROLLBACK", NULL);
}

static bool needs_guard(const Db *db, const Statement *statement)
{
    return db->guard.query && sql_is_write(statement->sql);
}

static bool pass_guard(Db *db, Error **err)
{
    AUTO_JSON json_t *rows = json_array();

    if (!statement_run(db, db->guard.query, NULL, rows, 1, err))
        return false;
    if (json_array_size(rows) > 0)
        return true;
    control(db, "ROLLBACK", NULL);
    return db_refuse(db, err);
}

static bool run(Db *db, Statement *statement, Error **err)
{
    if (needs_guard(db, statement) && !pass_guard(db, err))
        return false;

    int64_t before = sqlite3_total_changes64(db->sqlite);
    bool done = statement_run(db, statement->sql, statement->values, statement->rows,
                              statement->max_rows, err);
    /* The total counts cascades too, while the other count is stale after a read. */
    statement->changed =
        sqlite3_total_changes64(db->sqlite) == before ? 0 : sqlite3_changes64(db->sqlite);
    return done;
}

static bool run_alone(Db *db, Statement *statement, Error **err)
{
    pthread_mutex_lock(&db->mutex);
    if (needs_guard(db, statement)) {
        pthread_mutex_unlock(&db->mutex);
        return db_transact(db, statement, err);
    }
    uint64_t commits_before = wal_commits(db->wal);
    bool done = run(db, statement, err);
    bool committed = wal_commits(db->wal) != commits_before;
    pthread_mutex_unlock(&db->mutex);

    if (committed)
        wal_sync(db->wal);
    return done;
}

static bool run_script(Db *db, const char *script, Error **err)
{
    return sqlite_script(db->sqlite, script, err);
}

const DbEngine sqlite_engine = {
    .enter = enter,
    .begin = begin,
    .commit = commit,
    .rollback = rollback,
    .run = run,
    .run_alone = run_alone,
    .script = run_script,
    .close = close_file,
};
