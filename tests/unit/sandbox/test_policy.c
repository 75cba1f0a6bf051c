#include "../unit.h"

#include "sandbox/policy.h"

#define NOTHING ACTION_CREATE

static const Action ladder[] = { ACTION_PAUSE, ACTION_SUSPEND, ACTION_STOP, ACTION_DELETE };

static Action due_at(const Policy *policy, SandboxState state, LastActivity last, int64_t now)
{
    Action action = NOTHING;
    policy_next(policy, state, last, now, &action);
    return action;
}

static int64_t deadline_of(const Policy *policy, SandboxState state, LastActivity last)
{
    Action action = NOTHING;
    return policy_next(policy, state, last, 0, &action);
}

static void the_default_suspends_after_six_hours_and_never_deletes(void **state)
{
    LastActivity last = { .accessed_at = DAY };
    Policy policy;

    (void)state;
    policy_from_json(NULL, &policy);
    assert_false(policy.wakes_on_access || policy.wakes_on_command);
    assert_int_equal(deadline_of(&policy, SANDBOX_RUNNING, last), DAY + 6 * HOUR);
    assert_int_equal(due_at(&policy, SANDBOX_RUNNING, last, DAY + 6 * HOUR - 1), NOTHING);
    assert_int_equal(due_at(&policy, SANDBOX_RUNNING, last, DAY + 6 * HOUR), ACTION_SUSPEND);
    assert_int_equal(deadline_of(&policy, SANDBOX_SUSPENDED, last), 0);
    assert_int_equal(due_at(&policy, SANDBOX_SUSPENDED, last, INT64_MAX), NOTHING);
}

static void a_timeout_wakes_on_access_only_if_it_suspends(void **state)
{
    Policy policy;

    (void)state;
    policy_of_timeout(MINUTE, ACTION_SUSPEND, &policy);
    assert_true(policy.wakes_on_access);
    policy_of_timeout(MINUTE, ACTION_DELETE, &policy);
    assert_false(policy.wakes_on_access || policy.wakes_on_command);
    assert_int_equal(policy_simple_stage(&policy)->after, MINUTE);
}

static void other_policies_are_no_timeout(void **state)
{
    static const Policy others[] = {
        { .stage_count = 0, .stages = { { ACTIVITY_ACCESS, ACTION_SUSPEND, 1, 0 } } },
        { .stage_count = 2, .stages = { { ACTIVITY_ACCESS, ACTION_SUSPEND, 1, 0 } } },
        { .stage_count = 1, .stages = { { ACTIVITY_ACCESS, ACTION_PAUSE, 1, 0 } } },
        { .stage_count = 1, .stages = { { ACTIVITY_ACCESS, ACTION_STOP, 1, 0 } } },
        { .stage_count = 1, .stages = { { ACTIVITY_COMMAND, ACTION_SUSPEND, 1, 0 } } },
        { .stage_count = 1, .stages = { { ACTIVITY_GUEST, ACTION_DELETE, 1, 0 } } },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        Policy policy = others[i];
        policy.rest = ACTION_SUSPEND;
        assert_null(policy_simple_stage(&policy));
        assert_int_equal(policy_watches_guest(&others[i]), i == COUNT_OF(others) - 1);
    }
}

static void a_runtime_without_saved_memory_pauses_by_default(void **state)
{
    Policy policy;

    (void)state;
    policy_from_json(NULL, &policy);
    assert_false(policy_asks_to_suspend(&policy));
    policy_rest_by_pausing(&policy);
    assert_int_equal(due_at(&policy, SANDBOX_RUNNING, (LastActivity){ 0 }, 6 * HOUR), ACTION_PAUSE);
    assert_int_equal(policy_simple_stage(&policy)->action, ACTION_PAUSE);
    assert_int_equal(deadline_of(&policy, SANDBOX_PAUSED, (LastActivity){ 0 }), 0);
}

static void a_stored_policy_tells_whether_it_named_its_suspend(void **state)
{
    (void)state;
    for (int is_named = 0; is_named <= 1; is_named++) {
        Policy policy;
        policy_of_timeout(MINUTE, ACTION_SUSPEND, &policy);
        policy.rests_by_default = !is_named;
        AUTO_JSON json_t *stored = policy_to_json(&policy);
        policy_from_json(stored, &policy);
        assert_int_equal(policy_asks_to_suspend(&policy), is_named);
    }
}

static void each_condition_counts_from_its_own_activity(void **state)
{
    static const struct {
        Activity activity;
        int64_t extension;
        LastActivity last;
        int64_t due;
    } cases[] = {
        { ACTIVITY_ACCESS, 0, { 200, 100, 300 }, 210 },
        { ACTIVITY_COMMAND, 0, { 200, 100, 300 }, 110 },
        { ACTIVITY_GUEST, 0, { 200, 100, 300 }, 310 },
        { ACTIVITY_GUEST, 0, { 200, 100, 150 }, 210 },
        { ACTIVITY_GUEST, 30, { 200, 100, 300 }, 240 },
        { ACTIVITY_GUEST, 30, { 200, 100, 220 }, 230 },
        { ACTIVITY_GUEST, INT64_MAX, { 200, 100, 300 }, 310 },
        { ACTIVITY_ACCESS, 0, { INT64_MAX - 1, 0, 0 }, INT64_MAX },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Policy policy = { .stage_count = 1 };
        policy.stages[0] = (Stage){ cases[i].activity, ACTION_PAUSE, 10, cases[i].extension };
        assert_int_equal(deadline_of(&policy, SANDBOX_RUNNING, cases[i].last), cases[i].due);
    }
}

static void only_stages_that_change_the_state_count(void **state)
{
    static const int64_t deadlines[SANDBOX_DELETED + 1] = {
        [SANDBOX_RUNNING] = 1, [SANDBOX_PAUSED] = 2, [SANDBOX_SUSPENDED] = 3,
        [SANDBOX_STOPPED] = 4, [SANDBOX_FAILED] = 4,
    };
    Policy policy = { .stage_count = COUNT_OF(ladder) };
    LastActivity last = { 0 };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(ladder); i++)
        policy.stages[i] = (Stage){ ACTIVITY_ACCESS, ladder[i], (int64_t)i + 1, 0 };
    for (SandboxState each = SANDBOX_CREATING; each <= SANDBOX_DELETED; each++)
        assert_int_equal(deadline_of(&policy, each, last), deadlines[each]);
    for (size_t i = 0; i < COUNT_OF(ladder); i++)
        assert_int_equal(due_at(&policy, SANDBOX_RUNNING, last, (int64_t)i + 1), ladder[i]);
}

static int64_t draw_time(uint64_t *seed)
{
    return 1 + (int64_t)seeded_below(seed, 1000);
}

static void draw_policy(uint64_t *seed, Policy *policy)
{
    *policy = (Policy){ .rests_by_default = seeded_below(seed, 2) };
    policy->wakes_on_access = seeded_below(seed, 2);
    policy->wakes_on_command = seeded_below(seed, 2);
    policy->stage_count = seeded_below(seed, seeded_below(seed, 8) ? 6 : POLICY_STAGES_MAX + 1);
    for (size_t i = 0; i < policy->stage_count; i++) {
        Stage *stage = &policy->stages[i];
        stage->activity = (Activity)seeded_below(seed, ACTIVITY_GUEST + 1);
        stage->action = ladder[seeded_below(seed, COUNT_OF(ladder))];
        stage->after = draw_time(seed);
        stage->extension = seeded_below(seed, 2) ? draw_time(seed) : 0;
    }
}

static void any_policy_is_stored_exactly(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (int round = 0; round < 500; round++) {
        Policy policy;
        Policy read;
        draw_policy(&seed, &policy);
        AUTO_JSON json_t *stored = policy_to_json(&policy);
        policy_from_json(stored, &read);
        assert_int_equal(read.wakes_on_access, policy.wakes_on_access);
        assert_int_equal(read.wakes_on_command, policy.wakes_on_command);
        assert_int_equal(read.rests_by_default, policy.rests_by_default);
        assert_int_equal(read.stage_count, policy.stage_count);
        assert_memory_equal(read.stages, policy.stages, policy.stage_count * sizeof(Stage));
    }
}

static void a_sandbox_left_alone_ends_at_its_strongest_stage(void **state)
{
    static const SandboxState outcomes[] = { SANDBOX_PAUSED, SANDBOX_SUSPENDED, SANDBOX_STOPPED,
                                             SANDBOX_DELETED };
    uint64_t seed = 2;

    (void)state;
    for (int round = 0; round < 5000; round++) {
        LastActivity last = { draw_time(&seed), draw_time(&seed), draw_time(&seed) };
        SandboxState current = SANDBOX_RUNNING;
        int reached = -1;
        int strongest = -1;
        Policy policy;

        draw_policy(&seed, &policy);
        for (int64_t before = 0, due; (due = deadline_of(&policy, current, last)); before = due) {
            int strength = policy_strength(due_at(&policy, current, last, due));
            assert_true(due > before && strength > reached);
            assert_int_equal(due_at(&policy, current, last, due - 1), NOTHING);
            reached = strength;
            current = outcomes[strength];
        }
        for (size_t i = 0; i < policy.stage_count; i++)
            strongest = MAX_OF(strongest, policy_strength(policy.stages[i].action));
        assert_int_equal(reached, strongest);
    }
}

/* The monitor relies on this: it does not look again before the earliest deadline. */
static void activity_never_brings_a_deadline_forward(void **state)
{
    uint64_t seed = 3;

    (void)state;
    for (int round = 0; round < 5000; round++) {
        LastActivity last = { draw_time(&seed), draw_time(&seed), draw_time(&seed) };
        int64_t *times[] = { &last.accessed_at, &last.commanded_at, &last.guest_active_at };
        Policy policy;

        draw_policy(&seed, &policy);
        int64_t before = deadline_of(&policy, SANDBOX_RUNNING, last);
        size_t which = seeded_below(&seed, COUNT_OF(times));
        *times[which] += draw_time(&seed);
        assert_true(deadline_of(&policy, SANDBOX_RUNNING, last) >= before);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_suspends_after_six_hours_and_never_deletes),
        cmocka_unit_test(a_timeout_wakes_on_access_only_if_it_suspends),
        cmocka_unit_test(other_policies_are_no_timeout),
        cmocka_unit_test(a_runtime_without_saved_memory_pauses_by_default),
        cmocka_unit_test(a_stored_policy_tells_whether_it_named_its_suspend),
        cmocka_unit_test(each_condition_counts_from_its_own_activity),
        cmocka_unit_test(only_stages_that_change_the_state_count),
        cmocka_unit_test(any_policy_is_stored_exactly),
        cmocka_unit_test(a_sandbox_left_alone_ends_at_its_strongest_stage),
        cmocka_unit_test(activity_never_brings_a_deadline_forward),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
