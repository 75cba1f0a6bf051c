#include <string.h>

#include "../unit.h"
#include "gateway/ruling.h"

static const Permits no_permits = { 0 };

static Target target_at(const char *address, uint16_t port)
{
    Target target = { .port = port };

    assert_true(address_parse(address, &target.address));
    return target;
}

static EgressPolicy *policy_of(const char *layer)
{
    AUTO_JSON json_t *effective = json_pack("{s[o]}", "layers", json_loads(layer, 0, NULL));

    json_object_set_new(json_array_get(json_object_get(effective, "layers"), 0), "source",
                        json_string("sandbox"));
    return egress_policy_new(effective, NULL);
}

#define EVERYTHING                                                                                 \
    "{\"default_action\": \"allow\", \"allow\": [{\"cidr\": \"0.0.0.0/0\"}, {\"cidr\": \"::/0\"}," \
    " {\"domain\": \"a.example.com\"}]}"

static void reserved_ranges_are_blocked_in_every_spelling(void **state)
{
    static const char *const four[] = {
        "0.0.0.0",         "0.255.255.255",   "10.0.0.0",   "10.255.255.255",  "100.64.0.0",
        "100.100.100.200", "100.127.255.255", "127.0.0.1",  "127.255.255.255", "168.63.129.16",
        "169.254.0.1",     "169.254.169.254", "172.16.0.0", "172.31.255.255",  "192.0.0.192",
        "192.168.0.0",     "192.168.255.255", "198.18.0.0", "198.19.255.255",  "224.0.0.1",
        "240.0.0.1",       "255.255.255.255",
    };
    /* Plain, mapped, compatible, translated and NAT64. */
    static const char *const prefixes[] = { "", "::ffff:", "::", "::ffff:0:", "64:ff9b::" };
    static const char *const six[] = {
        "::",          "::1",           "fe80::1", "febf::1",       "fec0::1",
        "fc00::1",     "fd00:ec2::254", "ff02::1", "2002:7f00:1::", "2001:0:a00:1::",
        "64:ff9b:1::1"
    };
    AUTO_EGRESS_POLICY EgressPolicy *policy = policy_of(EVERYTHING);

    (void)state;
    for (size_t i = 0; i < COUNT_OF(four) * COUNT_OF(prefixes) + COUNT_OF(six); i++) {
        AUTO_FREE char *text = i < COUNT_OF(six)
                                   ? xstrdup(six[i])
                                   : xasprintf("%s%s", prefixes[i % COUNT_OF(prefixes)],
                                               four[(i - COUNT_OF(six)) / COUNT_OF(prefixes)]);
        Target target = target_at(text, 80);
        target.name = "a.example.com";
        target.name_agrees = true;
        Decision decision = egress_decide(policy, &no_permits, &target);
        if (decision.is_allowed || decision.ground != GROUND_BLOCKED)
            fail_msg("%s is not blocked", text);
    }
}

static void their_neighbours_are_not(void **state)
{
    static const char *const public[] = {
        "1.0.0.0",     "9.255.255.255",   "11.0.0.0",    "100.63.255.255",
        "100.128.0.0", "126.255.255.255", "128.0.0.0",   "169.253.255.255",
        "169.255.0.0", "172.15.255.255",  "172.32.0.0",  "192.167.255.255",
        "192.169.0.0", "223.255.255.255", "2001:db8::1",
    };
    AUTO_EGRESS_POLICY EgressPolicy *policy = policy_of(EVERYTHING);

    (void)state;
    for (size_t i = 0; i < COUNT_OF(public); i++) {
        Target target = target_at(public[i], 80);
        assert_true(egress_decide(policy, &no_permits, &target).is_allowed);
    }
}

static void a_permit_lifts_the_block_and_no_more(void **state)
{
    AUTO_EGRESS_POLICY EgressPolicy *open = policy_of(EVERYTHING);
    AUTO_EGRESS_POLICY EgressPolicy *closed = policy_of("{\"default_action\": \"deny\"}");
    Range ranges[2];
    Permits permits = { ranges, 2 };
    Target inside = target_at("::ffff:10.1.2.3", 80);
    Target beside = target_at("10.2.0.0", 80);
    Target host = target_at("192.0.2.1", 80);

    (void)state;
    assert_true(range_parse("10.1.0.0/16", &ranges[0]) && range_parse("::/0", &ranges[1]));
    assert_true(egress_decide(open, &permits, &inside).is_allowed);
    assert_false(egress_decide(closed, &permits, &inside).is_allowed);
    assert_false(egress_decide(open, &permits, &beside).is_allowed);
    host.is_host = true;
    assert_false(egress_decide(open, &permits, &host).is_allowed);
    inside.is_host = inside.is_server = true;
    assert_false(egress_decide(open, &permits, &inside).is_allowed);
}

/* The model's world: eight addresses, five names and two ports. A rule is a set of each. */

static const char *const names[] = { "example.com", "a.example.com", "b.a.example.com",
                                     "xa.example.com", "example.org" };
static const uint16_t ports[] = { 443, 7000 };
enum { ADDRESSES = 8, RULES_MAX = 4, LAYERS_MAX = 3, NO_NAME = COUNT_OF(names) };

typedef struct {
    unsigned addresses;
    unsigned names;
    unsigned ports;
} ModelRule;

typedef struct {
    bool allows_by_default;
    ModelRule lists[2][RULES_MAX]; /* allow, deny */
} ModelLayer;

static json_t *draw_rule(uint64_t *seed, ModelRule *model)
{
    static const struct {
        const char *key;
        const char *text;
        unsigned addresses;
        unsigned names;
    } hosts[] = {
        { "ip", "192.0.2.1", 0x02, 0 },
        { "ip", "::ffff:192.0.2.6", 0x40, 0 },
        { "cidr", "192.0.2.0/30", 0x0f, 0 },
        { "cidr", "192.0.2.5/31", 0x30, 0 },
        { "cidr", "0.0.0.0/0", 0xff, 0 },
        { "cidr", "::/0", 0, 0 },
        { "domain", "example.com", 0, 0x01 },
        { "domain", "A.example.com.", 0, 0x02 },
        { "domain", "example.org", 0, 0x10 },
        { "wildcard_domain", "*.example.com", 0, 0x0e },
        { "wildcard_domain", "*.a.example.com", 0, 0x04 },
    };
    size_t host = seeded_below(seed, COUNT_OF(hosts));
    size_t port = seeded_below(seed, 4);

    *model = (ModelRule){ hosts[host].addresses, hosts[host].names, port < 2 ? 1U << port : 3 };
    return json_pack("{ss so*}", hosts[host].key, hosts[host].text, "ports",
                     port < 2 ? json_pack("[i]", ports[port]) : NULL);
}

static json_t *draw_layer(uint64_t *seed, ModelLayer *model)
{
    json_t *lists[] = { json_array(), json_array() };

    *model = (ModelLayer){ .allows_by_default = seeded_below(seed, 3) == 0 };
    for (size_t list = 0; list < 2; list++) {
        for (size_t i = seeded_below(seed, RULES_MAX + 1 - 2 * list); i-- > 0;)
            json_array_append_new(lists[list], draw_rule(seed, &model->lists[list][i]));
    }
    return json_pack("{ss ss so so}", "source", "a layer", "default_action",
                     model->allows_by_default ? "allow" : "deny", "allow", lists[0], "deny",
                     lists[1]);
}

static bool matches(const ModelRule *rules, unsigned address, unsigned name, unsigned port)
{
    for (size_t i = 0; i < RULES_MAX; i++) {
        if ((rules[i].addresses >> address & 1 || rules[i].names >> name & 1) &&
            rules[i].ports >> port & 1)
            return true;
    }
    return false;
}

static bool model_allows(const ModelLayer *layers, size_t count, unsigned address, unsigned name,
                         bool agrees, unsigned port)
{
    for (const ModelLayer *layer = layers; layer < layers + count; layer++) {
        if (matches(layer->lists[1], address, name, port) ||
            !(layer->allows_by_default ||
              matches(layer->lists[0], address, agrees ? name : NO_NAME, port)))
            return false;
    }
    return true;
}

/* Only where every layer could let some connection to it through. */
static bool model_resolves(const ModelLayer *layers, size_t count, unsigned name)
{
    for (const ModelLayer *layer = layers; layer < layers + count; layer++) {
        bool is_wanted = layer->allows_by_default;
        for (size_t i = 0; i < RULES_MAX; i++) {
            if ((layer->lists[1][i].names >> name & 1 || layer->lists[1][i].addresses == 0xff) &&
                layer->lists[1][i].ports == 3)
                return false;
            is_wanted |=
                layer->lists[0][i].names >> name & 1 || layer->lists[0][i].addresses == 0xff;
        }
        if (!is_wanted)
            return false;
    }
    return true;
}

static size_t compare_with_model(const EgressPolicy *policy, const ModelLayer *layers, size_t count)
{
    size_t allowed = 0;

    for (unsigned i = 0; i < ADDRESSES * (NO_NAME + 1) * 4; i++) {
        unsigned address = i / 4 % ADDRESSES;
        unsigned name = i / 4 / ADDRESSES;
        Target target = target_at("192.0.2.0", ports[i % 2]);

        target.address.bytes[15] = (uint8_t)address;
        target.name = name < NO_NAME ? names[name] : NULL;
        target.name_agrees = i & 2;
        bool wanted = model_allows(layers, count, address, name, target.name_agrees, i % 2);
        assert_int_equal(egress_decide(policy, &no_permits, &target).is_allowed, wanted);
        allowed += wanted;
    }
    for (unsigned name = 0; name < NO_NAME; name++)
        assert_int_equal(egress_decide_name(policy, names[name]).is_allowed,
                         model_resolves(layers, count, name));
    return allowed;
}

/* A connection that names nothing, to an address that was given for two names. */
static void compare_unnamed(const EgressPolicy *policy, const ModelLayer *layers, size_t count,
                            uint64_t *seed)
{
    unsigned given[] = { seeded_below(seed, NO_NAME), seeded_below(seed, NO_NAME) };
    Target target = target_at("192.0.2.1", 0);
    Grants grants = { 0 };

    for (size_t i = 0; i < COUNT_OF(given); i++)
        grants_add(&grants, names[given[i]], target.address, 0);
    for (unsigned i = 0; i < 4; i++) {
        unsigned port = i % 2;
        Protocol protocol = i & 2 ? PROTOCOL_TLS : PROTOCOL_TCP;
        bool by_address = model_allows(layers, count, 1, NO_NAME, false, port);
        bool first = model_allows(layers, count, 1, given[0], true, port);
        bool second = model_allows(layers, count, 1, given[1], true, port);
        bool may_go_by_name = protocol == PROTOCOL_TCP && ports[port] != 443;

        target.port = ports[port];
        Ruling ruling = ruling_for(policy, &no_permits, &grants, &target, protocol, 1);
        AUTO_FREE char *hint = ruling_hint(&ruling);
        assert_int_equal(ruling.decision.is_allowed, !hint);
        if (ruling.decision.is_allowed)
            assert_true(by_address ? first && second : may_go_by_name && (first || second));
        else
            assert_false(first && second && (by_address || may_go_by_name));
    }
    grants_free(&grants);
}

static void decisions_are_those_of_a_simple_model(void **state)
{
    enum { POLICIES = 3000 };
    uint64_t seed = 6;
    size_t allowed = 0;

    (void)state;
    for (int round = 0; round < POLICIES; round++) {
        ModelLayer layers[LAYERS_MAX];
        size_t count = 1 + seeded_below(&seed, LAYERS_MAX);
        AUTO_JSON json_t *effective = json_pack("{s[]}", "layers");

        for (size_t i = 0; i < count; i++)
            json_array_append_new(json_object_get(effective, "layers"),
                                  draw_layer(&seed, &layers[i]));
        AUTO_EGRESS_POLICY EgressPolicy *policy = egress_policy_new(effective, NULL);
        assert_non_null(policy);
        allowed += compare_with_model(policy, layers, count);
        compare_unnamed(policy, layers, count, &seed);
    }
    /* Of the 192 questions to each, neither answer is rare. */
    assert_in_range(allowed / POLICIES, 20, 170);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reserved_ranges_are_blocked_in_every_spelling),
        cmocka_unit_test(their_neighbours_are_not),
        cmocka_unit_test(a_permit_lifts_the_block_and_no_more),
        cmocka_unit_test(decisions_are_those_of_a_simple_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
