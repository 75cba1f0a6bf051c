#include "../unit.h"
#include "sandbox/leases.h"

typedef enum { RUN, REST, EVICT, CRASH, MOVE_COUNT } Move;

static void make(Move move, SandboxRecord *record)
{
    SandboxRecord old = *record;
    bool has_machine = old.state == SANDBOX_RUNNING || old.state == SANDBOX_PAUSED;

    if (move >= EVICT && !has_machine)
        return;
    record->state = move == RUN     ? SANDBOX_RUNNING
                    : move == CRASH ? SANDBOX_FAILED
                    : move == EVICT ? SANDBOX_SUSPENDED
                    : has_machine   ? SANDBOX_PAUSED
                                    : SANDBOX_STOPPED;
    record->evicted = move == EVICT;
    record->failure_reason = move == CRASH ? "a crash" : NULL;
    lease_follow(&old, record);
}

/* Whatever befalls a sandbox after it was paused, its timeout must not delete it. */
static void only_a_run_that_nobody_ended_is_deleted(void **state)
{
    const Lease lease = { HOUR, ACTION_DELETE, 0 };
    AUTO_JSON json_t *policy = lease_policy(lease, false);

    (void)state;
    for (unsigned round = 0, seed = 1; round < 2000; round++) {
        SandboxRecord record = { .policy = policy };
        bool is_open = true;
        make(RUN, &record);
        for (int step = 0; step < 8; step++) {
            Move move = (Move)(rand_r(&seed) % MOVE_COUNT);
            SandboxRecord before = record;
            Action action = ACTION_CREATE;
            make(move, &record);
            if (move == RUN && is_open && !before.failure_reason)
                assert_int_equal(record.ends_at, before.ends_at);
            is_open = move == RUN || (is_open && move != REST);

            assert_int_equal(lease_next(&record, &lease, clock_wall(), &action),
                             is_open ? record.ends_at : 0);
            assert_int_equal(action, ACTION_CREATE);
            lease_next(&record, &lease, clock_wall() + HOUR, &action);
            assert_int_equal(action, is_open ? ACTION_DELETE : ACTION_CREATE);
        }
    }
}

static void a_wake_gets_five_minutes_and_retention_starts_at_the_rest(void **state)
{
    const Lease lease = { SECOND, ACTION_SUSPEND, DAY };
    AUTO_JSON json_t *policy = lease_policy(lease, true);
    SandboxRecord record = { .policy = policy };
    int64_t began = clock_wall();
    Action action = ACTION_CREATE;

    (void)state;
    make(RUN, &record);
    assert_in_range(record.ends_at, began + SECOND, clock_wall() + SECOND);
    make(REST, &record);
    assert_in_range(lease_next(&record, &lease, began + 2 * DAY, &action), began + DAY,
                    clock_wall() + DAY);
    assert_int_equal(action, ACTION_DELETE);
    make(RUN, &record);
    assert_in_range(record.ends_at, began + 5 * MINUTE, clock_wall() + 5 * MINUTE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_run_that_nobody_ended_is_deleted),
        cmocka_unit_test(a_wake_gets_five_minutes_and_retention_starts_at_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
