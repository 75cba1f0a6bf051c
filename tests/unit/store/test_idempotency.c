#include <stdatomic.h>

#include "base/thread.h"
#include "scratch.h"
#include "store/idempotency.h"
#include "store/secret.h"

enum { KEY_COUNT = 50 };

static Id org;
static atomic_int runs;

static Idempotency of(const char *key, const char *request)
{
    AUTO_JSON json_t *parsed = json_loads(request, 0, NULL);
    return idempotency_of(org, "POST", "/things", key, parsed);
}

static bool is_stored(Idempotency idempotency)
{
    AUTO_JSON json_t *result = NULL;
    assert_true(idempotency_find(scratch.db, &idempotency, &result, NULL));
    return result != NULL;
}

static void a_key_belongs_to_one_scope_and_one_request(void **state)
{
    Idempotency first = of("k", "{\"a\":1,\"b\":{\"c\":2,\"d\":3}}");
    Idempotency other = of("k", "{\"a\":2}");
    Idempotency none = { 0 };
    json_t *result;

    (void)state;
    assert_false(is_stored(first));
    assert_true(idempotency_save(scratch.db, &first, json_true(), NULL));
    assert_true(is_stored(of("k", "{\"b\":{\"d\":3,\"c\":2},\"a\":1}")));
    assert_fails(idempotency_find(scratch.db, &other, &result, err), ERR_IDEMPOTENCY);
    assert_fails(idempotency_save(scratch.db, &first, json_false(), err), ERR_IDEMPOTENCY);

    assert_false(is_stored(idempotency_of(id_new(), "POST", "/things", "k", NULL)));
    assert_false(is_stored(idempotency_of(org, "PUT", "/things", "k", NULL)));
    assert_false(is_stored(idempotency_of(org, "POST", "/thing", "sk", NULL)));
    assert_true(idempotency_save(scratch.db, &none, json_true(), NULL));
    assert_false(is_stored(none));
}

static void a_key_is_free_again_after_a_day(void **state)
{
    Idempotency first = of("k", "[1]");
    Idempotency second = of("k", "[2]");

    (void)state;
    assert_true(idempotency_save(scratch.db, &first, json_true(), NULL));
    assert_true(db_run(scratch.db, NULL, "UPDATE idempotency SET expires_at = expires_at - ?",
                       DB_INT(DAY)));
    assert_false(is_stored(second));
    assert_true(idempotency_save(scratch.db, &second, json_true(), NULL));

    assert_true(idempotency_prune(scratch.db, clock_wall() + 23 * HOUR, NULL));
    assert_true(is_stored(second));
    assert_true(idempotency_prune(scratch.db, clock_wall() + DAY, NULL));
    assert_int_equal(scratch_count("idempotency"), 0);
}

static void *send_every_request(void *results)
{
    /* Where there can be other nodes, each twin has its own. */
    Db *own = scratch.url ? scratch_connect() : NULL;
    Db *db = own ?: scratch.db;

    for (int i = 0; i < KEY_COUNT; i++) {
        AUTO_FREE char *key = xasprintf("%d", i);
        Idempotency idempotency = of(key, "{}");
        json_t *result = NULL;

        AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_DURABLE, NULL);
        if (idempotency_find(db, &idempotency, &result, NULL) && !result) {
            result = json_integer(runs++);
            idempotency_save(db, &idempotency, result, NULL);
        }
        db_commit(&transaction, NULL);
        json_array_append_new(results, result);
    }
    db_close(own);
    return NULL;
}

static void twins_get_one_result(void **state)
{
    pthread_t threads[6];
    json_t *results[6];

    (void)state;
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        results[i] = json_array();
        assert_true(thread_start("twin", send_every_request, results[i], &threads[i], NULL));
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        assert_true(json_equal(results[i], results[0]));
    }
    assert_int_equal(runs, KEY_COUNT);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        json_decref(results[i]);
}

static void a_secret_is_made_once(void **state)
{
    Secret first;
    Secret again;
    Secret other;

    (void)state;
    assert_true(secret_get(scratch.db, "a", &first, NULL));
    scratch_reopen();
    assert_true(secret_get(scratch.db, "a", &again, NULL));
    assert_true(secret_get(scratch.db, "b", &other, NULL));
    assert_memory_equal(&first, &again, sizeof first);
    assert_memory_not_equal(&first, &other, sizeof first);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, scratch_open, scratch_close)
    const struct CMUnitTest tests[] = {
        TEST(a_key_belongs_to_one_scope_and_one_request),
        TEST(a_key_is_free_again_after_a_day),
        TEST(twins_get_one_result),
        TEST(a_secret_is_made_once),
    };

    org = id_new();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
