/* Sandboxes that go to another node. One goes only while it is at rest, with its queue. */
#include "base/log.h"
#include "sandbox/capacity.h"
#include "sandbox/channel_relay.h"
#include "sandbox/custody/inside.h"
#include "sandbox/isolation.h"
#include "sandbox/relay.h"
#include "sandbox/snapshots.h"
#include "sandbox/steps.h"
#include "sandbox/templates/inside.h"

bool custody_has_moved(Error **err)
{
    error_fill(err, ERR_UNAVAILABLE,
               "the sandbox has moved to another node, or its node does not answer; try again");
    return error_detail(err, "reason", "sandbox_moved");
}

bool custody_check(const Sandbox *sandbox, Error **err)
{
    return !sandbox->has_left || custody_has_moved(err);
}

Needs custody_needs(const SandboxRecord *record, const Hardware *saved)
{
    return (Needs){ .runtime = record->asked_runtime,
                    .saved = saved,
                    .template_digest = record->template_digest,
                    .memory_mib = record->memory_mib };
}

static bool place(const Service *service, const Needs *needs, Id *node, Error **err)
{
    return service->membership->place(service->membership->context, needs, node, err);
}

bool custody_names_builtin(const char *template)
{
    TemplateReference reference;

    return template && template_reference_parse(template, &reference, NULL) &&
           library_is_builtin(reference.name);
}

bool custody_place(Service *service, const SandboxRecord *record, const OperationRecord *create,
                   Id *node, Error **err)
{
    AUTO_SNAPSHOT_RECORD SnapshotRecord source = { 0 };
    AUTO_SNAPSHOT Snapshot saved = { 0 };
    Needs needs = custody_needs(record, NULL);

    *node = (Id){ 0 };
    if (!service->membership || id_equal(record->org_id, BUILDERS))
        return true;
    needs.runtime = create->runtime;
    if (create->snapshot_name &&
        snapshots_find(service, AUDIENCE_OF(*record), (Id){ 0 }, create->snapshot_name, &source,
                       NULL) &&
        source.hardware &&
        members_from_json(hardware_members, source.hardware, &saved.hardware, NULL)) {
        needs.runtime = needs.runtime ?: runtime_names[saved.hardware.runtime];
        needs.saved = source.has_memory ? &saved.hardware : NULL;
        needs.template_digest = source.template_digest;
        needs.near = source.durable_at ? (Id){ 0 } : source.node_id;
    }
    /* Every node has a built-in one, if under a digest of its own. */
    if (!create->snapshot_name && custody_names_builtin(record->template))
        needs.template_digest = NULL;
    if (!place(service, &needs, node, err))
        return false;
    if (id_equal(*node, service->node_id))
        *node = (Id){ 0 };
    return true;
}

/* With the lock. Whoever still holds the sandbox finds that it has left. */
static void let_go(Sandbox *sandbox)
{
    AUTO_ERROR Error *cause = NULL;

    custody_has_moved(&cause);
    for (Operation *operation; (operation = sandbox->queue); free(operation)) {
        sandbox->queue = operation->next;
        operation_record_free(&operation->record);
    }
    for (Channel *channel = sandbox->channels; channel; channel = channel->next)
        channel_set_failure(channel, cause);
    while (sandbox->commands)
        command_end(sandbox, sandbox->commands);
    sandbox->event_count++;
    pthread_cond_broadcast(&sandbox->changed);
}

static bool commit_departure(Sandbox *sandbox, Id node, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft(sandbox);
    Service *service = sandbox->service;
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);

    if (id_is_set(resting_files(&draft)) && !id_is_set(draft.stranded_on))
        draft.durable_at = draft.durable_at ?: clock_wall();
    /* The other node may send requests back here as soon as this is committed. */
    sandbox->has_left = true;
    sandbox->has_left =
        transaction && sandbox_record_save(service->db, &draft, service->node_id, err) &&
        custody_assign(service, sandbox->id, node, err) && db_commit(&transaction, err);
    if (sandbox->has_left)
        let_go(sandbox);
    return sandbox->has_left;
}

static bool brings_up(const SandboxRecord *record, const OperationRecord *next)
{
    Transition transition;

    return transition_find(record, next, &transition) &&
           (transition.run == step_restore || transition.run == step_start);
}

typedef struct {
    bool brings_up;
    bool is_awaited; /* by a request that would have to be sent again */
    bool is_drained;
    bool has_just_arrived;
} Occasion;

static Occasion take_occasion(Sandbox *sandbox)
{
    LOCK_SCOPE(&sandbox->lock);
    const OperationRecord *next = sandbox->queue ? &sandbox->queue->record : NULL;
    Occasion occasion = { .brings_up = next && brings_up(&sandbox->record, next),
                          .is_awaited = next && next->origin == ORIGIN_ACCESS,
                          .is_drained = sandbox->is_drained && !next,
                          .has_just_arrived = sandbox->has_just_arrived };

    sandbox->has_just_arrived = false;
    return occasion;
}

Standing custody_standing(const Service *service)
{
    const Membership *membership = service->membership;
    Standing standing = STANDING_READY;

    membership->standing(membership->context, service->node_id, &standing, NULL);
    return standing;
}

static bool is_better_elsewhere(Service *service, const SandboxRecord *record,
                                const Snapshot *saved, Occasion occasion)
{
    Standing standing = custody_standing(service);

    if (standing == STANDING_DRAINING || !occasion.brings_up)
        return standing == STANDING_DRAINING;
    if (saved ? !snapshot_check_host(service->runtime, saved, NULL)
              : !isolation_engine(service->runtime, record, NULL, NULL))
        return true;
    /* Two nodes that are both short of memory must not pass it back and forth. */
    return (standing == STANDING_CORDONED && !occasion.is_awaited) ||
           (!occasion.has_just_arrived && !capacity_allows_pool(service->capacity));
}

static void leave_if_better(Sandbox *sandbox, Occasion occasion)
{
    Service *service = sandbox->service;
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    AUTO_SNAPSHOT Snapshot suspension = { 0 };
    AUTO_ERROR Error *failure = NULL;
    Id node;

    if (!is_at_rest(&record) || !(occasion.brings_up || occasion.is_drained))
        return;
    if (occasion.brings_up)
        belongings_fetch(sandbox, &(OperationRecord){ .action = ACTION_WAKE }, NULL);
    bool has_memory = id_is_set(record.suspension) &&
                      snapshot_open(service->runtime, record.suspension, &suspension, NULL);
    Needs needs = custody_needs(&record, has_memory ? &suspension.hardware : NULL);
    needs.leaves_here = true;
    needs.memory_mib *= occasion.brings_up;
    if (!is_better_elsewhere(service, &record, has_memory ? &suspension : NULL, occasion) ||
        !place(service, &needs, &node, NULL))
        return;
    /* One that is back on the node that it was lost with may have its only copy here. */
    bool is_stranded_away =
        id_is_set(record.stranded_on) && !id_equal(record.stranded_on, service->node_id);
    if ((record.durable_at || is_stranded_away || belongings_store(service, &record, &failure)) &&
        commit_departure(sandbox, node, &failure))
        belongings_remove(service, &record);
    else
        log_warning("sandbox %s stays on this node: %s", record.id.text, failure->text);
}

void custody_consider_leaving(Sandbox *sandbox)
{
    if (!sandbox->service->membership || id_equal(sandbox->org_id, BUILDERS))
        return;

    Occasion occasion = take_occasion(sandbox);
    if (!sandbox->machine)
        leave_if_better(sandbox, occasion);
    else if (occasion.is_drained)
        drain_begin_move(sandbox);

    LOCK_SCOPE(&sandbox->lock);
    sandbox->is_drained &= sandbox->queue != NULL;
}
