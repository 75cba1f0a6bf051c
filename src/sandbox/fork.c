/* Many sandboxes from one instant of another. A child exists from the commit that makes it run. */
#include "sandbox/fork.h"
#include "runtime/errand.h"
#include "sandbox/capacity.h"
#include "sandbox/egress/inside.h"
#include "sandbox/leases.h"
#include "sandbox/quota/inside.h"
#include "sandbox/steps.h"

enum { HELPERS_MAX = 16 };

Id fork_child_id(const Fork *fork, size_t index)
{
    return id_of(json_string_value(json_array_get(fork->operation->children, index)));
}

static Id user_of(const Fork *fork)
{
    return id_is_set(fork->operation->user_id) ? fork->operation->user_id : fork->origin.user_id;
}

SandboxRecord fork_child_record(const Fork *fork, Id id)
{
    const SandboxRecord *origin = &fork->origin;
    const OperationRecord *operation = fork->operation;
    SandboxRecord child = {
        .id = id,
        .org_id = origin->org_id,
        .user_id = user_of(fork),
        .owner_id = origin->owner_id,
        .parent_id = origin->id,
        .template = origin->template,
        .template_digest = origin->template_digest,
        .env = origin->env,
        .metadata = operation->metadata ? operation->metadata : origin->metadata,
        .network_policy = origin->network_policy,
        .egress_profiles = origin->egress_profiles,
        .is_public_by_default = origin->is_public_by_default,
        .policy = operation->policy ? operation->policy : origin->policy,
        .traffic = origin->traffic,
        .asked_runtime = origin->asked_runtime,
        .asked_vcpus = origin->asked_vcpus,
        .asked_memory_mib = origin->asked_memory_mib,
        .asked_disk_mib = origin->asked_disk_mib,
        .vcpus = origin->vcpus,
        .memory_mib = origin->memory_mib,
        .disk_mib = origin->disk_mib,
        .created_at = clock_wall(),
    };
    members_own(sandbox_members, &child);
    return child;
}

static bool make_child(const Fork *fork, Id id, Error **err)
{
    Service *service = fork->parent->service;
    if (service->stopping)
        return error_set(err, ERR_UNAVAILABLE, "the server stopped before it made this child");

    SandboxRecord record = fork_child_record(fork, id);
    AUTO_SANDBOX Sandbox *child = sandbox_new(service, &record);
    AUTO_MACHINE Machine *machine =
        bring_up_saved(child, fork->snapshot, SNAPSHOT_VERIFIED, RENEW_IDENTITY, err);
    Settlement change = { .state = SANDBOX_RUNNING,
                          .machine = &machine,
                          .inherited = fork->commands };
    if (!machine || !sandbox_settle(child, NULL, &change, err)) {
        capacity_release(child);
        return false;
    }
    child->awaits_siblings = true;
    registry_add(child);

    /* Until now, a change of a ceiling or a secret would not have found it. */
    LOCK_SCOPE(&child->lock);
    egress_refresh(child);
    return true;
}

static bool make_children(void *argument, Error **err)
{
    Fork *fork = argument;

    (void)err; /* each child has a failure of its own */
    for (size_t i; (i = fork->next_child++) < json_array_size(fork->operation->children);) {
        AUTO_ERROR Error *failure = NULL;
        if (!fork->is_away[i] && !make_child(fork, fork_child_id(fork, i), &failure))
            fork->failures[i] = TAKE(failure);
    }
    return true;
}

static bool shares_memory(const OperationRecord *operation)
{
    return operation->with_memory && json_array_size(operation->children) > 1;
}

static bool fork_now(Fork *fork, Id captured_id, Id shared_id, Error **err)
{
    const OperationRecord *operation = fork->operation;
    Runtime *runtime = fork->parent->service->runtime;
    AUTO_SNAPSHOT Snapshot captured = { 0 };
    AUTO_SNAPSHOT Snapshot shared = { 0 };
    AUTO_JSON json_t *commands = NULL;

    /* Neither is sealed unless it travels: both go with the step, and each child syncs its disk. */
    if (!checkpoint_capture(fork->parent, captured_id, operation->with_memory, &captured, &commands,
                            err))
        return false;
    bool shares = shares_memory(operation);
    if (shares && !snapshot_flatten(runtime, &captured, shared_id, &shared, err))
        return false;
    if (shares)
        snapshot_remove(runtime, captured_id, NULL);

    fork->snapshot = shares ? &shared : &captured;
    fork->commands = commands;
    fork_spread(fork, shares ? &shared : &captured);
    /* No more than the cores: a guest's CPU spins while it waits for one that is not running. */
    errand_share("fork", MIN_OF(json_array_size(operation->children), HELPERS_MAX), make_children,
                 fork, NULL);
    fork->snapshot = NULL;
    return true;
}

static bool exists(Service *service, Id id)
{
    for (;; clock_sleep(200 * MILLISECOND)) {
        AUTO_JSON json_t *rows =
            db_query(service->db, NULL, "SELECT id FROM sandboxes WHERE id = ?", DB_ID(id));
        if (rows)
            return json_array_size(rows) > 0;
    }
}

/* After a crash the instant is gone, so a fork that had made children makes no more. */
static bool find_survivors(Fork *fork)
{
    size_t count = json_array_size(fork->operation->children);
    size_t missing = 0;

    for (size_t i = 0; i < count; i++) {
        Id id = fork_child_id(fork, i);
        fork->is_away[i] = exists(fork->parent->service, id);
        missing += !fork->is_away[i];
        if (!fork->is_away[i])
            error_fill(&fork->failures[i], ERR_UNAVAILABLE,
                       "the server stopped before it made this child");
    }
    for (size_t i = 0; missing == count && i < count; i++)
        error_clear(&fork->failures[i]);
    return missing < count;
}

/* A parent that went down with the server only reports the children that it had by then. */
static bool check_parent(Sandbox *parent, Error **err)
{
    LOCK_SCOPE(&parent->lock);
    return parent->machine || id_is_set(parent->record.suspension) ||
           sandbox_not_running(parent, err);
}

/* A large fork can take longer than a timeout, and must not use it up. */
static void restart_idle_clocks(const Fork *fork)
{
    for (size_t i = 0; i < json_array_size(fork->operation->children); i++) {
        AUTO_SANDBOX Sandbox *child = registry_get(fork->parent->service, fork_child_id(fork, i));
        if (!child)
            continue;
        LOCK_SCOPE(&child->lock);
        child->awaits_siblings = false;
        sandbox_touch(child, ACTIVITY_COMMAND);
        lease_start_over(child);
    }
    LOCK_SCOPE(&fork->parent->lock);
    sandbox_touch(fork->parent, ACTIVITY_ACCESS);
}

bool step_fork(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    size_t count = json_array_size(operation->children);
    AUTO_FREE Error **failures = xcalloc(count, sizeof(void *));
    AUTO_FREE bool *is_away = xcalloc(count, sizeof *is_away);
    Fork fork = { .parent = sandbox,
                  .operation = operation,
                  .origin = sandbox_current(sandbox),
                  .failures = failures,
                  .is_away = is_away };
    /* The one that the children come from has an id that the next attempt knows too. */
    Id captured_id = shares_memory(operation) ? id_new() : operation->id;
    Id shared_id = operation->id;

    bool forked = (operation->was_interrupted && find_survivors(&fork)) ||
                  (check_parent(sandbox, err) && fork_now(&fork, captured_id, shared_id, err));
    fork_gather(&fork, shared_id);
    snapshot_remove(sandbox->service->runtime, captured_id, NULL);
    snapshot_remove(sandbox->service->runtime, shared_id, NULL);
    /* A child is charged before it exists, also by an attempt that a crash cut short. */
    for (size_t i = 0; i < count; i++) {
        if ((failures[i] && !is_away[i]) || (!forked && operation->was_interrupted))
            charge_cancel(sandbox->service, fork_child_id(&fork, i),
                          (Payer){ sandbox->org_id, user_of(&fork) });
    }
    restart_idle_clocks(&fork);
    sandbox_record_free(&fork.origin);
    if (!forked)
        return false;

    operation->results = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(
            operation->results,
            failures[i] ? json_pack("{so}", "error", error_to_json(failures[i]))
                        : json_pack("{sO}", "id", json_array_get(operation->children, i)));
        error_clear(&failures[i]);
    }
    return true;
}
