#include "gateway/ruling.h"

enum { NAMES_TRIED = 16 };

const char *const protocol_names[] = { "tcp", "tls", "http", "https", "dns", NULL };

bool port_is_for_web(uint16_t port)
{
    return port == 80 || port == 443;
}

static bool is_denied_by_rule(Decision decision)
{
    return !decision.is_allowed && decision.ground == GROUND_RULE;
}

static void go_by_grants(Ruling *ruling, const EgressPolicy *policy, const Permits *permits,
                         const Grants *grants, Target target, int64_t now)
{
    const char *names[NAMES_TRIED];
    size_t count = grants_names(grants, target.address, now, names, NAMES_TRIED);
    bool needs_name = !ruling->decision.is_allowed &&
                      (ruling->protocol != PROTOCOL_TCP || port_is_for_web(target.port));

    target.name_agrees = true;
    for (size_t i = 0; i < count && !is_denied_by_rule(ruling->decision); i++) {
        target.name = names[i];
        Decision decision = egress_decide(policy, permits, &target);
        if (i == 0 || is_denied_by_rule(decision) ||
            (decision.is_allowed && !ruling->decision.is_allowed)) {
            ruling->decision = decision;
            text_copy(ruling->name, sizeof ruling->name, names[i]);
        }
    }
    if (needs_name && ruling->decision.is_allowed)
        ruling->decision = (Decision){ false, GROUND_UNNAMED, .source = ruling->decision.source };
}

Ruling ruling_for(const EgressPolicy *policy, const Permits *permits, const Grants *grants,
                  const Target *target, Protocol protocol, int64_t now)
{
    Ruling ruling = { egress_decide(policy, permits, target), protocol, .has_address = true,
                      .address = target->address, .port = target->port };

    if (target->name)
        text_copy(ruling.name, sizeof ruling.name, target->name);
    else
        go_by_grants(&ruling, policy, permits, grants, *target, now);
    return ruling;
}

char *ruling_rule(const Ruling *ruling)
{
    const Decision *decision = &ruling->decision;
    const char *action = decision->is_allowed ? "allow" : "deny";
    AUTO_FREE char *destination = decision->rule ? destination_format(decision->rule) : NULL;

    if (decision->ground == GROUND_BLOCKED)
        return xasprintf("block %s", decision->source);
    return destination ? xasprintf("%s %s", action, destination) : xasprintf("default %s", action);
}

const char *ruling_reason(const Ruling *ruling)
{
    static const char *const reasons[] = {
        [GROUND_RULE] = "denied_by_rule",     [GROUND_DEFAULT] = "not_allowed",
        [GROUND_BLOCKED] = "blocked_address", [GROUND_MISMATCH] = "address_mismatch",
        [GROUND_UNNAMED] = "name_missing",
    };
    return ruling->decision.is_allowed ? NULL : reasons[ruling->decision.ground];
}

static char *advise_rule(const char *kind, const char *host, uint16_t port)
{
    AUTO_FREE char *ports = port ? xasprintf(", \"ports\": [%u]", port) : xstrdup("");
    AUTO_FREE char *suffix = port ? xasprintf(":%u", port) : xstrdup("");

    return xasprintf("add {\"%s\": \"%s\"%s} to the policy's egress.allow, or use --allow %s%s",
                     kind, host, ports, host, suffix);
}

static char *explain_block(const char *kind, const char *address)
{
    if (text_equal(kind, BLOCK_OF_SERVER))
        return xstrdup("no sandbox can reach the server's own ports");
    return xasprintf("%s is a %s address, which no policy opens until the operator adds "
                     "--egress-permit %s",
                     address, kind, address);
}

char *ruling_hint(const Ruling *ruling)
{
    const Decision *decision = &ruling->decision;
    bool goes_by_name = *ruling->name && decision->ground != GROUND_UNNAMED;
    char address[ADDRESS_TEXT_SIZE];

    if (decision->is_allowed)
        return NULL;
    address_format(ruling->address, address);
    if (decision->ground == GROUND_BLOCKED)
        return explain_block(decision->source, address);
    if (decision->ground == GROUND_MISMATCH)
        return xasprintf("%s is allowed, but %s is not one of its addresses; look the name up "
                         "through the sandbox's own name server",
                         ruling->name, address);
    if (decision->is_ceiling)
        return xasprintf("the %s does not allow it, and only the operator can change that",
                         decision->source);

    AUTO_FREE char *rule = ruling_rule(ruling);
    if (decision->ground == GROUND_RULE)
        return xasprintf("remove the rule \"%s\" from the policy", rule);
    AUTO_FREE char *advice = goes_by_name ? advise_rule("domain", ruling->name, ruling->port)
                                          : advise_rule("ip", address, ruling->port);
    if (decision->ground == GROUND_UNNAMED)
        return xasprintf("%s is allowed, but the connection did not name it in its SNI or Host; "
                         "for all that is at its address, %s",
                         ruling->name, advice);
    return TAKE(advice);
}
