/* Getting into a sandbox that may be on its way up, asleep, or gone. */
#include "sandbox/core.h"

/* A new shape has to boot first. */
#define ADMISSION_TIME (2 * MINUTE)

static bool has_queued(const Sandbox *sandbox, Action action)
{
    for (const Operation *operation = sandbox->queue; operation; operation = operation->next) {
        if (operation->record.action == action)
            return true;
    }
    return false;
}

static bool is_asleep(const Sandbox *sandbox)
{
    return sandbox->shown == SANDBOX_PAUSING || sandbox->shown == SANDBOX_PAUSED ||
           sandbox->shown == SANDBOX_SUSPENDING || sandbox->shown == SANDBOX_SUSPENDED;
}

static bool will_run(const Sandbox *sandbox)
{
    if (sandbox->has_left)
        return false;
    switch (sandbox->shown) {
    case SANDBOX_CREATING:
    case SANDBOX_RUNNING:
    case SANDBOX_RESUMING:
    case SANDBOX_RESTORING:
    case SANDBOX_STARTING:
        return true;
    case SANDBOX_STOPPING:
        return sandbox->is_drained;
    case SANDBOX_STOPPED:
        return has_queued(sandbox, ACTION_START);
    default:
        return is_asleep(sandbox) &&
               (has_queued(sandbox, ACTION_WAKE) || has_queued(sandbox, ACTION_RESUME) ||
                has_queued(sandbox, ACTION_RESTORE));
    }
}

static bool wakes_on(const Sandbox *sandbox, Activity activity)
{
    Policy policy;

    policy_from_json(sandbox->record.policy, &policy);
    return policy.wakes_on_access || (policy.wakes_on_command && activity == ACTIVITY_COMMAND) ||
           sandbox->record.evicted ||
           (sandbox->queue && sandbox->queue->record.origin >= ORIGIN_PRESSURE);
}

bool access_request(Sandbox *sandbox, Activity activity, Error **err)
{
    if (!will_run(sandbox)) {
        if (!is_asleep(sandbox) || !wakes_on(sandbox, activity))
            return sandbox_not_running(sandbox, err);
        if (!worker_submit(sandbox, ACTION_WAKE, ORIGIN_ACCESS, err))
            return error_wrap(err, "wake the sandbox");
    }
    sandbox_touch(sandbox, activity);
    return true;
}

bool access_await(Sandbox *sandbox, Activity activity, Error **err)
{
    /* A wake that fails would otherwise be asked for again and again. */
    enum { REQUESTS_MAX = 2 };
    int64_t deadline = deadline_in(ADMISSION_TIME);

    for (int requests = 0; requests < REQUESTS_MAX; requests++) {
        if (!access_request(sandbox, activity, err))
            return false;
        while (!sandbox->admits && will_run(sandbox)) {
            if (!cond_wait_until(&sandbox->changed, &sandbox->lock, deadline))
                return error_set(err, ERR_NOT_READY, "the sandbox is still %s",
                                 sandbox->shown == SANDBOX_RUNNING
                                     ? "being saved"
                                     : sandbox_state_names[sandbox->shown]);
        }
        if (sandbox->admits)
            return true;
    }
    if (!sandbox->wake_error || !is_asleep(sandbox))
        return sandbox_not_running(sandbox, err);
    error_from_json(sandbox->wake_error, err);
    return error_wrap(err, "wake the sandbox");
}
