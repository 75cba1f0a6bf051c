/* Giving a node's sandboxes away, a few at a time. Each one's own worker does the moving. */
#include "base/log.h"
#include "sandbox/custody/inside.h"
#include "sandbox/isolation.h"
#include "sandbox/steps.h"
#include "sandbox/templates/inside.h"
#include "sandbox/vault/vault.h"

#define RETRY_PAUSE (5 * SECOND)

enum { MOVES_AT_ONCE = 4 };

static atomic_bool is_stopping;

/* With the lock. It then goes between the first of these and the second. */
static void submit_move(Sandbox *sandbox, bool comes_back)
{
    const SandboxRecord *record = &sandbox->record;
    bool has_memory = isolation_saves_memory(record);
    OperationRecord steps[] = {
        { .action = has_memory ? ACTION_SUSPEND : ACTION_STOP },
        { .action = has_memory ? ACTION_WAKE : ACTION_START,
          .lease =
              !has_memory && record->is_leased ? MAX_OF(record->ends_at - clock_wall(), 1) : 0 },
        { .action = ACTION_PAUSE },
    };
    size_t count = !comes_back ? 1 : record->state == SANDBOX_PAUSED ? 3 : 2;
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(sandbox->service->db, DB_DURABLE, NULL);

    for (size_t i = 0; i < count; i++) {
        steps[i].origin = ORIGIN_DRAIN;
        if (!transaction || !operation_prepare(sandbox, &steps[i], NULL))
            return;
    }
    if (!db_commit(&transaction, NULL))
        return;
    for (size_t i = 0; i < count; i++)
        worker_enqueue(sandbox, &steps[i]);
}

/* A move that fails would still have interrupted it, and ended a container's processes. */
static bool can_leave(Sandbox *sandbox)
{
    const Membership *membership = sandbox->service->membership;
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    Needs needs = custody_needs(
        &record, isolation_saves_memory(&record) ? &sandbox->machine->hardware : NULL);
    AUTO_ERROR Error *failure = NULL;
    Id node;

    /* The node is chosen once the sandbox is at rest. */
    needs.leaves_here = needs.is_enquiry = true;
    if (!membership->place(membership->context, &needs, &node, NULL))
        return false;
    if (!vault_check(sandbox->service, &failure))
        log_warning("sandbox %s stays on this node: %s", record.id.text, failure->text);
    return !failure;
}

void drain_begin_move(Sandbox *sandbox)
{
    bool comes_back = can_leave(sandbox);

    if (custody_standing(sandbox->service) != STANDING_DRAINING)
        return;
    LOCK_SCOPE(&sandbox->lock);
    if (!sandbox->queue && (comes_back || is_stopping))
        submit_move(sandbox, comes_back);
}

size_t custody_drain(Service *service, bool is_last)
{
    size_t moving = 0;
    size_t left = 0;

    is_stopping = is_last;
    FOR_EACH_SANDBOX (service, sandbox) {
        LOCK_SCOPE(&sandbox->lock);
        moving += sandbox->has_worker && sandbox->is_drained;
    }
    FOR_EACH_SANDBOX (service, sandbox) {
        LOCK_SCOPE(&sandbox->lock);
        const SandboxRecord *record = &sandbox->record;
        bool is_due = !sandbox->has_worker && clock_monotonic() >= sandbox->drain_after;
        if (id_equal(sandbox->org_id, BUILDERS)) {
            left += !is_last;
            continue;
        }
        if (is_due && moving < MOVES_AT_ONCE) {
            sandbox->drain_after = deadline_in(RETRY_PAUSE);
            sandbox->is_drained = true;
            worker_wake(sandbox);
            moving++;
        }
        left += !is_last || sandbox->has_worker || !sandbox->drain_after || !is_at_rest(record) ||
                (id_is_set(resting_files(record)) && !record->durable_at &&
                 !id_is_set(record->stranded_on));
    }
    AUTO_JSON json_t *row = db_row(
        service->db, NULL,
        "SELECT (SELECT COUNT(*) FROM snapshots WHERE unsent_by = ?1) + (SELECT COUNT(*) FROM "
        "sandboxes WHERE node_id = ?1 AND is_arriving = 1) AS count",
        DB_ID(service->node_id));
    return left + (row ? (size_t)json_get_int(row, "count") : 1);
}
