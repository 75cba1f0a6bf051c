/* What the files of the store share. */
#pragma once

#include <pthread.h>
#include <sqlite3.h>
#include <stdatomic.h>

#include "store/db.h"
#include "store/wal.h"

enum { STATEMENTS_MAX = 512, TRANSACTION_DEPTH_MAX = 16 };

struct DbTransaction {
    Db *db;
};

/* One statement, and what came of it. */
typedef struct {
    const char *sql;
    const DbValue *values; /* or NULL */
    json_t *rows;          /* at most `max_rows` are appended */
    size_t max_rows;
    int64_t changed;
    bool is_done;
} Statement;

/* What differs between the databases. `depth` counts a transaction from after `begin` until after
 * `commit` or `rollback`. */
typedef struct {
    /* Takes the mutex. */
    bool (*enter)(Db *db, Error **err);
    bool (*begin)(Db *db, Error **err);
    bool (*commit)(Db *db, Error **err);
    void (*rollback)(Db *db);
    /* In this thread's transaction. */
    bool (*run)(Db *db, Statement *statement, Error **err);
    /* Outside one. */
    bool (*run_alone)(Db *db, Statement *statement, Error **err);
    /* Several statements, in this thread's transaction. */
    bool (*script)(Db *db, const char *script, Error **err);
    void (*close)(Db *db);
} DbEngine;

typedef struct Postgres Postgres;

struct Db {
    const DbEngine *engine;
    Postgres *postgres; /* NULL on SQLite */
    int dir;
    Wal *wal;
    _Atomic pthread_t owner; /* of the open transaction */
    pthread_mutex_t mutex;   /* recursive; guards all that follows */
    sqlite3 *sqlite;
    struct {
        char *sql;
        sqlite3_stmt *statement;
    } statements[STATEMENTS_MAX];
    DbTransaction transactions[TRANSACTION_DEPTH_MAX];
    size_t depth;
    bool must_sync;
    struct {
        char *query;
        void (*refused)(void *);
        void *context;
    } guard;
};

extern const DbEngine sqlite_engine;

Db *db_new(const DbEngine *engine);
/* Whether this thread has one open. */
bool db_in_transaction(const Db *db);
/* Makes the store's own tables. */
bool db_migrate_own(Db *db, Error **err);
/* Runs the statement in a transaction of its own. */
bool db_transact(Db *db, Statement *statement, Error **err);
/* Both always false: for a guard that gave no row, and for what follows in that transaction. */
bool db_refuse(Db *db, Error **err);
bool db_fail_undone(Error **err);
/* For db_is_outage. Always false. */
bool db_mark_outage(Error **err);
/* Lets the statements of the open transaction take minutes. */
bool db_allow_slow(Db *db, Error **err);
/* NULL for a damaged document. */
json_t *column_from_text(const char *name, const char *text);

/* The error for SQLite's result `code`. Always false. */
bool sqlite_fail(sqlite3 *sqlite, int code, Error **err);
/* Opens the file in `dir`, which must stay open as long as the connection. */
sqlite3 *sqlite_open_at(int dir, const char *name, Error **err);
/* The same, with `script` in place of the usual settings. */
sqlite3 *sqlite_open_with(int dir, const char *name, const char *script, Error **err);

/* These want the mutex held. */
bool sqlite_script(sqlite3 *sqlite, const char *script, Error **err);
/* Runs one statement, and appends at most `max_rows` rows to `rows`. */
bool statement_run(Db *db, const char *sql, const DbValue *values, json_t *rows, size_t max_rows,
                   Error **err);
void statements_free(Db *db);
