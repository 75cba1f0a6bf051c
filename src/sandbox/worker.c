/* Runs a sandbox's operations, one after another, on a thread that lives while there are any. */
#include "base/log.h"
#include "sandbox/capacity.h"
#include "sandbox/custody/inside.h"
#include "sandbox/egress/inside.h"
#include "sandbox/isolation.h"
#include "sandbox/leases.h"
#include "sandbox/metrics.h"
#include "sandbox/quota/inside.h"
#include "sandbox/steps.h"

#define RETRY_PAUSE (200 * MILLISECOND)
#define POLICY_RETRY_PAUSE (10 * SECOND)

/* In the caller's transaction. */
static bool save_with_event(Db *db, OperationRecord *record, const char *event, Error **err)
{
    record->updated_at = clock_wall();
    record->event_count++;
    return operation_record_save(db, record, err) &&
           db_run(db, err,
                  "INSERT INTO operation_events (sandbox_id, operation_id, sequence, type, action, "
                  "state, created_at) VALUES (?, ?, ?, ?, ?, ?, ?)",
                  DB_ID(record->sandbox_id), DB_ID(record->id), DB_INT(record->event_count),
                  DB_TEXT(event), DB_TEXT(action_names[record->action]),
                  DB_TEXT(operation_state_names[record->state]), DB_INT(record->updated_at));
}

static bool commit_event(Sandbox *sandbox, OperationRecord *record, const char *event,
                         DbDurability durability, Error **err)
{
    Db *db = sandbox->service->db;
    int64_t event_count = record->event_count;
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, durability, err);

    if (!transaction || !save_with_event(db, record, event, err) || !db_commit(&transaction, err)) {
        record->event_count = event_count;
        return false;
    }
    sandbox->event_count++;
    return true;
}

bool operation_prepare(Sandbox *sandbox, OperationRecord *record, Error **err)
{
    record->id = id_new();
    record->org_id = sandbox->org_id;
    record->sandbox_id = sandbox->id;
    record->created_at = clock_wall();
    if (record->action == ACTION_CHECKPOINT)
        record->snapshot_id = id_new();
    return custody_check(sandbox, err) &&
           save_with_event(sandbox->service->db, record, "created", err);
}

static void pause_before_retry(Sandbox *sandbox)
{
    pthread_mutex_unlock(&sandbox->lock);
    clock_sleep(RETRY_PAUSE);
    pthread_mutex_lock(&sandbox->lock);
}

static void finish(Sandbox *sandbox, OperationRecord *record, OperationState state,
                   const Error *failure)
{
    static const char *const events[] = { [OPERATION_SUCCEEDED] = "completed",
                                          [OPERATION_FAILED] = "failed",
                                          [OPERATION_CANCELED] = "canceled" };
    record->state = state;
    record->outcome = sandbox->record.state;
    record->completed_at = clock_wall();
    metrics_note_operation(record, failure);
    if (failure) {
        record->error = error_to_json(failure);
        if (record->origin >= ORIGIN_POLICY)
            sandbox->next_look_at = clock_wall() + POLICY_RETRY_PAUSE;
    }
    json_decref(sandbox->wake_error);
    sandbox->wake_error = record->action == ACTION_WAKE ? json_incref(record->error) : NULL;

    /* An effect that is durable already gives the same ending again after a power cut. */
    bool applied = !failure && id_equal(sandbox->record.applied_operation, record->id);
    while (!charge_settle(sandbox, NULL) ||
           !commit_event(sandbox, record, events[state], applied ? DB_LAZY : DB_DURABLE, NULL))
        pause_before_retry(sandbox); /* the disk is full */
    sandbox->shown = sandbox->record.state;
}

/* Activity may have come between the monitor's look and now. */
static bool is_still_wanted(Sandbox *sandbox, const OperationRecord *record)
{
    return record->origin != ORIGIN_POLICY || record->action == ACTION_CHECKPOINT ||
           sandbox->record.state == SANDBOX_DELETING || monitor_is_due(sandbox, record->action);
}

static void refuse(const Sandbox *sandbox, const OperationRecord *record, Error **err)
{
    if (sandbox->record.state == SANDBOX_RUNNING)
        error_fill(err, ERR_CONFLICT, "the sandbox is running");
    else
        sandbox_not_running(sandbox, err);
    error_prefix(err, "cannot %s", action_names[record->action]);
}

/* A step is not begun while the database is away, but it is on a full disk, to free some. */
static bool claim(Sandbox *sandbox, OperationRecord *record)
{
    AUTO_ERROR Error *failure = NULL;

    if (custody_is_fenced(sandbox))
        return false;
    if (record->state == OPERATION_RUNNING) {
        record->state = OPERATION_QUEUED;
        record->was_interrupted = true;
        commit_event(sandbox, record, "requeued", DB_LAZY, NULL);
    }
    record->state = OPERATION_RUNNING;
    record->started_at = clock_wall();
    if (commit_event(sandbox, record, "claimed", DB_LAZY, &failure) ||
        failure->kind != ERR_UNAVAILABLE)
        return !custody_is_fenced(sandbox);
    record->state = OPERATION_QUEUED;
    return false;
}

/* False if an outage has cut it short, and it is to be done again. */
static bool perform(Sandbox *sandbox, OperationRecord *record)
{
    AUTO_ERROR Error *failure = NULL;
    Transition transition;

    if (!claim(sandbox, record))
        return false;
    if (id_equal(sandbox->record.applied_operation, record->id)) {
        finish(sandbox, record, OPERATION_SUCCEEDED, NULL);
        return true;
    }
    if (!is_still_wanted(sandbox, record)) {
        finish(sandbox, record, OPERATION_CANCELED, NULL);
        return true;
    }
    if (!transition_find(&sandbox->record, record, &transition)) {
        refuse(sandbox, record, &failure);
    } else if (!transition.run) {
        record->already_completed = true;
        if (record->origin < ORIGIN_PRESSURE && record->action != ACTION_DELETE)
            lease_give_up(sandbox, &failure);
    } else if (isolation_allows(&sandbox->record, record, &failure)) {
        if (transition.passing != sandbox->shown)
            sandbox->admits = false;
        sandbox->shown = transition.passing;
        pthread_cond_broadcast(&sandbox->changed);

        /* Others read the queued record under the lock, so the step only adds its results. */
        pthread_mutex_unlock(&sandbox->lock);
        if (belongings_fetch(sandbox, record, &failure) &&
            transition.run(sandbox, record, &failure))
            error_clear(&failure);
        else
            guest_go_on(sandbox);
        pthread_mutex_lock(&sandbox->lock);
    }
    if (!sandbox->machine)
        capacity_release(sandbox);
    if (custody_was_cut_short(sandbox, failure))
        return false;
    finish(sandbox, record, failure ? OPERATION_FAILED : OPERATION_SUCCEEDED, failure);
    return true;
}

/* Without the lock. */
static void look_after_machine(Sandbox *sandbox)
{
    AUTO_ERROR Error *cause = NULL;

    /* The last server may have stopped halfway, or have had other authorities. */
    if (sandbox->was_adopted)
        egress_prepare(sandbox, sandbox->machine);
    sandbox->was_adopted = false;
    pthread_mutex_lock(&sandbox->lock);
    bool must_thaw = sandbox->was_fenced;
    sandbox->was_fenced = false;
    pthread_mutex_unlock(&sandbox->lock);
    if (!sandbox->machine)
        return;
    if (must_thaw && !sandbox->machine->frozen) {
        custody_await_lease(sandbox->service);
        machine_thaw(sandbox->machine, NULL);
    }
    machine_tend(sandbox->machine);
    if (!machine_has_exited(sandbox->machine))
        return;

    error_fill(&cause, ERR_INTERNAL,
               "its machine exited: the guest halted or crashed, or the VMM "
               "was killed");
    machine_explain(sandbox->machine, &cause);
    log_warning("sandbox %s: %s", sandbox->id.text, cause->text);
    /* If this cannot be recorded now, the monitor has it tried again. */
    sandbox_lose_machine(sandbox, SANDBOX_FAILED, cause->text, NULL);
}

static void *work(void *argument)
{
    AUTO_SANDBOX Sandbox *sandbox = argument;
    Service *service = sandbox->service;

    for (bool has_work = true; has_work;) {
        look_after_machine(sandbox);
        if (!service->stopping)
            custody_consider_leaving(sandbox);

        LOCK_SCOPE(&sandbox->lock);
        Operation *operation = service->stopping ? NULL : sandbox->queue;
        if (operation && perform(sandbox, &operation->record)) {
            sandbox->queue = operation->next;
            operation_record_free(&operation->record);
            free(operation);
        } else if (operation) {
            pause_before_retry(sandbox);
        }
        has_work = sandbox->has_worker =
            (sandbox->queue || sandbox->was_fenced) && !service->stopping;
        if (sandbox->has_left || (!sandbox->queue && sandbox->shown == SANDBOX_DELETED))
            registry_remove(sandbox);
        pthread_cond_broadcast(&sandbox->changed);
    }
    service->busy_workers--;
    return NULL;
}

void worker_wake(Sandbox *sandbox)
{
    if (sandbox->has_worker || sandbox->has_left)
        return;
    sandbox->service->busy_workers++;
    sandbox->has_worker = thread_start("worker", work, sandbox_hold(sandbox), NULL, NULL);
    if (sandbox->has_worker)
        return;
    /* The monitor tries again. The caller holds the sandbox too, so this is not the last. */
    sandbox->service->busy_workers--;
    sandbox->references--;
}

void worker_enqueue(Sandbox *sandbox, OperationRecord *record)
{
    Operation **last = &sandbox->queue;

    while (*last)
        last = &(*last)->next;
    *last = xcalloc(1, sizeof **last);
    (*last)->record = *record;
    *record = (OperationRecord){ 0 };
    sandbox->event_count++;
    pthread_cond_broadcast(&sandbox->changed);
    worker_wake(sandbox);
}

bool worker_submit(Sandbox *sandbox, Action action, Origin origin, Error **err)
{
    bool with_memory = action == ACTION_CHECKPOINT && isolation_saves_memory(&sandbox->record);
    AUTO_OPERATION_RECORD OperationRecord record = { .action = action,
                                                     .origin = origin,
                                                     .with_memory = with_memory };
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(sandbox->service->db, DB_LAZY, err);

    if (!transaction || !operation_prepare(sandbox, &record, err) || !db_commit(&transaction, err))
        return false;
    worker_enqueue(sandbox, &record);
    return true;
}
