/* Machines that the fence has frozen, because this node has no lease. */
#include "sandbox/custody/inside.h"

#define TICK (50 * MILLISECOND)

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
