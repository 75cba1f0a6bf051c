#include "../unit.h"
#include "auth/throttle.h"
#include "base/clock.h"

static const Pace pace = { 5, SECOND };

/* Against a plain bucket of tokens for each name. */
static void it_agrees_with_a_bucket_for_each_name(void **state)
{
    Throttle *throttle = throttle_new();
    int64_t credit[2] = { pace.burst * pace.interval, pace.burst * pace.interval };
    Charge both[] = { throttle_charge(throttle, pace, "a"), throttle_charge(throttle, pace, "b") };
    uint64_t seed = 1;
    int64_t now = 0;
    int refused = 0;

    (void)state;
    for (int step = 0; step < 20000; step++) {
        int64_t passed = (int64_t)seeded_below(&seed, seeded_below(&seed, 50) ? SECOND : MINUTE);
        size_t first = seeded_below(&seed, 2);
        size_t end = first + 1 + seeded_below(&seed, 2 - first);
        int64_t wait = 0;

        now += passed;
        for (size_t i = 0; i < COUNT_OF(credit); i++)
            credit[i] = MIN_OF(credit[i] + passed, pace.burst * pace.interval);
        for (size_t i = first; i < end; i++)
            wait = MAX_OF(wait, pace.interval - credit[i]);
        assert_int_equal(throttle_wait(throttle, both + first, end - first, now), wait);
        assert_int_equal(throttle_take(throttle, both + first, end - first, now), wait);
        for (size_t i = first; !wait && i < end; i++)
            credit[i] -= pace.interval;
        refused += wait > 0;
    }
    assert_in_range(refused, 1000, 19000);
    throttle_free(throttle);
}

static void a_flood_of_names_frees_no_one(void **state)
{
    Throttle *throttle = throttle_new();
    Charge guilty = throttle_charge(throttle, pace, "guilty");

    (void)state;
    while (!throttle_take(throttle, &guilty, 1, 0))
        continue;
    for (int i = 0; i < 4 * THROTTLE_CELLS; i++) {
        Charge other = throttle_charge(throttle, pace, "%d", i);
        assert_int_equal(throttle_take(throttle, &other, 1, 0), 0);
    }
    assert_int_equal(throttle_wait(throttle, &guilty, 1, 0), SECOND);
    throttle_forgive(throttle, guilty);
    assert_int_equal(throttle_wait(throttle, &guilty, 1, 0), 0);
    throttle_free(throttle);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_a_bucket_for_each_name),
        cmocka_unit_test(a_flood_of_names_frees_no_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
