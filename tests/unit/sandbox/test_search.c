#include <string.h>

#include "../store/scratch.h"
#include "sandbox/search.h"
#include "store/connection.h"

static const Audience audience = { .org_id = { "00000000-0000-7000-8000-000000000001" } };

static int open_records(void **state)
{
    scratch_open(state);
    assert_works(records_migrate(scratch.db, err));
    return 0;
}

/* Takes the metadata. */
static Id add(SandboxState state, bool evicted, json_t *metadata)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = { .id = id_new(),
                                                 .org_id = audience.org_id,
                                                 .state = state,
                                                 .evicted = evicted,
                                                 .metadata = metadata };

    assert_works(sandbox_record_save(scratch.db, &record, (Id){ 0 }, err));
    return record.id;
}

/* The ids whose records come, in order. */
static json_t *sift(SandboxSearch search)
{
    json_t *ids = json_array();

    for (bool is_last = false; !is_last;) {
        AUTO_JSON json_t *rows = NULL;
        assert_works(rows = search_read_page(scratch.db, &search, &is_last, err));
        for (size_t i = 0; i < json_array_size(rows); i++) {
            search.past = json_get_id(json_array_get(rows, i), "id");
            if (json_get_text(json_array_get(rows, i), "stored"))
                json_array_append_new(ids, json_string(search.past.text));
        }
    }
    return ids;
}

static size_t count(SandboxSearch search)
{
    AUTO_JSON json_t *ids = sift(search);
    return json_array_size(ids);
}

static size_t count_labelled(const char *key, const char *value)
{
    SandboxSearch search = { .audience = &audience };

    search_add_label(&search, key, value);
    return count(search);
}

static void it_leaves_out_other_states_labels_and_organizations(void **state)
{
    (void)state;
    add(SANDBOX_RUNNING, false, json_pack("{ss si}", "user_id", "ann", "n", 1));
    add(SANDBOX_SUSPENDED, true, json_pack("{ss ss}", "user_id", "anna", "n", "1"));
    add(SANDBOX_SUSPENDED, false, json_pack("{ss}", "user-id", "ann"));

    assert_int_equal(count((SandboxSearch){ .org_id = audience.org_id }), 3);
    assert_int_equal(count((SandboxSearch){ .org_id = id_new() }), 0);
    assert_int_equal(count((SandboxSearch){ .states = 1U << SANDBOX_RUNNING }), 1);
    assert_int_equal(
        count((SandboxSearch){ .states = 1U << SANDBOX_RUNNING, .also_evicted = true }), 2);
    assert_int_equal(count_labelled("user_id", "ann"), 1);
    assert_int_equal(count_labelled("n", "1"), 2);
    assert_int_equal(count_labelled("n", "2"), 0);

    SandboxSearch fullest = { &audience, .org_id = audience.org_id, .states = ~0U,
                              .also_evicted = true };
    for (size_t i = 0; i <= SEARCH_LABELS_MAX; i++)
        search_add_label(&fullest, "n", "1");
    assert_int_equal(count(fullest), 2);
}

static void it_keeps_what_fits_however_that_is_written(void **state)
{
    static const char *const texts[] = { "",   "a b",  "a\"b", "a\\b", "100%", "a_b", "a!b", "a/b",
                                         "\n", "\x7f", "é",    "a'b",  "true", "!",   "\\" };
    static const char *const others[] = { "-1", "1.5", "true", "null", "[1, 2]", "{\"a\": \"b\"}" };
    char lengthy[1000] = { 0 };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(texts) * COUNT_OF(texts); i++) {
        const char *key = texts[i / COUNT_OF(texts)];
        const char *value = texts[i % COUNT_OF(texts)];
        add(SANDBOX_RUNNING, false, json_pack("{ss}", key, value));
        assert_int_equal(count_labelled(key, value), 1);
        assert_works(db_run(scratch.db, err, "DELETE FROM sandboxes"));
    }
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        add(SANDBOX_RUNNING, false,
            json_pack("{so}", "k", json_loads(others[i], JSON_DECODE_ANY, NULL)));
        assert_int_equal(count_labelled("k", others[i]), 1);
    }
    assert_works(db_run(scratch.db, err, "DELETE FROM sandboxes"));
    memset(lengthy, '_', sizeof lengthy - 1);
    add(SANDBOX_RUNNING, false, json_pack("{ss ss}", "long", lengthy, "a:b", "c/d"));
    assert_int_equal(count_labelled("long", lengthy), 1);
    assert_int_equal(count_labelled("a%3Ab", "c%2Fd"), 1);
    assert_int_equal(count_labelled("a:b", "c%2Fd"), 1);
    assert_int_equal(count_labelled("long", "x\xff"), 0);
}

static void pages_follow_each_other_in_both_orders(void **state)
{
    AUTO_JSON json_t *wanted = json_array();

    (void)state;
    for (int i = 0; i < 600; i++) {
        Id id = add(i % 100 ? SANDBOX_STOPPED : SANDBOX_FAILED, false, NULL);
        if (i % 100 == 0)
            json_array_append_new(wanted, json_string(id.text));
    }
    SandboxSearch search = { &audience, .states = 1U << SANDBOX_FAILED };
    AUTO_JSON json_t *falling = sift(search);
    search.is_oldest_first = true;
    AUTO_JSON json_t *rising = sift(search);

    assert_true(json_equal(rising, wanted));
    assert_int_equal(json_array_size(falling), 6);
    for (size_t i = 0; i < 6; i++)
        assert_true(json_equal(json_array_get(falling, i), json_array_get(wanted, 5 - i)));
    assert_int_equal(count((SandboxSearch){ 0 }), 600);

    /* SQLite keeps the statements, and counts their sorts. */
    for (size_t i = 0; !scratch.url && i < STATEMENTS_MAX; i++) {
        sqlite3_stmt *statement = scratch.db->statements[i].statement;
        assert_false(statement && sqlite3_stmt_status(statement, SQLITE_STMTSTATUS_SORT, 0));
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_records, scratch_close)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(it_leaves_out_other_states_labels_and_organizations),
        TEST(it_keeps_what_fits_however_that_is_written),
        TEST(pages_follow_each_other_in_both_orders),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
