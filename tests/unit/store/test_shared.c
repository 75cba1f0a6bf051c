/* What nodes ask of the store: guards, locks, notifications, and a copy of a host's records. */
#include <stdatomic.h>
#include <string.h>

#include "base/buffer.h"
#include "base/thread.h"
#include "scratch.h"
#include "store/reader.h"

/* The child table sorts first, and so does not come first by luck. */
static const char *const steps[] = {
    "CREATE TABLE t (id BIGINT PRIMARY KEY, doc TEXT); CREATE TABLE permits (n BIGINT);"
    "CREATE TABLE a (position INTEGER PRIMARY KEY, t_id BIGINT REFERENCES t, note TEXT);",
};

static Db *other;

static int set_up(void **state)
{
    scratch_open(state);
    return !db_migrate(scratch.db, "test", steps, 1, NULL);
}

static int tear_down(void **state)
{
    db_close(TAKE(other));
    return scratch_close(state);
}

static bool insert(Db *db, int64_t id, Error **err)
{
    return db_run(db, err, "INSERT INTO t (id) VALUES (?)", DB_INT(id));
}

static void count_refusal(void *count)
{
    ++*(int *)count;
}

static void the_guard_stops_every_write_and_no_read(void **state)
{
    Db *db = scratch.db;
    int refusals = 0;

    (void)state;
    other = scratch_connect();
    assert_works(db_run(other, err, "INSERT INTO permits VALUES (1)"));
    db_guard(db, "SELECT n FROM permits", count_refusal, &refusals);
    assert_works(insert(db, 1, err));
    assert_works(db_run(other, err, "DELETE FROM permits"));

    assert_fails(insert(db, 2, err), ERR_UNAVAILABLE);
    assert_fails(db_query(db, err, "DELETE FROM t RETURNING id"), ERR_UNAVAILABLE);
    DbTransaction *transaction = db_begin(db, DB_DURABLE, NULL);
    assert_int_equal(scratch_count("t"), 1);
    assert_fails(insert(db, 2, err), ERR_UNAVAILABLE);
    assert_fails(db_commit(&transaction, err), ERR_UNAVAILABLE);
    assert_int_equal(refusals, 3);
    assert_int_equal(scratch_count("t"), 1);

    db_guard(db, NULL, NULL, NULL);
    assert_works(insert(db, 2, err));
}

/* Rolling back an inner transaction lets go of the row that its guard locked. */
static void the_guard_runs_again_after_an_inner_rollback(void **state)
{
    Db *db = scratch.db;

    (void)state;
    other = scratch_connect();
    assert_works(db_run(other, err, "INSERT INTO permits VALUES (1)"));
    db_guard(db, "SELECT n FROM permits FOR SHARE", NULL, NULL);
    AUTO_ROLLBACK DbTransaction *outer = db_begin(db, DB_DURABLE, NULL);
    DbTransaction *inner = db_begin(db, DB_DURABLE, NULL);
    assert_works(insert(db, 1, err));
    assert_fails(db_run(other, err, "SELECT n FROM permits FOR UPDATE NOWAIT"), ERR_UNAVAILABLE);
    db_rollback(&inner);
    assert_int_equal(scratch_count("t"), 0);
    assert_works(db_run(other, err, "DELETE FROM permits"));
    assert_fails(insert(db, 1, err), ERR_UNAVAILABLE);
}

static void the_clock_is_in_nanoseconds(void **state)
{
    int64_t before = clock_wall();
    int64_t now = 0;

    (void)state;
    assert_works(db_clock(scratch.db, &now, err));
    assert_in_range(now, before - MILLISECOND, clock_wall() + MILLISECOND);
}

enum { NODES = 4, ROUNDS = 25 };

/* Inserts the count of rows, which would repeat without the lock. */
static void *migrate_and_count(void *failed)
{
    Db *db = db_connect(scratch.url, NULL);
    bool works = db && db_migrate(db, "test", steps, 1, NULL);

    for (int i = 0; works && i < ROUNDS; i++) {
        AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_DURABLE, NULL);
        works = db_lock(db, "count", NULL) &&
                db_run(db, NULL, "INSERT INTO t (id) SELECT count(*) FROM t") &&
                db_commit(&transaction, NULL);
    }
    db_close(db);
    return works ? NULL : failed;
}

static void nodes_start_together_and_take_turns(void **state)
{
    pthread_t threads[NODES];
    void *failed[NODES];

    free(scratch_empty_postgres());
    for (size_t i = 0; i < NODES; i++)
        assert_true(thread_start("node", migrate_and_count, state, &threads[i], NULL));
    for (size_t i = 0; i < NODES; i++)
        pthread_join(threads[i], &failed[i]);
    for (size_t i = 0; i < NODES; i++)
        assert_null(failed[i]);
    assert_int_equal(scratch_count("t"), NODES * ROUNDS);
}

static void *count_rows(void *count)
{
    *(int64_t *)count = scratch_count("t");
    return NULL;
}

static void a_read_does_not_wait_for_a_transaction(void **state)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(scratch.db, DB_DURABLE, NULL);
    int64_t count = -1;
    pthread_t thread;

    (void)state;
    assert_works(insert(scratch.db, 1, err));
    assert_true(thread_start("reader", count_rows, &count, &thread, NULL));
    pthread_join(thread, NULL);
    assert_int_equal(count, 0);
}

static void another_node_may_add_a_column(void **state)
{
    (void)state;
    other = scratch_connect();
    assert_works(insert(other, 1, err));
    for (size_t added = 0; added < 2; added++) {
        AUTO_JSON json_t *alone = db_row(scratch.db, NULL, "SELECT * FROM t");
        DbTransaction *transaction = db_begin(scratch.db, DB_DURABLE, NULL);
        AUTO_JSON json_t *inside = db_row(scratch.db, NULL, "SELECT * FROM t");
        assert_works(db_commit(&transaction, err));
        assert_int_equal(json_object_size(alone), 2 + added);
        assert_true(json_equal(alone, inside));
        assert_works(db_run(other, err, "ALTER TABLE t ADD COLUMN IF NOT EXISTS more TEXT"));
    }
}

typedef struct {
    Buffer text;
    atomic_int count;
} Heard;

static void hear(const char *payload, void *context)
{
    Heard *heard = context;

    buffer_printf(&heard->text, "[%s]", payload ?: "anything");
    heard->count++;
}

static void notify_in_transaction(const char *payload, bool commits)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(other, DB_DURABLE, NULL);
    assert_works(db_notify(other, "news", payload, err) &&
                 (!commits || db_commit(&transaction, err)));
}

static void other_nodes_hear_what_was_committed(void **state)
{
    AUTO_FREE char *longest = xasprintf("%0*d", DB_NOTIFICATION_MAX - 3, 0);
    static Heard heard;

    (void)state;
    other = scratch_connect();
    db_listen(scratch.db, "news", hear, &heard);
    assert_works(db_notify(scratch.db, "news", "its own", err));
    assert_works(db_notify(other, "new", longest, err));
    assert_fails(db_notify(other, "news", longest, err), ERR_TOO_LARGE);
    notify_in_transaction("undone", false);
    notify_in_transaction("two words", true);
    assert_eventually(heard.count >= 2);

    assert_works(db_run(other, err,
                        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                        " WHERE datname = current_database() AND pid <> pg_backend_pid()"));
    assert_eventually(heard.count >= 3);
    assert_eventually(db_notify(other, "news", "", NULL));
    assert_eventually(heard.count >= 4);
    db_unlisten(scratch.db, &heard);
    assert_string_equal(buffer_text(&heard.text), "[anything][two words][anything][]");
    buffer_free(&heard.text);
}

static void assert_same_rows(const char *query)
{
    AUTO_JSON json_t *original = db_query(other, NULL, query);
    AUTO_JSON json_t *copy = db_query(scratch.db, NULL, query);

    assert_true(json_equal(original, copy));
}

static void a_copy_is_whole_or_nothing(void **state)
{
    const char *const more[] = { steps[0], "CREATE TABLE later (n BIGINT)" };
    Db *db = scratch.db;

    (void)state;
    other = db_open(scratch.dir, "host.db", NULL);
    assert_works(db_migrate(other, "test", more, 2, err));
    DbTransaction *transaction = db_begin(other, DB_LAZY, NULL);
    for (int64_t id = 0; id < 250; id++) {
        assert_works(db_run(other, err, "INSERT INTO t VALUES (?, '{\"a\": [1]}')", DB_INT(id)));
        assert_works(db_run(other, err, "INSERT INTO a (t_id, note) VALUES (?, ?)", DB_INT(id),
                            DB_TEXT(id % 7 ? "it's" : NULL)));
    }
    assert_works(db_commit(&transaction, err));

    assert_fails(db_copy(other, db, err), ERR_PRECONDITION);
    assert_works(db_migrate(db, "test", more, 2, err));
    assert_works(db_run(db, err, "INSERT INTO permits VALUES (1)"));
    assert_fails(db_copy(other, db, err), ERR_PRECONDITION);
    assert_int_equal(scratch_count("t"), 0);
    assert_works(db_run(db, err, "DELETE FROM permits"));
    Db *reader = db_open_reader(scratch.dir, "host.db", NULL);
    assert_works(db_copy(reader, db, err));
    db_close(reader);

    assert_works(db_run(db, err, "INSERT INTO a (note) VALUES ('next')"));
    assert_works(db_run(other, err, "INSERT INTO a (note) VALUES ('next')"));
    assert_int_equal(scratch_count("a"), 251);
    assert_same_rows("SELECT id, doc AS spelled FROM t ORDER BY id");
    assert_same_rows("SELECT * FROM a ORDER BY position");
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(the_guard_stops_every_write_and_no_read),
        TEST(the_clock_is_in_nanoseconds),
        TEST(a_copy_is_whole_or_nothing),
    };
    const struct CMUnitTest node_tests[] = {
        TEST(the_guard_runs_again_after_an_inner_rollback),
        TEST(nodes_start_together_and_take_turns),
        TEST(a_read_does_not_wait_for_a_transaction),
        TEST(another_node_may_add_a_column),
        TEST(other_nodes_hear_what_was_committed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (getenv("BERTH_TEST_SHARED") ? cmocka_run_group_tests(node_tests, NULL, NULL) : 0);
}
