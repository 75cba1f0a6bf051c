/* Measures which sandboxes are busy, and gives each its weight and its part of the disk's rate. */
#include "sandbox/quota/inside.h"
#include "sandbox/quota/shares.h"

#define LEAST_INTERVAL SECOND
/* So that measuring takes a few percent of a core, however many there are. */
#define INTERVAL_PER_MACHINE (5 * MILLISECOND)

enum { BUSY_PERCENT = 1 };

typedef struct {
    Buffer claims;    /* Claim after Claim */
    Buffer sandboxes; /* a held Sandbox * for each */
    size_t count;
    bool has_two_users;
} Round;

static int64_t share_of(Service *service, Id id)
{
    int64_t share = quota_lately(service, id).share;
    return share == UNLIMITED ? USUAL_SHARE : share;
}

static void enter(Round *round, Sandbox *sandbox)
{
    LOCK_SCOPE(&sandbox->lock);
    Claim claim = { .payer = { sandbox_record_owner(&sandbox->record), sandbox->record.user_id },
                    .weight = USUAL_SHARE };
    const Claim *first = round->count ? (const Claim *)round->claims.data : &claim;

    if (sandbox->record.state != SANDBOX_RUNNING)
        return;
    round->has_two_users |= !id_equal(first->payer.org_id, claim.payer.org_id) ||
                            !id_equal(first->payer.user_id, claim.payer.user_id);
    sandbox_hold(sandbox);
    buffer_add(&round->claims, &claim, sizeof claim);
    buffer_add(&round->sandboxes, (const void *)&sandbox, sizeof(void *));
    round->count++;
}

static bool is_busy(Sandbox *sandbox)
{
    LOCK_SCOPE(&sandbox->lock);
    Fairness *seen = &sandbox->fairness;
    int64_t now = clock_monotonic();
    JailUsage usage;

    if (!launcher_usage(sandbox->service->runtime->config.launcher, sandbox->record.machine, &usage,
                        NULL))
        return false;
    int64_t used = (usage.cpu_usage_usec - seen->cpu_usage_usec) * 1000;
    int64_t elapsed = now - seen->measured_at;
    seen->cpu_usage_usec = usage.cpu_usage_usec;
    seen->measured_at = now;
    return used >= elapsed / 100 * BUSY_PERCENT;
}

static void apply(Sandbox *sandbox, const Claim *claim)
{
    LOCK_SCOPE(&sandbox->lock);
    Fairness *seen = &sandbox->fairness;
    Id machine = sandbox->record.machine;
    int64_t weight = id_equal(seen->machine, machine) ? seen->weight : USUAL_SHARE;

    if (weight != claim->weight && launcher_weigh_cpu(sandbox->service->runtime->config.launcher,
                                                      machine, (uint32_t)claim->weight, NULL)) {
        seen->machine = machine;
        seen->weight = claim->weight;
    }
    /* The monitor then finds that the machine wants tending. */
    if (!sandbox->has_worker && sandbox->machine)
        sandbox->machine->disk_share = claim->part;
}

int64_t fairness_balance(Service *service)
{
    Round round = { 0 };

    FOR_EACH_SANDBOX (service, sandbox)
        enter(&round, sandbox);
    Claim *claims = (Claim *)round.claims.data;
    Sandbox **sandboxes = (Sandbox **)round.sandboxes.data;

    for (size_t i = 0; round.has_two_users && i < round.count; i++) {
        claims[i].org_share = share_of(service, claims[i].payer.org_id);
        claims[i].user_share = share_of(service, claims[i].payer.user_id);
        claims[i].is_busy = is_busy(sandboxes[i]);
    }
    if (round.has_two_users)
        shares_divide(claims, round.count);
    for (size_t i = 0; i < round.count; i++) {
        apply(sandboxes[i], &claims[i]);
        sandbox_drop(&sandboxes[i]);
    }
    buffer_free(&round.claims);
    buffer_free(&round.sandboxes);
    return deadline_in(MAX_OF(LEAST_INTERVAL, (int64_t)round.count * INTERVAL_PER_MACHINE));
}
