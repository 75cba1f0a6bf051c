/* Whatever SQL in the program SQLite accepts, PostgreSQL accepts too. It is taken from the built
 * file, where literals are joined and macros expanded. The types of values are not checked. */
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(every_statement_suits_both_databases, scratch_open_shared,
                                        scratch_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
