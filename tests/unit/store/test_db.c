#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/thread.h"
#include "scratch.h"

static const char *const steps[] = {
    "CREATE TABLE t (id BIGINT PRIMARY KEY, name TEXT UNIQUE, doc TEXT);",
    "ALTER TABLE t ADD COLUMN owner TEXT; CREATE INDEX t_by_owner ON t (owner);",
};

static int set_up(void **state)
{
    scratch_open(state);
    return !db_migrate(scratch.db, "test", steps, COUNT_OF(steps), NULL);
}

static bool insert(int64_t id, Error **err)
{
    AUTO_FREE char *padding = xasprintf("%02000d", 0);
    return db_run(scratch.db, err, "INSERT INTO t (id, doc) VALUES (?, ?)", DB_INT(id),
                  DB_TEXT(padding));
}

static bool insert_lazily(int64_t id, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(scratch.db, DB_LAZY, err);
    return transaction && insert(id, err) && db_commit(&transaction, err);
}

static void values_come_back_as_they_were_bound(void **state)
{
    static const char sql[] = "INSERT INTO t (id, name, doc, owner) VALUES (?, ?, ?, ?)";
    AUTO_JSON json_t *doc = json_pack("{s[is%]}", "a", 1, "x\0y", (size_t)3);
    Db *db = scratch.db;
    Id id = id_new();
    Id none = { 0 };

    (void)state;
    assert_true(
        db_run(db, NULL, sql, DB_INT(INT64_MAX), DB_TEXT("'; --"), DB_JSON(doc), DB_ID(id)));
    assert_true(db_run(db, NULL, sql, DB_INT(1), DB_TEXT(NULL), DB_JSON(NULL), DB_ID(none)));
    AUTO_JSON json_t *rows =
        db_query(db, NULL, "SELECT id, name, doc AS my_doc, owner FROM t ORDER BY id");
    AUTO_JSON json_t *expected =
        json_pack("[{si sn sn sn} {sI ss sO ss}]", "id", 1, "name", "my_doc", "owner", "id",
                  (json_int_t)INT64_MAX, "name", "'; --", "my_doc", doc, "owner", id.text);
    assert_true(json_equal(rows, expected));
    assert_int_equal(db_change(db, NULL, "UPDATE t SET owner = NULL"), 2);
    assert_int_equal(db_change(db, NULL, "UPDATE t SET owner = NULL WHERE id = 5"), 0);
}

static void failures_have_their_kinds(void **state)
{
    Db *db = scratch.db;

    (void)state;
    assert_true(db_run(db, NULL, "INSERT INTO t (id, name, doc) VALUES (1, 'a', '{')"));
    assert_fails(insert(1, err), ERR_CONFLICT);
    assert_fails(db_run(db, err, "INSERT INTO t (id, name) VALUES (2, 'a')"), ERR_CONFLICT);
    assert_fails(db_row(db, err, "SELECT id FROM t WHERE id = 2"), ERR_NOT_FOUND);
    assert_fails(db_row(db, err, "SELECT doc FROM t"), ERR_INTERNAL);
    assert_fails(db_run(db, err, "DELETE FROM t WHERE id = ?"), ERR_INTERNAL);
    assert_fails(db_run(db, err, "SELECT 1; DELETE FROM t"), ERR_INTERNAL);
}

static void a_failed_statement_leaves_its_transaction_alive(void **state)
{
    DbTransaction *transaction = db_begin(scratch.db, DB_DURABLE, NULL);

    (void)state;
    assert_fails(db_run(scratch.db, err, "INSERT INTO missing VALUES (1)"), ERR_INTERNAL);
    assert_works(insert(1, err));
    assert_fails(insert(1, err), ERR_CONFLICT);
    assert_fails(db_run(scratch.db, err, "DELETE FROM t WHERE id = ?"), ERR_INTERNAL);
    assert_fails(db_row(scratch.db, err, "SELECT name, 'x' AS doc FROM t"), ERR_INTERNAL);
    assert_works(insert(2, err));
    assert_fails(insert(2, err), ERR_CONFLICT);
    assert_works(db_commit(&transaction, err));
    assert_int_equal(scratch_count("t"), 2);
}

static void assert_rows(json_t *rows, const char *expected)
{
    AUTO_FREE char *text = rows ? json_compact(rows) : xstrdup("a failure");

    json_decref(rows);
    assert_string_equal(text, expected);
}

static void expressions_mean_the_same_everywhere(void **state)
{
    static const char *const counted[] = {
        "CREATE TABLE c (position INTEGER PRIMARY KEY AUTOINCREMENT, n INTEGER,"
        " word TEXT DEFAULT 'a;?')",
    };
    static const char some[] = "SELECT position FROM c WHERE ?1 IS NULL OR n < ?1 ORDER BY 1";
    Db *db = scratch.db;

    (void)state;
    assert_works(db_migrate(db, "counted", counted, 1, err));
    assert_works(db_run(db, err, "INSERT INTO c (n) VALUES (?)", DB_INT(1LL << 40)));
    assert_works(db_run(db, err, "INSERT INTO c (n, word) VALUES (1, ?), (2, ?)", DB_TEXT("B"),
                        DB_TEXT("\xff")));
    assert_rows(db_query(db, NULL, "SELECT position, word FROM c ORDER BY word"),
                "[{\"position\":2,\"word\":\"B\"},{\"position\":1,\"word\":\"a;?\"},"
                "{\"position\":3,\"word\":\"\xef\xbf\xbd\"}]");
    assert_rows(db_query(db, NULL, "SELECT n FROM c WHERE word = ?", DB_TEXT("\xff")),
                "[{\"n\":2}]");
    assert_rows(db_query(db, NULL, "SELECT sum(n) AS s, max(n) > 2 AS b, 0.5 AS r FROM c"),
                "[{\"s\":1099511627779,\"b\":1,\"r\":0.5}]");
    assert_rows(db_query(db, NULL, "SELECT lower(?) AS l", DB_TEXT("A\xc3\x89")),
                "[{\"l\":\"a\xc3\x89\"}]");
    assert_rows(db_query(db, NULL, some, DB_INT(2)), "[{\"position\":2}]");
    assert_rows(db_query(db, NULL, some, DB_NULL),
                "[{\"position\":1},{\"position\":2},{\"position\":3}]");
    assert_rows(db_query(db, NULL, "DELETE FROM c WHERE n = 2 RETURNING n"), "[{\"n\":2}]");
    assert_int_equal(db_change(db, NULL, "SELECT n FROM c"), 0);
}

static void more_statements_than_the_cache_holds(void **state)
{
    (void)state;
    for (int i = 0; i < 3000; i++) {
        AUTO_FREE char *sql = xasprintf("SELECT %d AS n", i % 1000);
        AUTO_JSON json_t *row = db_row(scratch.db, NULL, sql);
        assert_int_equal(json_get_int(row, "n"), i % 1000);
    }
}

static void nested_transactions_follow_a_model(void **state)
{
    DbTransaction *open[6] = { 0 };
    int64_t count_before[6] = { 0 };
    int64_t count = 0;
    size_t depth = 0;
    uint64_t seed = 4;

    (void)state;
    for (int step = 0; step < 2000 || depth > 0; step++) {
        size_t action = seeded_below(&seed, 4);
        if (action == 0 && depth < COUNT_OF(open)) {
            count_before[depth] = count;
            open[depth++] = db_begin(scratch.db, DB_LAZY, NULL);
        } else if (action == 1 && depth > 0) {
            assert_true(db_commit(&open[--depth], NULL));
        } else if (action == 2 && depth > 0) {
            db_rollback(&open[--depth]);
            count = count_before[depth];
        } else {
            assert_true(insert_lazily(step, NULL));
            count++;
        }
        assert_int_equal(scratch_count("t"), count);
    }
    scratch_reopen();
    assert_int_equal(scratch_count("t"), count);
}

static void nothing_commits_after_sqlite_undid_the_transaction(void **state)
{
    DbTransaction *transaction = db_begin(scratch.db, DB_DURABLE, NULL);

    (void)state;
    assert_true(insert(1, NULL));
    assert_false(db_run(scratch.db, NULL, "INSERT OR ROLLBACK INTO t (id) VALUES (1)"));
    assert_false(insert(2, NULL));
    assert_false(db_commit(&transaction, NULL));
    assert_int_equal(scratch_count("t"), 0);
    assert_true(insert(3, NULL));
}

static void migrations_run_once_whole_and_never_backwards(void **state)
{
    const char *const more[] = { steps[0], steps[1], "INSERT INTO t (id) VALUES (1); BROKEN" };

    (void)state;
    assert_fails(db_migrate(scratch.db, "test", more, 3, err), ERR_INTERNAL);
    assert_int_equal(scratch_count("t"), 0);
    assert_true(db_migrate(scratch.db, "test", steps, 2, NULL));
    assert_fails(db_migrate(scratch.db, "test", steps, 1, err), ERR_PRECONDITION);
}

static struct stat status_of_file(const char *name)
{
    struct stat status;
    assert_int_equal(fstatat(scratch.dir, name, &status, 0), 0);
    return status;
}

static void files_are_private_and_the_log_is_copied(void **state)
{
    int64_t deadline = deadline_in(MINUTE);

    (void)state;
    for (int64_t id = 0; status_of_file("records.db").st_size < MIB; id++) {
        assert_true(insert_lazily(id, NULL));
        assert_true(clock_monotonic() < deadline);
    }
    assert_int_equal(status_of_file("records.db").st_mode & 0777, 0600);
    assert_int_equal(status_of_file("records.db-wal").st_mode & 0777, 0600);
    assert_int_equal(status_of_file("records.db-shm").st_mode & 0777, 0600);
}

enum { CHILD_SKIPPED = 77 };

/* The child opens the database itself, since a connection must not cross a fork. */
static int run_in_child(int (*run)(void))
{
    int status;

    db_close(TAKE(scratch.db));
    pid_t child = fork();
    if (child == 0)
        _exit(run());
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == CHILD_SKIPPED) {
        print_message("this needs root\n");
        skip();
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

/* cmocka's assertions would jump back into the parent's test runner. */
#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            print_error("line %d: %s\n", __LINE__, #condition);                                    \
            return 1;                                                                              \
        }                                                                                          \
    } while (0)

static int commit_and_crash(void)
{
    CHECK(scratch.db = db_open(scratch.dir, "records.db", NULL));
    CHECK(insert_lazily(1, NULL) && db_begin(scratch.db, DB_LAZY, NULL) && insert(2, NULL));
    return raise(SIGKILL);
}

static void a_lazy_commit_survives_a_crash(void **state)
{
    (void)state;
    assert_int_equal(run_in_child(commit_and_crash), -SIGKILL);
    scratch_reopen();
    assert_int_equal(scratch_count("t"), 1);
}

static int open_without_the_path(void)
{
    int inner = dir_make(scratch.dir, "closed/inner", 0700, NULL);

    if (geteuid() == 0)
        CHECK(fchown(inner, 65534, 65534) == 0 && setresuid(65534, 65534, 65534) == 0);
    else
        CHECK(fchmod(scratch.dir, 0) == 0);
    scratch.db = db_open(inner, "records.db", NULL);
    CHECK(scratch.db && db_migrate(scratch.db, "test", steps, 2, NULL) && insert(1, NULL));
    return 0;
}

static void the_path_need_not_be_walkable(void **state)
{
    (void)state;
    int result = run_in_child(open_without_the_path);
    fchmod(scratch.dir, 0700);
    assert_int_equal(result, 0);
}

static int fill_and_free_the_disk(void)
{
    static const char block[4096];
    AUTO_ERROR Error *error = NULL;
    int64_t count = 0;

    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("small", scratch.path, "tmpfs", 0, "size=4m") < 0)
        return CHILD_SKIPPED;
    int dir = dir_make(AT_FDCWD, scratch.path, 0700, NULL);
    scratch.db = db_open(dir, "records.db", NULL);
    CHECK(scratch.db && db_migrate(scratch.db, "test", steps, 2, NULL));
    int ballast = file_open(dir, "ballast", O_WRONLY | O_CREAT, NULL);
    while (insert(count, NULL) && ++count < 10)
        continue;
    while (fd_write_all(ballast, block, sizeof block, NULL))
        continue;

    while (insert_lazily(count, &error))
        count++;
    CHECK(error->kind == ERR_CAPACITY);
    CHECK(!insert(count, &error) && error->kind == ERR_CAPACITY);
    CHECK(scratch_count("t") == count);
    db_close(scratch.db);
    CHECK(scratch.db = db_open(dir, "records.db", NULL));
    CHECK(db_migrate(scratch.db, "test", steps, 2, NULL) && scratch_count("t") == count);
    CHECK(!insert(count, NULL));

    CHECK(ftruncate(ballast, 0) == 0 && insert(count, NULL) && scratch_count("t") == count + 1);
    return 0;
}

static void a_full_disk_stops_only_writes_and_only_while_full(void **state)
{
    (void)state;
    assert_int_equal(run_in_child(fill_and_free_the_disk), 0);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, scratch_close)
    const struct CMUnitTest tests[] = {
        TEST(values_come_back_as_they_were_bound),
        TEST(failures_have_their_kinds),
        TEST(more_statements_than_the_cache_holds),
        TEST(nested_transactions_follow_a_model),
        TEST(migrations_run_once_whole_and_never_backwards),
        TEST(a_failed_statement_leaves_its_transaction_alive),
        TEST(expressions_mean_the_same_everywhere),
    };
    const struct CMUnitTest file_tests[] = {
        TEST(nothing_commits_after_sqlite_undid_the_transaction),
        TEST(files_are_private_and_the_log_is_copied),
        TEST(a_lazy_commit_survives_a_crash),
        TEST(the_path_need_not_be_walkable),
        TEST(a_full_disk_stops_only_writes_and_only_while_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (getenv("BERTH_TEST_SHARED") ? 0 : cmocka_run_group_tests(file_tests, NULL, NULL));
}
