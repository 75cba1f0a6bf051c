/* Machines that the fence has frozen, because this node has no lease. */
#include "base/log.h"
#include "sandbox/custody/inside.h"

#define TICK (50 * MILLISECOND)
#define STEP_TIME (5 * SECOND)

static bool is_fenced(const Service *service)
{
    const Membership *membership = service->membership;
    return membership && !membership->has_lease(membership->context);
}

void custody_thaw(Service *service)
{
    FOR_EACH_SANDBOX (service, sandbox) {
        LOCK_SCOPE(&sandbox->lock);
        sandbox->was_fenced = true;
        worker_wake(sandbox);
    }
}

void custody_freeze(Service *service)
{
    int64_t deadline = deadline_in(STEP_TIME);

    service->stopping = true;
    FOR_EACH_SANDBOX (service, sandbox) {
        LOCK_SCOPE(&sandbox->lock);
        AUTO_ERROR Error *failure = NULL;
        while (sandbox->has_worker && clock_monotonic() < deadline)
            cond_wait_until(&sandbox->changed, &sandbox->lock, deadline);
        if (sandbox->has_worker)
            error_fill(&failure, ERR_TIMEOUT, "an operation is still running");
        else if (sandbox->machine && !sandbox->machine->frozen)
            machine_freeze(sandbox->machine, &failure);
        if (failure)
            log_error("sandbox %s may run on without a fence: %s", sandbox->id.text, failure->text);
    }
}

void custody_await_lease(const Service *service)
{
    while (is_fenced(service))
        clock_sleep(TICK);
}

bool custody_is_fenced(const Sandbox *sandbox)
{
    return is_fenced(sandbox->service) || sandbox->was_fenced;
}

bool custody_was_cut_short(const Sandbox *sandbox, const Error *failure)
{
    return failure && (db_is_outage(failure) || custody_is_fenced(sandbox));
}
