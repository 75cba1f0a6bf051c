/* What an audit event says of a route and of a client. */
#include "../unit.h"
#include "api/audit.h"
#include "api/client_address.h"
#include "base/buffer.h"

static void a_new_admin_route_gets_a_name(void **state)
{
    static const char *const cases[][3] = {
        { "PUT", "/orgs/{org_id}/quota", "quota.set" },
        { "POST", "/sandboxes/{sandbox_id}:force-stop", "sandbox.force_stop" },
        { "POST", "/egress-profiles/{name}:apply", "egress_profile.apply" },
        { "POST", "/nodes:drain", "node.drain" },
        { "PATCH", "/orgs/{org_id}", "org.update" },
        { "GET", "/orgs", "" },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ApiRoute route = { cases[i][0], cases[i][1], API_ADMIN, API_PLAIN, NULL };
        AuditRule rule = audit_rule_of(&route);
        assert_string_equal(rule.action, cases[i][2]);
    }
}

static ClientAddress client_of(const char *peer, const char *forwarded)
{
    Range proxies;

    assert_true(range_parse("10.0.0.0/8", &proxies));
    return client_address_of(peer, forwarded, &proxies, 1);
}

static void only_trusted_proxies_name_the_client(void **state)
{
    static const char *const cases[][4] = {
        { "192.0.2.1", "192.0.2.2", "192.0.2.1", "192.0.2.1" },
        { "::ffff:10.0.0.1", "192.0.2.2 , 10.0.0.2", "192.0.2.2", "192.0.2.2" },
        { "10.0.0.1", "192.0.2.2,nonsense", "10.0.0.1", "10.0.0.1" },
        { "10.0.0.1", "2001:db8::1:2:3:4", "2001:db8::1:2:3:4", "2001:db8::" },
        { "fe80::1%eth0", NULL, "fe80::1", "fe80::" },
        { "127.0.0.9", NULL, "127.0.0.9", "host" },
        { "::1", "192.0.2.2", "::1", "host relayed" },
        { "10.0.0.1", "127.0.0.1", "127.0.0.1", "host relayed" },
        { "unknown", "192.0.2.2", "unknown", "unknown" },
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ClientAddress client = client_of(cases[i][0], cases[i][1]);
        assert_string_equal(client.address, cases[i][2]);
        assert_string_equal(client.place, cases[i][3]);
    }
}

static void nothing_that_a_client_sends_changes_its_address(void **state)
{
    static const char *const pieces[] = { ",", " ", "\t", "10.0.0.3", "127.0.0.1", "::", "x", "%" };
    uint64_t seed = 1;

    (void)state;
    for (int round = 0; round < 5000; round++) {
        AUTO_BUFFER Buffer list = { 0 };
        for (size_t left = seeded_below(&seed, 8); left; left--)
            buffer_add_text(&list, pieces[seeded_below(&seed, COUNT_OF(pieces))]);
        ClientAddress direct = client_of("192.0.2.1", buffer_text(&list));
        ClientAddress garbled = client_of("10.0.0.1", buffer_text(&list));
        buffer_add_text(&list, ", 192.0.2.1");
        ClientAddress relayed = client_of("10.0.0.1", buffer_text(&list));
        assert_string_equal(direct.place, "192.0.2.1");
        assert_string_equal(relayed.place, "192.0.2.1");
        assert_string_not_equal(garbled.place, "host");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_admin_route_gets_a_name),
        cmocka_unit_test(only_trusted_proxies_name_the_client),
        cmocka_unit_test(nothing_that_a_client_sends_changes_its_address),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
