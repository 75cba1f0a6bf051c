#include "gateway/policy.h"

#include <stdatomic.h>

enum { EVERY_FOUR_BITS = 96 };

typedef struct {
    Destination destination;
    const char *source;
} Rule;

typedef struct {
    Rule *rules;
    size_t count;
} Rules;

typedef struct {
    const char *source;
    bool allows_by_default;
    Rules allow;
    Rules deny;
} Layer;

struct EgressPolicy {
    atomic_int references;
    json_t *effective;
    Layer *layers;
    size_t layer_count;
    bool intercepts;
    bool denies_names;
    Rules exemptions;
};

static bool read_rules(const json_t *list, const char *source, Rules *out, Error **err)
{
    out->rules = xcalloc(json_array_size(list), sizeof *out->rules);
    while (out->count < json_array_size(list)) {
        const json_t *entry = json_array_get(list, out->count);
        const char *own_source = json_get_text(entry, "source");
        Rule *rule = &out->rules[out->count++];

        rule->source = own_source ? own_source : source;
        if (!destination_from_json(entry, &rule->destination, err))
            return error_wrap(err, "a destination of %s", source);
    }
    return true;
}

static void free_rules(Rules *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        destination_free(&rules->rules[i].destination);
    free(rules->rules);
}

static bool read_layer(const json_t *given, Layer *out, EgressPolicy *policy, Error **err)
{
    out->source = json_get_text(given, "source");
    out->allows_by_default = text_equal(json_get_text(given, "default_action"), "allow");
    if (!out->source)
        return error_set(err, ERR_INTERNAL, "a layer of the policy has no source");
    if (!read_rules(json_object_get(given, "allow"), out->source, &out->allow, err) ||
        !read_rules(json_object_get(given, "deny"), out->source, &out->deny, err))
        return false;
    for (size_t i = 0; i < out->deny.count; i++)
        policy->denies_names |= out->deny.rules[i].destination.name != NULL;
    return true;
}

EgressPolicy *egress_policy_new(json_t *effective, Error **err)
{
    const json_t *layers = json_object_get(effective, "layers");
    AUTO_EGRESS_POLICY EgressPolicy *policy = xcalloc(1, sizeof *policy);

    policy->references = 1;
    policy->effective = json_incref(effective);
    policy->intercepts = json_get_bool(effective, "tls_interception");
    policy->layer_count = json_array_size(layers);
    policy->layers = xcalloc(policy->layer_count, sizeof *policy->layers);
    if (!policy->layer_count) {
        error_fill(err, ERR_INTERNAL, "the policy has no layer");
        return NULL;
    }
    for (size_t i = 0; i < policy->layer_count; i++) {
        if (!read_layer(json_array_get(layers, i), &policy->layers[i], policy, err))
            return NULL;
    }
    return read_rules(json_object_get(effective, "tls_interception_exemptions"), "the exemptions",
                      &policy->exemptions, err)
               ? TAKE(policy)
               : NULL;
}

EgressPolicy *egress_policy_hold(EgressPolicy *policy)
{
    policy->references++;
    return policy;
}

void egress_policy_drop(EgressPolicy **policy)
{
    EgressPolicy *dropped = TAKE(*policy);

    if (!dropped || --dropped->references > 0)
        return;
    for (size_t i = 0; i < dropped->layer_count; i++) {
        free_rules(&dropped->layers[i].allow);
        free_rules(&dropped->layers[i].deny);
    }
    free_rules(&dropped->exemptions);
    free(dropped->layers);
    json_decref(dropped->effective);
    free(dropped);
}

static const Rule *find_rule(const Rules *rules, const Target *target, bool by_name)
{
    for (const Rule *rule = rules->rules; rule < rules->rules + rules->count; rule++) {
        const Destination *destination = &rule->destination;
        if ((destination_has_address(destination, target->address) ||
             (by_name && target->name && destination_has_name(destination, target->name))) &&
            destination_has_port(destination, target->port))
            return rule;
    }
    return NULL;
}

static Decision by_rule(bool is_allowed, const Rule *rule)
{
    return (Decision){ is_allowed, GROUND_RULE, &rule->destination, .source = rule->source };
}

static Decision by_default(const Layer *layer)
{
    return (Decision){ layer->allows_by_default, GROUND_DEFAULT, .source = layer->source };
}

static Decision decide_target(const Layer *layer, const void *question)
{
    const Target *target = question;
    const Rule *rule = find_rule(&layer->deny, target, true);

    if (rule)
        return by_rule(false, rule);
    rule = find_rule(&layer->allow, target, target->name_agrees);
    if (rule)
        return by_rule(true, rule);
    if (!layer->allows_by_default && find_rule(&layer->allow, target, true))
        return (Decision){ false, GROUND_MISMATCH, .source = layer->source };
    return by_default(layer);
}

static bool covers_name(const Destination *destination, const char *name)
{
    Range range = destination->range;
    return destination_has_name(destination, name) ||
           (range.bits == EVERY_FOUR_BITS && address_is_four(range.first));
}

static Decision decide_name(const Layer *layer, const void *name)
{
    for (const Rule *rule = layer->deny.rules; rule < layer->deny.rules + layer->deny.count;
         rule++) {
        if (!rule->destination.port_count && covers_name(&rule->destination, name))
            return by_rule(false, rule);
    }
    for (const Rule *rule = layer->allow.rules; rule < layer->allow.rules + layer->allow.count;
         rule++) {
        if (covers_name(&rule->destination, name))
            return by_rule(true, rule);
    }
    return by_default(layer);
}

/* A ceiling's denial is the one to report, since no rule of the sandbox's would lift it. */
static Decision ask_layers(const EgressPolicy *policy, const void *question,
                           Decision (*decide)(const Layer *layer, const void *question))
{
    for (size_t i = policy->layer_count - 1;; i--) {
        Decision decision = decide(&policy->layers[i], question);
        decision.is_ceiling = i > 0;
        if (!decision.is_allowed || i == 0)
            return decision;
    }
}

Decision egress_decide(const EgressPolicy *policy, const Permits *permits, const Target *target)
{
    const char *reservation = address_reservation(target->address);

    if (!reservation && target->is_host)
        reservation = "host";
    for (size_t i = 0; reservation && i < permits->count; i++) {
        if (range_has(permits->ranges[i], target->address))
            reservation = NULL;
    }
    if (target->is_server)
        reservation = BLOCK_OF_SERVER;
    if (reservation)
        return (Decision){ false, GROUND_BLOCKED, .source = reservation };
    return ask_layers(policy, target, decide_target);
}

Decision egress_decide_name(const EgressPolicy *policy, const char *name)
{
    return ask_layers(policy, name, decide_name);
}

bool egress_needs_names(const EgressPolicy *policy)
{
    return policy->denies_names || policy->intercepts;
}

bool egress_intercepts(const EgressPolicy *policy, const Target *target)
{
    return policy->intercepts && target->name && !find_rule(&policy->exemptions, target, true);
}

const json_t *egress_credential_rules(const EgressPolicy *policy)
{
    return json_object_get(policy->effective, "credential_rules");
}
