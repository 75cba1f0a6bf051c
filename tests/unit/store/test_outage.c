/* A node loses PostgreSQL. `scratch.db` is another node, which does not. */
#include "relay.h"

static Db *node;

static int set_up(void **state)
{
    static const char *const steps[] = { "CREATE TABLE t (id BIGINT PRIMARY KEY)" };

    scratch_open_shared(state);
    relay_start();
    node = db_connect(relay.url, NULL);
    return !node || !db_migrate(node, "test", steps, 1, NULL);
}

static int tear_down(void **state)
{
    db_close(TAKE(node));
    relay_stop();
    return scratch_close(state);
}

static bool insert(int64_t id, Error **err)
{
    return db_run(node, err, "INSERT INTO t VALUES (?)", DB_INT(id));
}

static DbTransaction *begin_insert(int64_t id)
{
    DbTransaction *transaction = db_begin(node, DB_LAZY, NULL);

    assert_works(insert(id, err));
    return transaction;
}

/* So many that, if each one waited for a timeout, the test would not end. */
static void assert_is_out_and_comes_back(void)
{
    for (int i = 0; i < 200; i++) {
        assert_fails(insert(2, err), ERR_UNAVAILABLE);
        assert_fails(db_run(node, err, "SELECT id FROM t"), ERR_UNAVAILABLE);
    }
    relay.mode = RELAY_PASSES;
    assert_eventually(db_run(node, NULL, "SELECT id FROM t"));
    assert_works(insert(3, err));
    assert_int_equal(scratch_count("t"), 1);
}

static void a_broken_connection_undoes_the_whole_transaction(void **state)
{
    DbTransaction *transaction = begin_insert(1);

    (void)state;
    relay.trap = TRAP_LOSES_REQUEST;
    assert_fails(insert(2, err), ERR_UNAVAILABLE);
    assert_fails(insert(3, err), ERR_UNAVAILABLE);
    assert_fails(db_begin(node, DB_LAZY, err), ERR_UNAVAILABLE);
    assert_fails(db_commit(&transaction, err), ERR_UNAVAILABLE);
    assert_int_equal(scratch_count("t"), 0);
    assert_works(insert(1, err));
}

static void a_refusing_server_is_unavailable(void **state)
{
    (void)state;
    relay.mode = RELAY_REFUSES;
    assert_fails(db_connect(relay.url, err), ERR_UNAVAILABLE);
    assert_is_out_and_comes_back();
}

static void a_silent_server_is_unavailable_and_frees_the_locks(void **state)
{
    DbTransaction *transaction = begin_insert(1);

    (void)state;
    assert_works(db_lock(node, "name", err));
    relay.mode = RELAY_IS_SILENT;
    assert_fails(insert(2, err), ERR_UNAVAILABLE);
    db_rollback(&transaction);

    transaction = db_begin(scratch.db, DB_LAZY, NULL);
    assert_works(db_lock(scratch.db, "name", err) && db_commit(&transaction, err));
    assert_is_out_and_comes_back();
}

static void a_commit_tells_the_truth_whatever_was_lost(void **state)
{
    (void)state;
    for (int64_t id = 0; id < 2; id++) {
        DbTransaction *transaction = begin_insert(id);
        relay.trap = TRAP_LOSES_REQUEST;
        assert_fails(db_commit(&transaction, err), ERR_UNAVAILABLE);
        assert_int_equal(scratch_count("t"), id);

        transaction = begin_insert(id);
        relay.trap = TRAP_LOSES_REPLY;
        assert_works(db_commit(&transaction, err));
        assert_int_equal(relay.trap, TRAP_NONE);
        assert_int_equal(scratch_count("t"), id + 1);
    }
}

static _Atomic enum { PENDING, COMMITTED, FAILED } outcome;

static void *commit_into_trap(void *trap)
{
    DbTransaction *transaction = db_begin(node, DB_LAZY, NULL);

    insert(1, NULL);
    relay.trap = *(Trap *)trap;
    outcome = db_commit(&transaction, NULL) ? COMMITTED : FAILED;
    return NULL;
}

static void a_commit_that_arrives_late_is_waited_for(void **state)
{
    Trap trap = TRAP_DELAYS_REQUEST;
    pthread_t thread;

    (void)state;
    outcome = PENDING;
    assert_true(thread_start("commit", commit_into_trap, &trap, &thread, NULL));
    assert_eventually(scratch_count("pg_stat_activity WHERE datname = current_database()"
                                    " AND wait_event = 'transactionid'"));
    assert_int_equal(outcome, PENDING);
    relay.delivers_late = true;
    pthread_join(thread, NULL);
    assert_int_equal(outcome, COMMITTED);
    assert_int_equal(scratch_count("t"), 1);
}

static void only_the_commit_in_doubt_waits_out_an_outage(void **state)
{
    Trap trap = TRAP_LOSES_REPLY;
    pthread_t thread;

    (void)state;
    outcome = PENDING;
    relay.mode_after_trap = RELAY_REFUSES;
    assert_true(thread_start("commit", commit_into_trap, &trap, &thread, NULL));
    assert_eventually(relay.mode == RELAY_REFUSES);
    assert_fails(insert(2, err), ERR_UNAVAILABLE);
    assert_int_equal(outcome, PENDING);
    relay.mode = RELAY_PASSES;
    pthread_join(thread, NULL);
    assert_int_equal(outcome, COMMITTED);
    assert_int_equal(scratch_count("t"), 1);
}

/* Each names a socket's directory that does not exist, in case it is accepted. */
static void no_error_shows_the_password(void **state)
{
    static const struct {
        const char *url;
        ErrorKind kind;
    } cases[] = {
        { "postgres://u:hidden@/d?host=/dev/null", ERR_UNAVAILABLE },
        { "postgres://u@/d?host=/dev/null&password=hidden", ERR_UNAVAILABLE },
        { "postgres://u:a@hidden@/d?host=/dev/null", ERR_INVALID },
        { "postgres://u:hidden/a@/d?host=/dev/null", ERR_INVALID },
        { "postgres://u:hidden%zz@/d?host=/dev/null", ERR_INVALID },
        { "postgres://u:hidden@[/d?host=/dev/null", ERR_INVALID },
        { "host=/dev/null password=a hidden", ERR_INVALID },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_ERROR Error *failure = NULL;
        assert_null(db_connect(cases[i].url, &failure));
        assert_int_equal(failure->kind, cases[i].kind);
        assert_null(strstr(failure->text, "hidden"));
    }
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_broken_connection_undoes_the_whole_transaction),
        TEST(a_refusing_server_is_unavailable),
        TEST(a_silent_server_is_unavailable_and_frees_the_locks),
        TEST(a_commit_tells_the_truth_whatever_was_lost),
        TEST(a_commit_that_arrives_late_is_waited_for),
        TEST(only_the_commit_in_doubt_waits_out_an_outage),
        cmocka_unit_test(no_error_shows_the_password),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
