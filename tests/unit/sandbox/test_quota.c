#include <fcntl.h>
#include <math.h>

#include "base/clock.h"
#include "base/file.h"
#include "sandbox/quota/shares.h"
#include "sandbox/records.h"
#include "unit.h"

enum { ORGS = 3, USERS = 6, ROUNDS = 1000, CLAIMS = 40 };

static Payer payers[USERS];
static char directory[] = "/tmp/berth-quota-XXXXXX";
static Db *db;

static int open_records(void **state)
{
    (void)state;
    AUTO_CLOSE int dir = open(mkdtemp(directory), O_RDONLY | O_DIRECTORY);

    db = db_open(dir, "records.db", NULL);
    return db && records_migrate(db, NULL) ? 0 : -1;
}

static int close_records(void **state)
{
    (void)state;
    db_close(db);
    return tree_remove(AT_FDCWD, directory, NULL) ? 0 : -1;
}

static int make_payers(void **state)
{
    (void)state;
    for (size_t i = 0; i < USERS; i++)
        payers[i] = (Payer){ i < ORGS ? id_new() : payers[i % ORGS].org_id, id_new() };
    return 0;
}

static void limit(Id account, int64_t most)
{
    Quota quota = { { { most, most, most, most } }, UNLIMITED, UNLIMITED };
    assert_true(ledger_set_quota(db, account, &quota, NULL));
}

static Usage usage_of(Id account, int64_t now)
{
    Usage usage;

    assert_true(ledger_get_usage(db, account, now, &usage, NULL));
    return usage;
}

static void a_charge_is_whole_and_refused_only_past_a_quota(void **state)
{
    (void)state;
    enum { ORG_MOST = 30, USER_MOST = 20 };
    Amounts held[USERS] = { 0 };
    size_t refusals = 0;
    uint64_t seed = 1;

    for (size_t i = 0; i < USERS; i++) {
        limit(payers[i].org_id, ORG_MOST);
        limit(payers[i].user_id, USER_MOST);
    }
    for (int round = 0; round < ROUNDS; round++) {
        size_t who = seeded_below(&seed, USERS);
        const Amounts *colleague = &held[(who + ORGS) % USERS];
        ChargeMode mode = seeded_below(&seed, 4) ? CHARGE_WITHIN : CHARGE_TRY;
        Payer payer = payers[who];
        bool fits = true;
        Amounts wanted;

        for (Resource each = 0; each < RESOURCE_COUNT; each++) {
            wanted.of[each] = (int64_t)seeded_below(&seed, USER_MOST + 3);
            fits &=
                wanted.of[each] <= USER_MOST && wanted.of[each] + colleague->of[each] <= ORG_MOST;
        }
        assert_int_equal(ledger_charge(db, payer.user_id, payer, wanted, mode, 1, NULL), fits);
        refusals += !fits;
        if (fits && mode == CHARGE_WITHIN)
            held[who] = wanted;
        Usage of_user = usage_of(payer.user_id, 1);
        Usage of_org = usage_of(payer.org_id, 1);
        for (Resource each = 0; each < RESOURCE_COUNT; each++) {
            assert_int_equal(of_user.used.of[each], held[who].of[each]);
            assert_int_equal(of_org.used.of[each], held[who].of[each] + colleague->of[each]);
        }
    }
    assert_in_range(refusals, ROUNDS / 10, ROUNDS - ROUNDS / 10);
}

static void totals_count_no_second_twice_and_no_sandbox_that_never_was(void **state)
{
    (void)state;
    Id kept = id_new();
    Id failed = id_new();

    ledger_charge(db, kept, payers[0], (Amounts){ { 1, 2, 512 } }, CHARGE_WITHIN, 100 * SECOND,
                  NULL);
    ledger_charge(db, kept, payers[0], (Amounts){ { 1, 1, 512 } }, CHARGE_WITHIN, 110 * SECOND,
                  NULL);
    ledger_charge(db, failed, payers[0], (Amounts){ { 1 } }, CHARGE_WITHIN, 50 * SECOND, NULL);
    ledger_charge(db, failed, payers[0], (Amounts){ 0 }, CHARGE_UNDO, 60 * SECOND, NULL);
    ledger_charge(db, kept, payers[0], (Amounts){ 0 }, CHARGE_ANYWAY, 115 * SECOND, NULL);
    Usage usage = usage_of(payers[0].org_id, DAY);
    assert_int_equal((int64_t)usage.vcpu_seconds, 2 * 10 + 5);
    assert_int_equal((int64_t)usage.memory_mib_seconds, 512 * 15);
    assert_int_equal(usage.sandboxes_created, 1);
}

static int admitted(int64_t now)
{
    int count = 0;

    while (count < 100 && ledger_admit_request(db, payers[0].org_id, "organization", 10, now, NULL))
        count++;
    return count;
}

static void a_rate_allows_bursts_of_one_second_whatever_the_clock_does(void **state)
{
    (void)state;
    limit(payers[0].org_id, UNLIMITED);
    assert_int_equal(admitted(HOUR), 10);
    assert_int_equal(admitted(HOUR), 0);
    assert_int_equal(admitted(HOUR + SECOND / 2), 5);
    assert_int_equal(admitted(DAY), 10);
    assert_int_equal(admitted(HOUR), 10);
}

static void organizations_get_their_shares_however_many_sandboxes_they_run(void **state)
{
    (void)state;
    uint64_t seed = 2;

    for (int round = 0; round < 200; round++) {
        Claim claims[CLAIMS];
        double parts[USERS] = { 0 };

        for (size_t i = 0; i < CLAIMS; i++) {
            size_t who = i < USERS ? i : seeded_below(&seed, 1 + (size_t)round % USERS);
            claims[i] =
                (Claim){ payers[who], 100 * (1 + (int64_t)who % ORGS), who < ORGS ? 100 : 300,
                         .is_busy = i < USERS || seeded_below(&seed, 2) };
        }
        shares_divide(claims, CLAIMS);
        for (size_t i = 0; i < (size_t)CLAIMS * USERS; i++) {
            const Claim *claim = &claims[i / USERS];
            assert_true(claim->weight >= 1 && claim->part > 0);
            if (claim->is_busy && id_equal(claim->payer.user_id, payers[i % USERS].user_id))
                parts[i % USERS] += claim->part;
        }
        for (size_t who = 0; who < USERS; who++)
            assert_true(fabs(parts[who] -
                             (double)(1 + who % ORGS) / 6 * (who < ORGS ? 0.25 : 0.75)) < 1e-9);
    }
}

static void only_a_busy_rival_slows_a_disk(void **state)
{
    (void)state;
    Claim claims[] = { { payers[0], 100, 100, .is_busy = true },
                       { payers[0], 100, 100, .is_busy = true },
                       { payers[1], 100, 100, .is_busy = false } };

    shares_divide(claims, COUNT_OF(claims));
    assert_true(claims[0].part == 0 && claims[0].weight == 50);
    assert_true(claims[2].part == 0.5 && claims[2].weight == 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_charge_is_whole_and_refused_only_past_a_quota, make_payers),
        cmocka_unit_test_setup(totals_count_no_second_twice_and_no_sandbox_that_never_was,
                               make_payers),
        cmocka_unit_test_setup(a_rate_allows_bursts_of_one_second_whatever_the_clock_does,
                               make_payers),
        cmocka_unit_test(organizations_get_their_shares_however_many_sandboxes_they_run),
        cmocka_unit_test(only_a_busy_rival_slows_a_disk),
    };
    return cmocka_run_group_tests(tests, open_records, close_records);
}
