/* Records in SQL. Any thread may call. Parameters are `?` or `?N` and always bound:
 *
 *     AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_DURABLE, err);
 *     return transaction &&
 *            db_run(db, err, "INSERT INTO t (id, doc) VALUES (?, ?)", DB_ID(id), DB_JSON(doc)) &&
 *            db_commit(&transaction, err);
 *
 * A full disk is ERR_CAPACITY, and a unique violation ERR_CONFLICT. Foreign keys are enforced.
 * The database is SQLite or PostgreSQL; dialect.h says what SQL suits both. */
#pragma once

#include <stdint.h>

#include "base/json.h"

typedef struct Db Db;
typedef struct DbTransaction DbTransaction;

/* Creates the file where it is missing. Keeps its own copy of `dir`, and starts a thread. */
Db *db_open(int dir, const char *name, Error **err);
/* PostgreSQL, which other nodes share. While it cannot be reached, calls are ERR_UNAVAILABLE. */
Db *db_connect(const char *url, Error **err);
void db_close(Db *db);
bool db_is_shared(const Db *db);
/* Whether it is such an error, so that the same work can be done again later. */
bool db_is_outage(const Error *error);

/* Runs the scripts that `component` has not run yet, each with its record in one transaction.
 * Released steps never change. A database that has run more of them is ERR_PRECONDITION. */
bool db_migrate(Db *db, const char *component, const char *const steps[], size_t count,
                Error **err);

typedef struct {
    enum { DB_VALUE_END, DB_VALUE_NULL, DB_VALUE_TEXT, DB_VALUE_INT, DB_VALUE_JSON } type;
    union {
        const char *text;
        int64_t integer;
        const json_t *json;
    };
} DbValue;

static inline DbValue db_id_value(const char *text)
{
    return (DbValue){ .type = DB_VALUE_TEXT, .text = *text ? text : NULL };
}

/* A NULL pointer, or no id, binds SQL NULL. */
#define DB_TEXT(value) ((DbValue){ .type = DB_VALUE_TEXT, .text = (value) })
#define DB_INT(value) ((DbValue){ .type = DB_VALUE_INT, .integer = (value) })
#define DB_JSON(value) ((DbValue){ .type = DB_VALUE_JSON, .json = (value) })
#define DB_ID(id) db_id_value((id).text)
/* For `id < ?` in a list of the newest first. With no id, it is above all of them. Unlike
 * `? IS NULL OR`, this lets SQLite start in the index where the last page ended. */
#define DB_BEFORE(id) DB_TEXT(id_is_set(id) ? (id).text : "g")
#define DB_NULL ((DbValue){ .type = DB_VALUE_NULL })

/* `values` ends with a zeroed one. Call these directly where the SQL is put together. */
int64_t db_change_values(Db *db, Error **err, const char *sql, const DbValue *values);
json_t *db_query_values(Db *db, Error **err, const char *sql, const DbValue *values);
json_t *db_row_values(Db *db, Error **err, const char *sql, const DbValue *values);

#define DB_CALL(function, db, err, sql, ...)                                                       \
    function(db, err, sql, (const DbValue[]){ __VA_ARGS__ })

static inline bool db_succeeded(int64_t changed)
{
    return changed >= 0;
}

/* Each takes (db, err, sql, values...). Outside a transaction a statement is durable. */

/* How many rows changed, or -1. */
#define db_change(...) DB_CALL(db_change_values, __VA_ARGS__, { 0 })
#define db_run(...) db_succeeded(db_change(__VA_ARGS__))
/* An array of objects keyed by column, or NULL. Columns named "doc" or "*_doc" are parsed. */
#define db_query(...) DB_CALL(db_query_values, __VA_ARGS__, { 0 })
/* The first such object; none is ERR_NOT_FOUND. */
#define db_row(...) DB_CALL(db_row_values, __VA_ARGS__, { 0 })

typedef enum {
    DB_LAZY,    /* survives a crash of the process; after a power cut it may be gone, whole */
    DB_DURABLE, /* on disk, with everything committed before it, when db_commit returns */
} DbDurability;

/* Makes the lazy commits so far durable. For a caller that must not hold its locks meanwhile. */
void db_sync(Db *db);

/* Other threads' writes wait until it ends, so do nothing slow in it: PostgreSQL undoes one that is
 * idle for 5 s. There, other threads' reads do not wait, nor do other nodes (see db_lock), and each
 * statement sees what is committed by then. Transactions nest: an inner one can be rolled back
 * alone, and if it is durable, so is the outer one. NULL on failure. */
DbTransaction *db_begin(Db *db, DbDurability durability, Error **err);
/* Ends the transaction either way and leaves NULL. The sync runs after other threads were let in,
 * so they share it; if the device fails that sync, the process ends. False means that nothing
 * was committed: if PostgreSQL goes away before it answers, this waits until it is back. */
bool db_commit(DbTransaction **transaction, Error **err);
/* Accepts a NULL transaction. A durable one still waits until what it read is on disk, so that a
 * replayed result is never acknowledged ahead of the original. */
void db_rollback(DbTransaction **transaction);
#define AUTO_ROLLBACK __attribute__((cleanup(db_rollback)))

/* In a transaction, until its end: no other node's transaction holds that name. */
bool db_lock(Db *db, const char *name, Error **err);
/* The database's own wall clock, in nanoseconds. */
bool db_clock(Db *db, int64_t *now, Error **err);
/* From now on each write, in a transaction or alone, is preceded by this query (no parameters; it
 * may lock a row) in the same transaction. If it gives no row, the write fails with
 * ERR_UNAVAILABLE, the whole transaction is undone, and `refused` is called, still inside it.
 * A NULL query ends this. */
void db_guard(Db *db, const char *query, void (*refused)(void *), void *context);

enum { DB_NOTIFICATION_MAX = 7900 }; /* bytes of channel and payload together */

/* Sent at the commit, to every Db but this one; nothing on SQLite. */
bool db_notify(Db *db, const char *channel, const char *payload, Error **err);
/* `heard` is called on the store's own thread, and may use the database. A NULL payload says that
 * anything may have been missed: it comes first, and after each new connection. */
void db_listen(Db *db, const char *channel, void (*heard)(const char *payload, void *context),
               void *context);
/* Once it returns, nothing is being called with `context`, or will be. Not from `heard`. */
void db_unlisten(Db *db, const void *context);

/* Every row of every table of a SQLite database, in one transaction, into one that has run the same
 * migrations and is empty. Any other is ERR_PRECONDITION. */
bool db_copy(Db *from, Db *to, Error **err);
