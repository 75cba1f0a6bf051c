/* When one of PostgreSQL's processes is killed, it drops its memory and recovers from its log. */
#include <signal.h>
#include <stdatomic.h>

#include "base/thread.h"
#include "scratch.h"

enum { WRITERS = 3, CRASHES = 2, COMMITS_BETWEEN = 100 };

static atomic_bool stopping;
static atomic_int_fast64_t attempts, commits, committed_sum;

static void *write_until_stopped(void *db)
{
    while (!stopping) {
        int64_t n = ++attempts;
        AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_LAZY, NULL);
        if (transaction && db_run(db, NULL, "INSERT INTO t VALUES (?)", DB_INT(n)) &&
            db_commit(&transaction, NULL)) {
            committed_sum += n;
            commits++;
        } else {
            db_rollback(&transaction);
            clock_sleep(MILLISECOND);
        }
    }
    return NULL;
}

/* 0 while it cannot be reached. */
static int64_t ask(const char *query)
{
    AUTO_JSON json_t *row = db_row(scratch.db, NULL, query);
    return json_get_int(row, "n");
}

static void crash(void)
{
    static const char query[] =
        "SELECT pid AS n FROM pg_stat_activity WHERE backend_type = 'walwriter'";
    int64_t victim, successor;

    assert_eventually((victim = ask(query)) > 0);
    assert_int_equal(kill((pid_t)victim, SIGKILL), 0);
    assert_eventually((successor = ask(query)) > 0 && successor != victim);
}

static void exactly_what_was_acknowledged_survives(void **state)
{
    pthread_t threads[WRITERS];
    Db *nodes[WRITERS];

    (void)state;
    scratch_administer(scratch.url, "CREATE TABLE t (n BIGINT); DO $$ BEGIN EXECUTE format("
                                    "'ALTER DATABASE %I SET synchronous_commit = off',"
                                    " current_database()); END $$");
    for (size_t i = 0; i < WRITERS; i++) {
        nodes[i] = scratch_connect();
        assert_true(thread_start("writer", write_until_stopped, nodes[i], &threads[i], NULL));
    }
    for (int round = 0; round <= CRASHES; round++) {
        int64_t enough = commits + COMMITS_BETWEEN;
        assert_eventually(commits >= enough);
        if (round < CRASHES)
            crash();
    }
    stopping = true;
    for (size_t i = 0; i < WRITERS; i++) {
        pthread_join(threads[i], NULL);
        db_close(nodes[i]);
    }
    assert_int_equal(scratch_count("t"), commits);
    assert_int_equal(ask("SELECT sum(n) AS n FROM t"), committed_sum);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(exactly_what_was_acknowledged_survives, scratch_open_shared,
                                        scratch_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
