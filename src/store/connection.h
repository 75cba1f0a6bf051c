/* What the files of the store share. */
#pragma once

#include <pthread.h>
#include <sqlite3.h>

#include "store/db.h"
#include "store/wal.h"

enum { STATEMENTS_MAX = 512, TRANSACTION_DEPTH_MAX = 16 };

struct DbTransaction {
    Db *db;
};

struct Db {
    int dir;
    Wal *wal;
    pthread_mutex_t mutex; /* recursive; guards all that follows */
    sqlite3 *sqlite;
    struct {
        char *sql;
        sqlite3_stmt *statement;
    } statements[STATEMENTS_MAX];
    DbTransaction transactions[TRANSACTION_DEPTH_MAX];
    size_t depth;
    bool must_sync;
};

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
