#include "runtime/disk.h"
#include "sandbox/custody/inside.h"
#include "sandbox/egress/inside.h"
#include "sandbox/pool.h"
#include "sandbox/quota/inside.h"
#include "sandbox/sandboxes.h"
#include "sandbox/snapshots.h"
#include "sandbox/templates/inside.h"

/* What runs on another node is waited for by asking, so that no node hears of everything. */
#define LEAST_POLL (2 * MILLISECOND)
#define MOST_POLL (100 * MILLISECOND)

/* Sets *replayed, and then `out` too, if this request was accepted before. */
static bool find_replay(Service *service, const Idempotency *idempotency, bool *replayed,
                        Accepted *out, Error **err)
{
    AUTO_JSON json_t *earlier = NULL;

    if (!idempotency_find(service->db, idempotency, &earlier, err))
        return false;
    *replayed = earlier != NULL;
    *out = (Accepted){ json_get_id(earlier, "operation_id"), json_get_id(earlier, "sandbox_id") };
    return true;
}

static bool save_new(Sandbox *sandbox, Error **err)
{
    const SandboxRecord *record = &sandbox->record;

    return charge_sandbox(sandbox, true, record->vcpus, record->memory_mib, err) &&
           sandbox_record_save(sandbox->service->db, record, sandbox->service->node_id, err);
}

/* With the lock. A new sandbox may go to another `node` at once. */
static bool accept_operation(Sandbox *sandbox, const OperationRecord *wanted, Id node,
                             const Idempotency *idempotency, Accepted *out, Error **err)
{
    Db *db = sandbox->service->db;
    AUTO_OPERATION_RECORD OperationRecord record = *wanted;
    members_own(operation_members, &record);

    bool is_new = record.action == ACTION_CREATE; /* which operations_create syncs */
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, is_new ? DB_LAZY : DB_DURABLE, err);
    if (!transaction || (is_new && !save_new(sandbox, err)) ||
        !operation_prepare(sandbox, &record, err) ||
        (id_is_set(node) && !custody_assign(sandbox->service, sandbox->id, node, err)))
        return false;

    AUTO_JSON json_t *result = json_pack("{so so}", "operation_id", json_id("", record.id),
                                         "sandbox_id", json_id("", sandbox->id));
    if (!idempotency_save(db, idempotency, result, err) || !db_commit(&transaction, err))
        return false;
    *out = (Accepted){ record.id, sandbox->id };
    if (id_is_set(node))
        return true;
    if (is_new)
        registry_add(sandbox);
    worker_enqueue(sandbox, &record);
    return true;
}

static SandboxRecord first_record(const Service *service, const SandboxRecord *wanted)
{
    const Shape *usual = pool_shape(service->pool);
    SandboxRecord record = *wanted;

    members_own(sandbox_members, &record);
    record.id = id_new();
    record.state = SANDBOX_CREATING;
    record.vcpus = record.asked_vcpus ? record.asked_vcpus : usual->vcpus;
    record.memory_mib = record.asked_memory_mib ? record.asked_memory_mib : usual->memory_mib;
    record.disk_mib =
        record.asked_disk_mib ? MAX_OF(record.asked_disk_mib, DISK_MIB_MIN) : DEFAULT_DISK_MIB;
    record.created_at = record.updated_at = record.accessed_at = record.commanded_at = clock_wall();
    return record;
}

/* Held. If there is none, it is the operation that fails. A build names its own by the digest. */
static const Template *find_template(Service *service, const SandboxRecord *wanted)
{
    TemplateReference reference;

    if (wanted->template_digest)
        return library_hold(service, wanted->template_digest, NULL);
    return wanted->template && template_reference_parse(wanted->template, &reference, NULL)
               ? library_resolve(service, wanted->org_id, &reference, NULL)
               : NULL;
}

/* Its step checks these, but the quota must not be asked for another size meanwhile. */
static void expect_size(Service *service, const char *snapshot_name, SandboxRecord *record)
{
    AUTO_SNAPSHOT_RECORD SnapshotRecord source = { 0 };

    if (!snapshots_find(service, AUDIENCE_OF(*record), (Id){ 0 }, snapshot_name, &source, NULL))
        return;
    record->vcpus = record->asked_vcpus ? record->vcpus : source.vcpus;
    record->memory_mib = record->asked_memory_mib ? record->memory_mib : source.memory_mib;
    record->disk_mib = record->asked_disk_mib ? record->disk_mib : source.disk_mib;
}

static bool accept_sandbox(Service *service, SandboxRecord *first, const OperationRecord *how,
                           Id node, const Idempotency *idempotency, Accepted *out, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = sandbox_new(service, first);
    SandboxRecord *record = &sandbox->record;

    LOCK_SCOPE(&sandbox->lock);
    return egress_furnish(service, record, how->profile_choice, err) &&
           credentials_check(service, sandbox_record_owner(record), record->network_policy, err) &&
           accept_operation(sandbox, how, node, idempotency, out, err);
}

static bool accept_create(Service *service, const SandboxRecord *wanted, const OperationRecord *how,
                          const Idempotency *idempotency, Accepted *out, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = first_record(service, wanted);
    const Template *template = find_template(service, wanted);
    Id node;

    if (template)
        defaults_apply(service, template, &record);
    if (how->snapshot_name)
        expect_size(service, how->snapshot_name, &record);
    bool is_placed = custody_place(service, &record, how, &node, err);
    /* Each node has its own build of a built-in template. */
    if (id_is_set(node) && template && custody_names_builtin(wanted->template))
        free(TAKE(record.template_digest));
    bool is_accepted =
        is_placed && accept_sandbox(service, &record, how, node, idempotency, out, err);
    library_release(service, template);
    return is_accepted;
}

static bool create_once(Service *service, const SandboxRecord *wanted, const OperationRecord *how,
                        const Idempotency *idempotency, Accepted *out, Error **err)
{
    LOCK_SCOPE(&service->creation_lock);
    AUTO_ERROR Error *failure = NULL;
    bool replayed;

    if (!find_replay(service, idempotency, &replayed, out, err))
        return false;
    if (replayed || accept_create(service, wanted, how, idempotency, out, &failure))
        return true;
    /* Its twin may have come first on another node. */
    return find_replay(service, idempotency, &replayed, out, err) &&
           (replayed || error_move(err, &failure));
}

/* The sync comes last, beside the step and other creates. The step harms nothing that exists, and
 * after a power cut no record claims what it made. */
bool operations_create(Service *service, const SandboxRecord *wanted, const OperationRecord *how,
                       const Idempotency *idempotency, Accepted *out, Error **err)
{
    if (!create_once(service, wanted, how, idempotency, out, err))
        return false;
    db_sync(service->db);
    return true;
}

static bool has_room(const Sandbox *sandbox, Action action, Error **err)
{
    size_t queued = 0;
    bool will_be_deleted = false;

    if (sandbox->shown == SANDBOX_DELETED)
        return error_set(err, ERR_NOT_FOUND, "no such sandbox");
    for (const Operation *operation = sandbox->queue; operation; operation = operation->next) {
        queued++;
        will_be_deleted |= operation->record.action == ACTION_DELETE;
    }
    return queued < QUEUED_OPERATIONS_MAX || (action == ACTION_DELETE && !will_be_deleted) ||
           error_set(err, ERR_RATE_LIMITED, "%d operations are already waiting on this sandbox",
                     QUEUED_OPERATIONS_MAX);
}

bool operations_submit(Service *service, const OperationRecord *wanted,
                       const Idempotency *idempotency, Accepted *out, Error **err)
{
    AUTO_ERROR Error *absence = NULL;
    AUTO_SANDBOX Sandbox *sandbox =
        registry_find(service, wanted->org_id, wanted->sandbox_id, &absence);
    bool replayed;

    if (!sandbox)
        return find_replay(service, idempotency, &replayed, out, err) &&
               (replayed || error_move(err, &absence));

    /* Twins name the same sandbox, so its lock puts them in order. */
    LOCK_SCOPE(&sandbox->lock);
    return find_replay(service, idempotency, &replayed, out, err) &&
           (replayed ||
            (has_room(sandbox, wanted->action, err) && charge_foresee(sandbox, wanted, err) &&
             credentials_check(service, wanted->org_id, wanted->network_policy, err) &&
             accept_operation(sandbox, wanted, (Id){ 0 }, idempotency, out, err)));
}

static bool read_operation(Service *service, Id org_id, Id id, OperationRecord *out, Error **err)
{
    operation_record_free(out);
    *out = (OperationRecord){ 0 };
    json_t *row = db_row(service->db, err, "SELECT doc FROM operations WHERE id = ? AND org_id = ?",
                         DB_ID(id), DB_ID(org_id));
    return record_from_row(operation_members, row, "operation", out, err);
}

static bool is_queued(const Sandbox *sandbox, Id id)
{
    const Operation *operation = sandbox->queue;
    while (operation && !id_equal(operation->record.id, id))
        operation = operation->next;
    return operation != NULL;
}

/* False where there was nothing to wait for. */
static bool await_here(Service *service, Id sandbox_id, Id id, int64_t deadline)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_get(service, sandbox_id);
    if (!sandbox)
        return false;

    LOCK_SCOPE(&sandbox->lock);
    bool was_queued = is_queued(sandbox, id);
    while (is_queued(sandbox, id) && cond_wait_until(&sandbox->changed, &sandbox->lock, deadline))
        continue;
    return was_queued;
}

bool operations_get(Service *service, Id org_id, Id id, int64_t deadline, OperationRecord *out,
                    Error **err)
{
    if (!read_operation(service, org_id, id, out, err))
        return false;
    if (!deadline || operation_has_ended(out))
        return true;

    for (int64_t pause = LEAST_POLL;; pause = MIN_OF(pause + pause / 4, MOST_POLL)) {
        if (!await_here(service, out->sandbox_id, id, deadline) && service->membership)
            clock_sleep(MIN_OF(pause, MAX_OF(deadline - clock_monotonic(), 0)));
        if (!read_operation(service, org_id, id, out, err))
            return false;
        if (operation_has_ended(out) || !service->membership || clock_monotonic() >= deadline)
            return true;
    }
}

bool operations_list(Service *service, Id org_id, Id sandbox_id, size_t limit, RecordVisitor *visit,
                     void *context, Error **err)
{
    json_t *rows = db_query(
        service->db, err,
        "SELECT id FROM operations WHERE sandbox_id = ? AND org_id = ? ORDER BY id DESC LIMIT ?",
        DB_ID(sandbox_id), DB_ID(org_id), DB_INT((int64_t)limit));
    return records_visit_ids(service->db, "SELECT doc FROM operations WHERE id = ?",
                             operation_members, sizeof(OperationRecord), rows, visit, context, err);
}

static json_t *read_events(Service *service, Id sandbox_id, Id operation_id, int64_t after,
                           size_t limit, Error **err)
{
    if (id_is_set(operation_id))
        return db_query(service->db, err,
                        "SELECT * FROM operation_events WHERE operation_id = ? AND sequence > ? "
                        "ORDER BY sequence LIMIT ?",
                        DB_ID(operation_id), DB_INT(after), DB_INT((int64_t)limit));
    return db_query(service->db, err,
                    "SELECT * FROM operation_events WHERE sandbox_id = ? AND position > ? "
                    "ORDER BY position LIMIT ?",
                    DB_ID(sandbox_id), DB_INT(after), DB_INT((int64_t)limit));
}

json_t *operations_events(Service *service, Id sandbox_id, Id operation_id, int64_t after,
                          size_t limit, int64_t deadline, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_get(service, sandbox_id);
    if (!sandbox && deadline && service->membership)
        clock_sleep(MOST_POLL);
    if (!sandbox)
        return read_events(service, sandbox_id, operation_id, after, limit, err);

    LOCK_SCOPE(&sandbox->lock);
    AUTO_JSON json_t *rows = read_events(service, sandbox_id, operation_id, after, limit, err);
    uint64_t seen = sandbox->event_count;
    if (!rows || json_array_size(rows))
        return TAKE(rows);
    while (sandbox->event_count == seen) {
        if (!cond_wait_until(&sandbox->changed, &sandbox->lock, deadline))
            return TAKE(rows);
    }
    return read_events(service, sandbox_id, operation_id, after, limit, err);
}
