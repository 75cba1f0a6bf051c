/* Transactions. What begins or ends a nested one travels with the next statement, so each statement
 * takes one round trip, and the commit another.
 *
 * With its first write, a transaction puts a new serial number in this Db's row of `commit_marks`.
 * If the answer to COMMIT is lost, that row tells the outcome. pg_xact_status would not: after a
 * crash, the id of a transaction that never reached the disk is given to another. */
#include <sodium.h>
#include <string.h>

#include "base/log.h"
#include "store/dialect.h"
#include "store/postgres/postgres.h"

#define RETRY_INTERVAL (100 * MILLISECOND)
#define PUT_MARK                                                                                   \
    "INSERT INTO commit_marks (writer, serial, used_at) VALUES (?1, ?2, now())"                    \
    " ON CONFLICT (writer) DO UPDATE SET used_at = now()"

/* A commit in doubt keeps the mutex for as long as the outage lasts. */
static bool enter(Db *db, Error **err)
{
    for (;;) {
        if (db->postgres->is_in_doubt && db->postgres->endpoint.is_down)
            return error_set(err, ERR_UNAVAILABLE, "the database cannot be reached") ||
                   db_mark_outage(err);
        struct timespec until = timespec_of(deadline_in(RETRY_INTERVAL));
        if (pthread_mutex_clocklock(&db->mutex, CLOCK_MONOTONIC, &until) == 0)
            return true;
    }
}

static bool begin(Db *db, Error **err)
{
    if (db->depth == 0)
        db->postgres->is_undone = false;
    return !db->postgres->is_undone || db_fail_undone(err) || db_mark_outage(err);
}

/* Ends the transaction on the server, at every depth. */
static void undo(Postgres *postgres)
{
    Link *writer = &postgres->writer;

    if (postgres->sent_depth > 0 && !(pg_link_is_usable(writer) &&
                                      pg_link_run(writer, &(Statement){ .sql = "ROLLBACK" }, NULL)))
        pg_link_close(writer);
    postgres->sent_depth = 0;
    postgres->marked_depth = 0;
    postgres->is_undone = true;
    writer->is_patient = false;
}

/* Any failure would spoil the whole transaction, so each statement has a savepoint. */
static bool attempt(Db *db, Statement *statement, Error **err)
{
    Postgres *postgres = db->postgres;
    Link *writer = &postgres->writer;
    bool must_mark = !postgres->marked_depth && sql_is_write(statement->sql);
    bool must_guard = must_mark && db->guard.query;
    AUTO_JSON json_t *permits = must_guard ? json_array() : NULL;
    Statement guard = { .sql = db->guard.query, .rows = permits, .max_rows = 1 };
    const DbValue mark_values[] = { DB_ID(postgres->id), DB_INT(postgres->serial + 1), { 0 } };
    Statement mark = { .sql = PUT_MARK ", serial = ?2", .values = mark_values };
    Statement savepoint = { .sql = "SAVEPOINT statement" };
    Statement release = { .sql = "RELEASE statement" };
    AUTO_ERROR Error *failure = NULL;

    for (; postgres->sent_depth < db->depth; postgres->sent_depth++)
        pg_link_queue_command(writer, postgres->sent_depth ? "SAVEPOINT nested" : "BEGIN");
    if (must_guard)
        pg_link_queue(writer, &guard);
    if (must_mark) {
        pg_link_queue(writer, &mark);
        postgres->serial++;
        postgres->marked_depth = db->depth;
    }
    pg_link_queue(writer, &savepoint);
    pg_link_queue(writer, statement);
    bool done = pg_link_run(writer, &release, &failure);

    if (guard.is_done && json_array_size(permits) == 0) {
        undo(postgres);
        return db_refuse(db, err);
    }
    if (!done && (!writer->connection || !savepoint.is_done)) {
        undo(postgres);
    } else if (!release.is_done) {
        pg_link_queue_command(writer, "ROLLBACK TO statement");
        pg_link_queue_command(writer, release.sql);
    }
    return done || error_move(err, &failure);
}

static bool run(Db *db, Statement *statement, Error **err)
{
    Postgres *postgres = db->postgres;
    AUTO_ERROR Error *failure = NULL;

    if (postgres->is_undone)
        return db_fail_undone(err) || db_mark_outage(err);
    if (postgres->sent_depth == 0 && !pg_link_ensure(&postgres->writer, err)) {
        undo(postgres);
        return false;
    }
    if (attempt(db, statement, &failure))
        return true;
    return postgres->writer.met_stale_plan && !postgres->is_undone ? attempt(db, statement, err)
                                                                   : error_move(err, &failure);
}

static bool run_alone(Db *db, Statement *statement, Error **err)
{
    return sql_is_write(statement->sql) ? db_transact(db, statement, err)
                                        : pg_pool_read(db->postgres->readers, statement, err);
}

static bool run_script(Db *db, const char *script, Error **err)
{
    while (*(script += strspn(script, "; \n"))) {
        AUTO_FREE char *sql = xstrndup(script, sql_statement_len(script));
        if (!run(db, &(Statement){ .sql = sql }, err))
            return false;
        script += strlen(sql);
    }
    return true;
}

/* Writing the row waits for the transaction in doubt to end, since that has it locked. */
static bool learn_outcome(Postgres *postgres)
{
    AUTO_JSON json_t *rows = json_array();
    Statement read_mark = {
        .sql = PUT_MARK " RETURNING serial",
        .values = (const DbValue[]){ DB_ID(postgres->id), DB_INT(0), { 0 } },
        .rows = rows,
        .max_rows = 1,
    };

    log_warning("a commit was not confirmed; waiting for the database to tell its outcome");
    postgres->is_in_doubt = true;
    pg_link_close(&postgres->writer);
    while (!pg_link_ensure(&postgres->writer, NULL) ||
           !pg_link_run(&postgres->writer, &read_mark, NULL)) {
        pg_link_close(&postgres->writer);
        json_array_clear(rows);
        clock_sleep(RETRY_INTERVAL);
    }
    postgres->is_in_doubt = false;
    return json_get_int(json_array_get(rows, 0), "serial") == postgres->serial;
}

static bool commit_outermost(Postgres *postgres, Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    Link *writer = &postgres->writer;

    if (!pg_link_is_usable(writer))
        return pg_link_lose(writer, "the connection broke", err);
    if (pg_link_run(writer, &(Statement){ .sql = "COMMIT" }, &failure))
        return true;
    /* A link that is still open has brought the server's refusal. */
    return (!writer->connection && postgres->marked_depth && learn_outcome(postgres)) ||
           error_move(err, &failure);
}

static bool commit(Db *db, Error **err)
{
    Postgres *postgres = db->postgres;

    if (postgres->is_undone)
        return db_fail_undone(err) || db_mark_outage(err);
    if (postgres->sent_depth < db->depth)
        return true;
    if (db->depth > 1)
        pg_link_queue_command(&postgres->writer, "RELEASE nested");
    else if (commit_outermost(postgres, err))
        postgres->writer.is_patient = false;
    else
        return false;
    postgres->sent_depth--;
    postgres->marked_depth = MIN_OF(postgres->marked_depth, postgres->sent_depth);
    return true;
}

static void rollback(Db *db)
{
    Postgres *postgres = db->postgres;

    if (db->depth == 1) {
        undo(postgres);
    } else if (postgres->sent_depth == db->depth) {
        pg_link_queue_command(&postgres->writer, "ROLLBACK TO nested");
        pg_link_queue_command(&postgres->writer, "RELEASE nested");
        if (postgres->marked_depth == postgres->sent_depth--)
            postgres->marked_depth = 0;
    }
}

static void disconnect(Db *db)
{
    Postgres *postgres = db->postgres;

    pg_watch_stop(postgres->watch);
    pg_listeners_stop(postgres->listeners);
    pg_pool_free(postgres->readers);
    pg_link_close(&postgres->writer);
    sodium_memzero(postgres->endpoint.url, strlen(postgres->endpoint.url));
    free(postgres->endpoint.url);
    free(postgres);
}

static const DbEngine postgres_engine = {
    .enter = enter,
    .begin = begin,
    .commit = commit,
    .rollback = rollback,
    .run = run,
    .run_alone = run_alone,
    .script = run_script,
    .close = disconnect,
};

static bool check_encoding(const Link *link, Error **err)
{
    const char *encoding = PQparameterStatus(link->connection, "server_encoding") ?: "unknown";

    return strcmp(encoding, "UTF8") == 0 ||
           error_set(err, ERR_PRECONDITION, "the database's encoding is %s, and must be UTF8",
                     encoding);
}

/* No migration can make this table, since a migration is a write. One exchange is a transaction. */
static bool prepare_marks(Link *writer, Error **err)
{
    Statement lock = { .sql = LOCK_NAME,
                       .values = (const DbValue[]){ DB_TEXT("commit_marks"), { 0 } } };

    pg_link_queue(writer, &lock);
    pg_link_queue_command(writer,
                          "CREATE TABLE IF NOT EXISTS commit_marks (writer TEXT PRIMARY KEY,"
                          " serial BIGINT NOT NULL, used_at TIMESTAMPTZ NOT NULL)");
    pg_link_queue_command(writer,
                          "DELETE FROM commit_marks WHERE used_at < now() - interval '90 days'");
    return pg_link_exchange(writer, err);
}

Db *db_connect(const char *url, Error **err)
{
    if (sodium_init() < 0) {
        error_fill(err, ERR_INTERNAL, "libsodium does not start");
        return NULL;
    }
    if (!pg_check_url(url, err))
        return NULL;

    Db *db = db_new(&postgres_engine);
    Postgres *postgres = db->postgres = xcalloc(1, sizeof *postgres);
    postgres->id = id_new();
    postgres->endpoint.url = xstrdup(url);
    postgres->writer.endpoint = &postgres->endpoint;
    postgres->readers = pg_pool_new(&postgres->endpoint);
    if ((postgres->listeners = pg_listeners_start(err)) &&
        (postgres->watch = pg_watch_start(postgres, err)) &&
        pg_link_ensure(&postgres->writer, err) && check_encoding(&postgres->writer, err) &&
        prepare_marks(&postgres->writer, err) && db_migrate_own(db, err))
        return db;
    db_close(db);
    return NULL;
}
