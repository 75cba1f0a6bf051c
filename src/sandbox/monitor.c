/* The one thread that watches: idle policies, periodic snapshots, machines that have exited or wait
 * for disk space, the host's memory, and records that have served their time. It decides, and
 * leaves whatever takes long to the sandboxes' workers. */
#include <malloc.h>

#include "base/log.h"
#include "sandbox/build/inside.h"
#include "sandbox/capacity.h"
#include "sandbox/egress/credentials.h"
#include "sandbox/isolation.h"
#include "sandbox/leases.h"
#include "sandbox/metrics.h"
#include "sandbox/pool.h"
#include "sandbox/quota/inside.h"
#include "sandbox/usage.h"
#include "sandbox/watchers.h"
#include "store/idempotency.h"

#define TICK (250 * MILLISECOND)
#define CPU_SAMPLE_TIME SECOND
#define PRUNE_INTERVAL MINUTE
#define TRIM_INTERVAL (5 * SECOND)

/* An idle guest stays well below this share of one core. */
enum { BUSY_GUEST_PERCENT = 5 };
enum { PRUNE_BATCH = 250 };

static int64_t next_stage(const Sandbox *sandbox, const Policy *policy, int64_t now, Action *action)
{
    LastActivity last = sandbox->last;

    if (policy->lease.timeout)
        return lease_next(&sandbox->record, &policy->lease, now, action);
    if (sandbox->stream_count && sandbox->record.state == SANDBOX_RUNNING)
        last.accessed_at = now;
    return policy_next(policy, sandbox->record.state, last, now, action);
}

bool monitor_is_due(Sandbox *sandbox, Action action)
{
    Action due = ACTION_CREATE;
    Policy policy;

    isolation_policy(&sandbox->record, &policy);
    next_stage(sandbox, &policy, clock_wall(), &due);
    return policy_strength(due) >= policy_strength(action);
}

static void sample_guest(Sandbox *sandbox, int64_t now)
{
    int64_t elapsed = now - sandbox->cpu_sampled_at;
    JailUsage usage;

    if (elapsed < CPU_SAMPLE_TIME / 2 || !launcher_usage(sandbox->service->runtime->config.launcher,
                                                         sandbox->record.machine, &usage, NULL))
        return;
    int64_t used = (usage.cpu_usage_usec - sandbox->cpu_usage_usec) * 1000;
    if (used < 0 || used >= elapsed / 100 * BUSY_GUEST_PERCENT)
        sandbox->last.guest_active_at = now;
    sandbox->cpu_usage_usec = usage.cpu_usage_usec;
    sandbox->cpu_sampled_at = now;
}

/* Activity only puts deadlines off, so nothing needs a look before the earliest one. */
static void apply_policy(Sandbox *sandbox, int64_t now)
{
    const SandboxRecord *record = &sandbox->record;
    bool is_running = record->state == SANDBOX_RUNNING;
    int64_t next_look = NO_DEADLINE;
    Action action = ACTION_CHECKPOINT;
    Policy policy;

    isolation_policy(record, &policy);
    if (is_running && policy_watches_guest(&policy)) {
        sample_guest(sandbox, now);
        next_look = now + CPU_SAMPLE_TIME;
    }
    int64_t due = next_stage(sandbox, &policy, now, &action);
    due = due ? due : NO_DEADLINE;
    if (is_running && record->periodic_snapshots) {
        int64_t interval = sandbox->service->settings.checkpoint_interval;
        due = MIN_OF(due, time_add(record->checkpointed_at, interval));
    }
    /* A deletion that failed halfway would leave the machine running, and out of reach. */
    if (record->state == SANDBOX_DELETING) {
        action = ACTION_DELETE;
        due = now;
    }
    sandbox->next_look_at = MIN_OF(next_look, due);
    if (due <= now)
        worker_submit(sandbox, action, ORIGIN_POLICY, NULL);
}

/* So that a restart does not take a sandbox for idler than it is. */
static void save_activity(Sandbox *sandbox)
{
    if (sandbox->last.accessed_at - sandbox->record.accessed_at < SECOND)
        return;
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft(sandbox);
    sandbox_save(sandbox, &draft, DB_LAZY, NULL);
}

/* A held guest's clock stands still, so the time does not count against its commands. */
static void watch_hold(Sandbox *sandbox, Machine *machine)
{
    int64_t now = clock_monotonic();

    if (!machine || !machine->ops->waits_for_space(machine)) {
        sandbox->held_at = 0;
        return;
    }
    if (!sandbox->held_at)
        log_warning("sandbox %s waits for room on the host's disk", sandbox->id.text);
    for (Command *command = sandbox->commands; command; command = command->next) {
        if (sandbox->held_at && command->give_up_at)
            command->give_up_at = time_add(command->give_up_at, now - sandbox->held_at);
    }
    sandbox->held_at = now;
}

typedef struct {
    Id idlest;
    int64_t idle_since;
    bool is_evicting;
} Survey;

static void look_at(Sandbox *sandbox, Survey *survey)
{
    LOCK_SCOPE(&sandbox->lock);
    int64_t now = clock_wall();

    if (sandbox->stream_count && sandbox->admits)
        sandbox_touch(sandbox, ACTIVITY_ACCESS);
    survey->is_evicting |= sandbox->queue && sandbox->queue->record.origin == ORIGIN_PRESSURE;
    if (sandbox->has_worker)
        return;

    Machine *machine = sandbox->machine;
    if (sandbox->queue || sandbox->was_adopted ||
        (machine && (machine_has_exited(machine) || machine_wants_tending(machine)))) {
        worker_wake(sandbox);
        return;
    }
    watch_hold(sandbox, machine);
    save_activity(sandbox);
    if (sandbox->record.traffic && sandbox->record.state == SANDBOX_RUNNING)
        usage_sample(sandbox);
    if (machine && isolation_saves_memory(&sandbox->record) &&
        sandbox->last.accessed_at < survey->idle_since && now >= sandbox->evict_after) {
        survey->idlest = sandbox->id;
        survey->idle_since = sandbox->last.accessed_at;
    }
    if (now >= sandbox->next_look_at && !sandbox->awaits_siblings)
        apply_policy(sandbox, now);
}

static Survey look_at_all(Service *service)
{
    Survey survey = { .idle_since = INT64_MAX };

    FOR_EACH_SANDBOX (service, sandbox)
        look_at(sandbox, &survey);
    return survey;
}

static void evict(Service *service, Id id)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_get(service, id);
    if (!sandbox)
        return;

    LOCK_SCOPE(&sandbox->lock);
    log_warning("the host is short of memory: suspending sandbox %s, the idlest", id.text);
    sandbox->evict_after = clock_wall() + 10 * SECOND; /* in case this fails */
    worker_submit(sandbox, ACTION_SUSPEND, ORIGIN_PRESSURE, NULL);
}

/* True if more are due. A batch at each tick keeps up with any rate of deletions. */
static bool prune_sandboxes(Service *service)
{
    AUTO_ERROR Error *failure = NULL;
    /* A replayed request still has to find its operation. */
    int64_t kept = MAX_OF(service->settings.record_retention, IDEMPOTENCY_LIFETIME);
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_LAZY, &failure);
    int64_t removed = transaction
                          ? db_change(service->db, &failure,
                                      "DELETE FROM sandboxes WHERE id IN (SELECT id FROM sandboxes "
                                      "WHERE deleted_at > 0 AND deleted_at <= ? LIMIT ?)",
                                      DB_INT(clock_wall() - kept), DB_INT(PRUNE_BATCH))
                          : -1;

    if (removed < 0 || !db_commit(&transaction, &failure))
        log_warning("prune old sandboxes: %s", failure->text);
    return !failure && removed == PRUNE_BATCH;
}

static void prune(Service *service)
{
    AUTO_ERROR Error *failure = NULL;
    int64_t now = clock_wall();

    if (!idempotency_prune(service->db, now, &failure) || !auth_prune(service->auth, now, &failure))
        log_warning("prune old records: %s", failure->text);
}

static void *watch(void *argument)
{
    Service *service = argument;
    bool volume_failed = false;
    bool has_backlog = false;
    int64_t balance_at = 0;
    int64_t trim_at = 0;

    for (int64_t prune_at = 0; !service->stopping; clock_sleep(TICK)) {
        /* Surveyed first, so that the memory of a finished eviction shows in the sample. */
        Survey survey = look_at_all(service);
        MemoryLevel level = capacity_sample(service->capacity);
        bool pool_gave_way = level != MEMORY_AMPLE && pools_drain(service);
        if (level == MEMORY_SHORT && !pool_gave_way && !survey.is_evicting)
            evict(service, survey.idlest);

        AUTO_ERROR Error *failure = NULL;
        if (!launcher_balance_volume(service->runtime->config.launcher, &failure) &&
            !volume_failed && !service->stopping)
            log_warning("make room for disks: %s", failure->text);
        volume_failed = failure != NULL;

        if (clock_monotonic() >= balance_at)
            balance_at = fairness_balance(service);
        watchers_sweep(service);
        shapes_collect(service->shapes, pool_shape(service->pool));
        /* By itself the allocator returns only the end of a heap, and so keeps a burst's peak. */
        if (clock_monotonic() >= trim_at && !service_is_busy(service)) {
            malloc_trim(0);
            trim_at = deadline_in(TRIM_INTERVAL);
        }
        bool is_time_to_prune = clock_monotonic() >= prune_at;
        if (is_time_to_prune || has_backlog)
            has_backlog = prune_sandboxes(service);
        if (is_time_to_prune) {
            prune(service);
            uploads_expire(service);
            credentials_collect(service);
            library_tidy(service);
            prune_at = deadline_in(PRUNE_INTERVAL);
        }
    }
    return NULL;
}

bool monitor_start(Service *service, Error **err)
{
    return thread_start("monitor", watch, service, NULL, err);
}
