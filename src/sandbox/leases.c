#include "sandbox/leases.h"

#include "sandbox/core.h"

json_t *lease_policy(Lease lease, bool wakes_on_access)
{
    lease.timeout = MAX_OF(lease.timeout, 1);
    return policy_to_json(&(Policy){ .lease = lease, .wakes_on_access = wakes_on_access });
}

Lease lease_of(const SandboxRecord *record, bool *wakes_on_access)
{
    Lease lease = { .action = ACTION_SUSPEND };
    Policy policy;

    policy_from_json(record->policy, &policy);
    *wakes_on_access = policy.wakes_on_access;
    for (size_t i = 0; i < policy.stage_count; i++) {
        if (policy.stages[i].action == ACTION_DELETE && policy.stage_count == 1)
            lease.action = ACTION_DELETE;
    }
    return policy.lease.timeout ? policy.lease : lease;
}

bool lease_is_running(const SandboxRecord *record)
{
    bool has_time = !json_object_get(record->policy, "lease") ||
                    (record->is_leased && record->ends_at > clock_wall());
    return record->state == SANDBOX_RUNNING ||
           (record->state == SANDBOX_SUSPENDED && record->evicted && has_time);
}

int64_t lease_next(const SandboxRecord *record, const Lease *lease, int64_t now, Action *action)
{
    bool applies =
        record->state == SANDBOX_RUNNING || (lease->action == ACTION_DELETE && record->is_leased);
    bool is_retained = lease->retention && record->ends_at;
    int64_t due = applies       ? record->ends_at
                  : is_retained ? time_add(record->ends_at, lease->retention)
                                : 0;

    if (due && due <= now)
        *action = applies ? lease->action : ACTION_DELETE;
    return due;
}

void lease_follow(const SandboxRecord *old, SandboxRecord *draft)
{
    int64_t timeout = json_get_int(json_object_get(draft->policy, "lease"), "timeout");
    bool is_first = old->state == SANDBOX_CREATING;

    if (!timeout || old->state == draft->state)
        return;
    /* One whose create has failed goes at its timeout too. */
    if (is_first || (draft->state == SANDBOX_RUNNING && !lease_is_running(old))) {
        if (draft->ends_at == old->ends_at)
            draft->ends_at =
                time_add(clock_wall(), is_first ? timeout : MAX_OF(timeout, LEASE_AFTER_WAKE));
        draft->is_leased = true;
    } else if (draft->is_leased && draft->state != SANDBOX_RUNNING && !draft->evicted &&
               !draft->failure_reason) {
        draft->ends_at = clock_wall();
        draft->is_leased = false;
    }
}

static bool save(Sandbox *sandbox, Lease lease, bool wakes, int64_t ends_at, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft(sandbox);

    json_decref(draft.policy);
    draft.policy = lease_policy(lease, wakes);
    draft.ends_at = ends_at;
    draft.is_leased |= lease_is_running(&sandbox->record);
    draft.updated_at = clock_wall();
    return sandbox_save(sandbox, &draft, DB_DURABLE, err);
}

bool leases_set(Service *service, Id org_id, Id id, int64_t timeout, LeaseChange how, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_find(service, org_id, id, err);
    if (!sandbox)
        return false;

    LOCK_SCOPE(&sandbox->lock);
    int64_t ends_at = time_add(clock_wall(), timeout);
    bool is_evicting = sandbox->queue && sandbox->queue->record.origin >= ORIGIN_PRESSURE;
    bool is_leaving = sandbox->record.state == SANDBOX_RUNNING &&
                      sandbox->shown != SANDBOX_RUNNING && !is_evicting;
    bool wakes;
    Lease lease = lease_of(&sandbox->record, &wakes);

    if (!lease_is_running(&sandbox->record) || is_leaving || sandbox->shown >= SANDBOX_DELETING)
        return sandbox_not_running(sandbox, err);
    sandbox_touch(sandbox, ACTIVITY_ACCESS);
    if (how == LEASE_AT_LEAST && (!lease.timeout || sandbox->record.ends_at >= ends_at))
        return true;
    lease.timeout = lease.timeout ?: timeout;
    return save(sandbox, lease, wakes, ends_at, err);
}

void lease_start_over(Sandbox *sandbox)
{
    if (!sandbox->record.is_leased)
        return;
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft(sandbox);
    int64_t timeout = json_get_int(json_object_get(draft.policy, "lease"), "timeout");

    draft.ends_at = MAX_OF(draft.ends_at, time_add(clock_wall(), timeout));
    sandbox_save(sandbox, &draft, DB_LAZY, NULL);
}

bool lease_give_up(Sandbox *sandbox, Error **err)
{
    const SandboxRecord *record = &sandbox->record;

    if (record->state == SANDBOX_RUNNING || (!record->is_leased && !record->evicted))
        return true;

    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft(sandbox);
    draft.updated_at = clock_wall();
    if (draft.is_leased)
        draft.ends_at = draft.updated_at;
    draft.is_leased = draft.evicted = false;
    return sandbox_save(sandbox, &draft, DB_DURABLE, err);
}

bool leases_give_up(Service *service, Id org_id, Id id, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_find(service, org_id, id, err);
    if (!sandbox)
        return false;

    LOCK_SCOPE(&sandbox->lock);
    return lease_give_up(sandbox, err);
}

bool leases_set_retention(Service *service, Id org_id, Id id, int64_t retention, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_find(service, org_id, id, err);
    if (!sandbox)
        return false;

    LOCK_SCOPE(&sandbox->lock);
    bool wakes;
    Lease lease = lease_of(&sandbox->record, &wakes);
    if (!lease.timeout)
        return error_set(err, ERR_PRECONDITION,
                         "the sandbox has an idle policy and no timeout; set a timeout first");
    lease.retention = retention;
    return save(sandbox, lease, wakes, sandbox->record.ends_at, err);
}
