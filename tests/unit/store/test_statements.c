/* Whatever SQL in the program SQLite accepts, PostgreSQL accepts too, and it has its index. It is
 * taken from the built file, where literals are joined and macros expanded. The types of values are
 * not checked. */
#include <string.h>

#include "auth/auth.h"
#include "blob/blob.h"
#include "cluster/nodes.h"
#include "sandbox/custody/custody.h"
#include "sandbox/records.h"
#include "sandbox/templates/inside.h"
#include "scratch.h"
#include "store/connection.h"

static void migrate(Db *db)
{
    Auth *auth;

    assert_works(records_migrate(db, err) && library_migrate(db, err) && blob_migrate(db, err));
    assert_works(nodes_migrate(db, err) && custody_migrate(db, err));
    assert_works(auth = auth_open(db, err));
    auth_close(auth);
}

static bool is_portable_sql(const char *text)
{
    static const char *const starts[] = { "SELECT ", "INSERT ", "UPDATE ", "DELETE FROM", "WITH " };
    static const char *const of_one_engine[] = { "sqlite_master", "pragma_", "pg_", "commit_marks",
                                                 "%s" };
    bool is_sql = false;

    for (size_t i = 0; i < COUNT_OF(starts); i++)
        is_sql = is_sql || text_after(text, starts[i]);
    for (size_t i = 0; is_sql && i < COUNT_OF(of_one_engine); i++)
        is_sql = !strstr(text, of_one_engine[i]);
    return is_sql;
}

/* How many values it takes, or -1 for a part of a statement, or one that only PostgreSQL gets. */
static int count_values(Db *sqlite, const char *sql)
{
    sqlite3_stmt *statement;

    if (sqlite3_prepare_v2(sqlite->sqlite, sql, -1, &statement, NULL) != SQLITE_OK) {
        if (strstr(sqlite3_errmsg(sqlite->sqlite), "no such table"))
            fail_msg("migrate() in this test makes no table for: %s", sql);
        return -1;
    }
    int count = sqlite3_bind_parameter_count(statement);
    sqlite3_finalize(statement);
    return count;
}

static bool is_accepted(const char *sql, size_t value_count)
{
    AUTO_FREE DbValue *values = xcalloc(value_count + 1, sizeof *values);
    AUTO_FREE char *explain = xasprintf("EXPLAIN %s", sql);
    AUTO_ERROR Error *failure = NULL;

    for (size_t i = 0; i < value_count; i++)
        values[i] = DB_NULL;
    if (db_change_values(scratch.db, &failure, explain, values) < 0)
        print_error("%s\n    in %s\n", failure->text, sql);
    return !failure;
}

static void every_statement_suits_both_databases(void **state)
{
    AUTO_BUFFER Buffer program = { 0 };
    Db *sqlite = db_open(scratch.dir, "records.db", NULL);
    size_t accepted = 0, refused = 0;

    (void)state;
    migrate(sqlite);
    migrate(scratch.db);
    assert_works(file_read(AT_FDCWD, PROGRAM, GIB, &program, err));
    for (size_t at = 0; at < program.len; at += strlen(buffer_text(&program) + at) + 1) {
        const char *text = buffer_text(&program) + at;
        int value_count = *text && is_portable_sql(text) ? count_values(sqlite, text) : -1;
        if (value_count >= 0)
            ++*(is_accepted(text, (size_t)value_count) ? &accepted : &refused);
    }
    db_close(sqlite);
    print_message("%zu statements were accepted\n", accepted);
    assert_int_equal(refused, 0);
    assert_true(accepted > 150);
}

/* What may go through all of a table that grows with use, or sort: these run seldom, and want it
 * all or have an index that holds only what is open. */
static bool may_take_all(const char *sql, const char *step)
{
    static const char *const starts[] = {
        "UPDATE sandboxes SET node_id = ?", /* a single host becomes a node */
        "UPDATE snapshots SET unsent_by = ?",
        "SELECT id, doc FROM credentials WHERE request_id LIKE", /* once a minute */
        "SELECT id FROM snapshots UNION ALL",                    /* start-up */
        "SELECT id, doc FROM snapshots UNION ALL",               /* a backup */
    };

    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (text_after(sql, starts[i]))
            return true;
    }
    return strstr(step, "_open") ||
           (text_after(step, "SCAN sandboxes USING") && !strstr(sql, "LIMIT"));
}

static bool is_of_growing_table(const char *text)
{
    static const char *const tables[] = { " sandboxes",   " operations",     " operation_events",
                                          " commands",    " sessions",       " snapshots",
                                          " idempotency", " network_events", " credentials" };

    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        if (strstr(text, tables[i]))
            return true;
    }
    return false;
}

/* A page has to come from an index in order, and from where the last one ended. */
static bool is_planned_well(Db *sqlite, const char *sql)
{
    static const char *const cursors[][2] = { { " id < ?", "id<?" },
                                              { " position > ?", "position>?" },
                                              { " sequence > ?", "sequence>?" },
                                              { " label = ?", "label=?" } };
    AUTO_FREE char *explain = xasprintf("EXPLAIN QUERY PLAN %s", sql);
    AUTO_BUFFER Buffer plan = { 0 };
    sqlite3_stmt *statement;
    bool is_good = true;

    assert_int_equal(sqlite3_prepare_v2(sqlite->sqlite, explain, -1, &statement, NULL), SQLITE_OK);
    while (sqlite3_step(statement) == SQLITE_ROW) {
        const char *step = (const char *)sqlite3_column_text(statement, 3);
        buffer_printf(&plan, "    %s\n", step);
        is_good &=
            !text_after(step, "SCAN") || !is_of_growing_table(step) || may_take_all(sql, step);
    }
    sqlite3_finalize(statement);
    is_good &= !strstr(sql, "LIMIT") || !strstr(buffer_text(&plan), "TEMP B-TREE");
    for (size_t i = 0; i < COUNT_OF(cursors); i++)
        is_good &= !strstr(sql, cursors[i][0]) || strstr(buffer_text(&plan), cursors[i][1]);
    if (!is_good)
        print_error("%s\n%s", sql, buffer_text(&plan));
    return is_good;
}

static void no_statement_slows_with_the_records_that_it_does_not_want(void **state)
{
    AUTO_BUFFER Buffer program = { 0 };
    size_t good = 0, bad = 0;

    (void)state;
    migrate(scratch.db);
    assert_works(file_read(AT_FDCWD, PROGRAM, GIB, &program, err));
    for (size_t at = 0; at < program.len; at += strlen(buffer_text(&program) + at) + 1) {
        const char *text = buffer_text(&program) + at;
        if (*text && is_portable_sql(text) && is_of_growing_table(text) &&
            count_values(scratch.db, text) >= 0)
            ++*(is_planned_well(scratch.db, text) ? &good : &bad);
    }
    assert_int_equal(bad, 0);
    assert_true(good > 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(every_statement_suits_both_databases, scratch_open_shared,
                                        scratch_close),
        cmocka_unit_test_setup_teardown(no_statement_slows_with_the_records_that_it_does_not_want,
                                        scratch_open, scratch_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
