/* What three nodes of one host cannot show: other processors, and who has a template. */
#include "cluster/inside.h"
#include "unit.h"

static json_t *node_with(const char *changes)
{
    json_t *doc = json_loads("{\"vmms\": [\"vmm\"], \"cpu\": \"cpu\", \"has_kvm\": true, "
                             "\"tsc_khz\": 3000000, \"memory_total_mib\": 1000, "
                             "\"promised_mib\": 100, \"has_room\": true}",
                             0, NULL);

    assert_int_equal(json_object_update_new(doc, json_loads(changes, 0, NULL)), 0);
    return json_pack("{so so}", "id", json_id("", id_new()), "doc", doc);
}

static bool suits(const char *changes, const Needs *needs)
{
    AUTO_JSON json_t *node = node_with(changes);
    return placement_suits(node, needs);
}

static double score(const char *changes, const Needs *needs)
{
    static const Cluster cluster;
    AUTO_JSON json_t *node = node_with(changes);
    return placement_score(&cluster, node, needs);
}

static void saved_memory_needs_its_vmm_processor_and_clock(void **state)
{
    Hardware saved = {
        .vmm_digest = "vmm", .cpu = "cpu", .accelerator = ACCELERATOR_KVM, .tsc_khz = 3000000
    };
    Needs needs = { .saved = &saved };

    (void)state;
    assert_true(suits("{}", &needs));
    assert_true(suits("{\"tsc_khz\": 3000100}", &needs));
    assert_false(suits("{\"tsc_khz\": 2500000}", &needs));
    assert_false(suits("{\"cpu\": \"other\"}", &needs));
    assert_false(suits("{\"has_kvm\": false}", &needs));
    assert_false(suits("{\"vmms\": [\"other\"]}", &needs));
    assert_true(score("{\"promised_mib\": 900}", &needs) > score("{\"cpu\": \"other\"}", &needs));

    saved.accelerator = ACCELERATOR_EMULATION;
    assert_true(suits("{\"cpu\": \"other\"}", &needs));
    assert_false(suits("{\"requires_kvm\": true}", &needs));
}

static void a_cached_template_outweighs_a_little_load_but_not_much(void **state)
{
    Needs needs = { .template_digest = "wanted" };
    double without = score("{\"templates\": [\"other\"]}", &needs);

    (void)state;
    assert_true(score("{\"templates\": [\"wanted\"], \"promised_mib\": 150}", &needs) > without);
    assert_true(score("{\"templates\": [\"wanted\"], \"promised_mib\": 500}", &needs) < without);
    assert_true(score("{\"templates\": [\"wanted\"], \"has_room\": false}", &needs) < without);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saved_memory_needs_its_vmm_processor_and_clock),
        cmocka_unit_test(a_cached_template_outweighs_a_little_load_but_not_much),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
