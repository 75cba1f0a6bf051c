#include "gateway/process/tenant.h"

#include "gateway/process/host_addresses.h"
#include "gateway/process/resolver.h"

/* What was not used for this long may be used at once. */
#define REQUEST_BURST SECOND
#define BYTE_BURST (100 * MILLISECOND)

/* Once the gateway is half full, the rest is kept for sandboxes that have no more than this. */
enum { FAIR_SHARE = 32 };

static const Trouble too_fast = { true, "rate_limit",
                                  "the sandbox opens connections and asks for names faster than "
                                  "--egress-rate allows" };
static const Trouble too_many[TASK_KIND_COUNT] = {
    [TASK_CONNECTION] = { true, "connection_limit",
                          "the sandbox has as many connections as --egress-connections allows" },
    [TASK_QUERY] = { true, "query_limit", "too many of the sandbox's queries await an answer" },
};
static const Trouble too_busy = { true, "gateway_busy",
                                  "all sandboxes together have too many connections" };

static _Atomic int64_t all_tasks;

Tenant *tenant_new(const Site *site, Id id, FdList *sockets, EgressPolicy *policy)
{
    Tenant *tenant = xcalloc(1, sizeof *tenant);

    *tenant = (Tenant){
        site, id, *sockets, .references = 1, .lock = PTHREAD_MUTEX_INITIALIZER, .policy = policy
    };
    sockets->count = 0;
    return tenant;
}

Tenant *tenant_hold(Tenant *tenant)
{
    tenant->references++;
    return tenant;
}

void tenant_drop(Tenant **tenant)
{
    Tenant *dropped = TAKE(*tenant);

    if (!dropped || --dropped->references > 0)
        return;
    fd_list_close(&dropped->sockets);
    egress_policy_drop(&dropped->policy);
    grants_free(&dropped->grants);
    free(dropped);
}

const Trouble *tenant_count_request(Tenant *tenant)
{
    LOCK_SCOPE(&tenant->lock);
    int64_t now = clock_monotonic();
    int64_t paid_until = MAX_OF(tenant->requests_paid_until, now - REQUEST_BURST) +
                         SECOND / tenant->site->limits.rate;

    if (paid_until > now)
        return &too_fast;
    tenant->requests_paid_until = paid_until;
    return NULL;
}

const Trouble *tenant_begin_task(Tenant *tenant, TaskKind kind)
{
    const Site *site = tenant->site;

    if (tenant_count_request(tenant))
        return &too_fast;

    LOCK_SCOPE(&tenant->lock);
    if (tenant->tasks[kind] >= (kind == TASK_QUERY ? QUERIES_MAX : site->limits.connections))
        return &too_many[kind];
    if (all_tasks >= (tenant->tasks[kind] < FAIR_SHARE ? site->tasks_max : site->tasks_max / 2))
        return &too_busy;
    tenant->tasks[kind]++;
    all_tasks++;
    return NULL;
}

void tenant_end_task(Tenant *tenant, TaskKind kind)
{
    LOCK_SCOPE(&tenant->lock);
    tenant->tasks[kind]--;
    all_tasks--;
}

int64_t tenant_count_bytes(Tenant *tenant, size_t len)
{
    int64_t mibps = tenant->site->limits.mibps;

    tenant->bytes_forwarded += (int64_t)len;
    if (!mibps)
        return 0;

    LOCK_SCOPE(&tenant->lock);
    tenant->bytes_paid_until = MAX_OF(tenant->bytes_paid_until, clock_monotonic() - BYTE_BURST) +
                               (int64_t)len * SECOND / (mibps * MIB);
    return tenant->bytes_paid_until;
}

/* The ruling borrows from *policy. */
static Ruling judge_name(Tenant *tenant, const char *name, EgressPolicy **policy)
{
    Ruling ruling = { .protocol = PROTOCOL_DNS };

    pthread_mutex_lock(&tenant->lock);
    *policy = egress_policy_hold(tenant->policy);
    pthread_mutex_unlock(&tenant->lock);
    ruling.decision = egress_decide_name(*policy, name);
    text_copy(ruling.name, sizeof ruling.name, name);
    if (!ruling.decision.is_allowed)
        event_log_add(tenant->site->events, tenant->id, &ruling, NULL, NULL);
    return ruling;
}

bool tenant_may_ask(Tenant *tenant, const char *name)
{
    AUTO_EGRESS_POLICY EgressPolicy *policy = NULL;
    return judge_name(tenant, name, &policy).decision.is_allowed;
}

/* A guest has no use for a blocked address, and is not to learn the site's. If that leaves none,
 * the ruling becomes the block. */
static void grant(Tenant *tenant, const EgressPolicy *policy, Ruling *ruling, DnsAnswers *answers)
{
    const Site *site = tenant->site;
    Ruling blocked = *ruling;
    size_t kept = 0;

    for (size_t i = 0; i < answers->count; i++) {
        Target target = { answers->addresses[i], .name = ruling->name,
                          .is_host =
                              host_addresses_have(site->host_addresses, answers->addresses[i]) };
        Decision decision = egress_decide(policy, &site->permits, &target);
        if (decision.ground == GROUND_BLOCKED) {
            blocked.decision = decision;
            blocked.address = target.address;
            blocked.has_address = true;
            continue;
        }
        LOCK_SCOPE(&tenant->lock);
        grants_add(&tenant->grants, ruling->name, target.address, clock_monotonic());
        answers->addresses[kept++] = target.address;
    }
    answers->count = kept;
    if (!kept)
        *ruling = blocked;
}

DnsCode tenant_look_up(Tenant *tenant, const char *name, DnsAnswers *out)
{
    static const Trouble unknown = { false, "no_such_name",
                                     "the resolver has no IPv4 address for it" };
    static const Trouble unanswered = { false, "resolver_failed",
                                        "the host's resolver, or --dns-upstream, did not answer" };
    AUTO_EGRESS_POLICY EgressPolicy *policy = NULL;
    Ruling ruling = judge_name(tenant, name, &policy);

    out->count = 0;
    if (!ruling.decision.is_allowed)
        return DNS_NO_SUCH_NAME;
    DnsCode code = resolver_find(tenant->site->resolver, name, out);
    const Trouble *trouble = code == DNS_SERVER_FAILURE ? &unanswered
                             : out->count               ? NULL
                                                        : &unknown;

    grant(tenant, policy, &ruling, out);
    event_log_add(tenant->site->events, tenant->id, &ruling, trouble, NULL);
    return ruling.decision.is_allowed ? code : DNS_NO_SUCH_NAME;
}
