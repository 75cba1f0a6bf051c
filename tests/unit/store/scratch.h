/* A directory and a database for the length of one test. The database is a file there, or with
 * BERTH_TEST_SHARED set, in the PostgreSQL that scripts/test-unit starts. */
#pragma once

#include <fcntl.h>
#include <libpq-fe.h>

#include "../unit.h"
#include "base/clock.h"
#include "base/file.h"
#include "store/db.h"

static struct {
    char *path;
    int dir;
    char *url; /* NULL for SQLite */
    Db *db;
} scratch;

/* One more connection to it, as another node has. */
static inline Db *scratch_connect(void)
{
    AUTO_ERROR Error *error = NULL;
    Db *db =
        scratch.url ? db_connect(scratch.url, &error) : db_open(scratch.dir, "records.db", &error);

    if (!db)
        fail_msg("%s", error->text);
    return db;
}

static inline void scratch_reopen(void)
{
    db_close(TAKE(scratch.db));
    scratch.db = scratch_connect();
}

static inline void scratch_administer(const char *url, const char *script)
{
    PGconn *connection = PQconnectdb(url);
    PGresult *result = PQexec(connection, script);

    if (PQresultStatus(result) != PGRES_COMMAND_OK)
        fail_msg("%s", PQerrorMessage(connection));
    PQclear(result);
    PQfinish(connection);
}

/* Each program makes one database, and empties it for each test. */
static inline char *scratch_empty_postgres(void)
{
    static Id name;
    const char *server = getenv("BERTH_TEST_DATABASE");

    if (!server) {
        print_message("this needs the PostgreSQL that scripts/test-unit starts\n");
        exit(77);
    }
    if (!id_is_set(name)) {
        name = id_new();
        AUTO_FREE char *create = xasprintf("CREATE DATABASE \"%s\"", name.text);
        scratch_administer(server, create);
    }
    char *url = xasprintf("%s&dbname=%s", server, name.text);
    scratch_administer(url, "SET client_min_messages = warning;"
                            "DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    return url;
}

static inline int scratch_open_on(bool is_shared)
{
    scratch.url = is_shared ? scratch_empty_postgres() : NULL;
    scratch.path = xasprintf("%s/berth-records-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    assert_non_null(mkdtemp(scratch.path));
    scratch.dir = dir_make(AT_FDCWD, scratch.path, 0700, NULL);
    scratch_reopen();
    return 0;
}

static inline int scratch_open(void **state)
{
    (void)state;
    return scratch_open_on(getenv("BERTH_TEST_SHARED") != NULL);
}

static inline int scratch_open_shared(void **state)
{
    (void)state;
    return scratch_open_on(true);
}

static inline int scratch_close(void **state)
{
    (void)state;
    db_close(TAKE(scratch.db));
    free(TAKE(scratch.url));
    fd_close(&scratch.dir);
    AUTO_FREE char *path = TAKE(scratch.path);
    return !tree_remove(AT_FDCWD, path, NULL);
}

static inline int64_t scratch_count(const char *table)
{
    AUTO_FREE char *sql = xasprintf("SELECT count(*) AS count FROM %s", table);
    AUTO_JSON json_t *row = db_row(scratch.db, NULL, sql);

    assert_non_null(row);
    return json_get_int(row, "count");
}

/* `call` names its error `err`. */
#define assert_fails(call, expected_kind)                                                          \
    do {                                                                                           \
        AUTO_ERROR Error *failure = NULL;                                                          \
        Error **err = &failure;                                                                    \
        assert_false(call);                                                                        \
        assert_int_equal(failure ? (int)failure->kind : -1, expected_kind);                        \
    } while (0)

#define assert_works(call)                                                                         \
    do {                                                                                           \
        AUTO_ERROR Error *failure = NULL;                                                          \
        Error **err = &failure;                                                                    \
        if (!(call)) {                                                                             \
            fail_msg("%s: %s", #call, failure ? failure->text : "no cause");                       \
            abort(); /* tells the analyzer what cmocka does not */                                 \
        }                                                                                          \
    } while (0)

#define assert_eventually(condition)                                                               \
    for (int64_t deadline_ = deadline_in(MINUTE); !(condition); clock_sleep(5 * MILLISECOND)) {    \
        if (clock_monotonic() > deadline_)                                                         \
            fail_msg("waited a minute for %s", #condition);                                        \
    }
