#include "sandbox/sandboxes.h"

#include "sandbox/isolation.h"
#include "sandbox/leases.h"
#include "sandbox/relay.h"
#include "sandbox/templates/inside.h"

void sandbox_view_free(SandboxView *view)
{
    sandbox_record_free(&view->record);
}

static int64_t next_deadline(const SandboxRecord *record, LastActivity last)
{
    Policy policy;
    Action action;

    isolation_policy(record, &policy);
    if (policy.lease.timeout)
        return lease_next(record, &policy.lease, 0, &action);
    /* One that is still being created will run, and its clock is already going. */
    SandboxState state = record->state == SANDBOX_CREATING ? SANDBOX_RUNNING : record->state;
    return policy_next(&policy, state, last, 0, &action);
}

static SandboxView view_of(Sandbox *sandbox)
{
    LOCK_SCOPE(&sandbox->lock);
    SandboxView view = { sandbox_draft(sandbox), next_deadline(&sandbox->record, sandbox->last) };

    view.record.state = sandbox->shown;
    return view;
}

static bool view_from_doc(const json_t *doc, SandboxView *out, Error **err)
{
    const SandboxRecord *record = &out->record;

    if (!members_from_json(sandbox_members, doc, &out->record, err))
        return false;
    out->expires_at = next_deadline(
        record, (LastActivity){ record->accessed_at, record->commanded_at, record->accessed_at });
    return true;
}

/* Only its own node knows of a passing state. */
static bool view_here(Service *service, Id id, SandboxView *out)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_get(service, id);

    if (!sandbox || sandbox->has_left)
        return false;
    *out = view_of(sandbox);
    return true;
}

bool sandboxes_get(Service *service, Id org_id, Id id, SandboxView *out, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };

    if (!view_here(service, id, &view)) {
        AUTO_JSON json_t *rows =
            db_query(service->db, err, "SELECT doc FROM sandboxes WHERE id = ? AND deleted_at = 0",
                     DB_ID(id));
        const json_t *doc = json_object_get(json_array_get(rows, 0), "doc");
        if (!rows || (doc && !view_from_doc(doc, &view, err)))
            return false;
    }
    if (!id_is_set(org_id) || !id_equal(view.record.org_id, org_id) ||
        view.record.state == SANDBOX_DELETED)
        return error_set(err, ERR_NOT_FOUND, "no such sandbox");
    *out = view;
    view = (SandboxView){ 0 };
    return true;
}

bool sandboxes_find_owner(Service *service, Id id, Id *org_id)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_get(service, id);
    AUTO_JSON json_t *row =
        sandbox ? NULL
                : db_row(service->db, NULL,
                         "SELECT org_id FROM sandboxes WHERE id = ? AND deleted_at = 0", DB_ID(id));

    if (sandbox || row)
        *org_id = sandbox ? sandbox->org_id : json_get_id(row, "org_id");
    return sandbox || row;
}

Id sandboxes_search(Service *service, bool (*fits)(Id id, void *context), void *context)
{
    FOR_EACH_SANDBOX (service, sandbox) {
        if (fits(sandbox->id, context))
            return sandbox->id;
    }
    AUTO_JSON json_t *rows =
        service->membership
            ? db_query(
                  service->db, NULL,
                  "SELECT id FROM sandboxes WHERE deleted_at = 0 AND node_id <> ? ORDER BY id DESC",
                  DB_ID(service->node_id))
            : NULL;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        Id id = json_get_id(json_array_get(rows, i), "id");
        if (fits(id, context))
            return id;
    }
    return (Id){ 0 };
}

json_t *sandboxes_environment(Service *service, const SandboxRecord *record)
{
    const Template *template = library_hold(service, record->template_digest, NULL);
    json_t *variables = relay_environment(service, template, record);

    library_release(service, template);
    return variables;
}

bool sandboxes_recall(Service *service, Id org_id, Id id, SandboxView *out, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    if (sandboxes_get(service, org_id, id, out, &failure) || failure->kind != ERR_NOT_FOUND)
        return !failure || error_move(err, &failure);
    int64_t oldest = MAX_OF(clock_wall() - service->settings.record_retention, 0);
    json_t *row = db_row(service->db, err,
                         "SELECT doc FROM sandboxes WHERE id = ? AND org_id = ? AND deleted_at > ?",
                         DB_ID(id), DB_ID(org_id), DB_INT(oldest));
    return record_from_row(sandbox_members, row, "sandbox", &out->record, err);
}

bool sandboxes_is_hidden(Service *service, Audience audience, Id id, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_get(service, id);
    AUTO_SANDBOX_RECORD SandboxRecord record = { 0 };
    AUTO_ERROR Error *failure = NULL;

    if (sandbox)
        return id_equal(sandbox->org_id, audience.org_id) &&
               !id_equal(sandbox->audience.owner_id, audience.owner_id);
    json_t *row =
        db_row(service->db, &failure, "SELECT doc FROM sandboxes WHERE id = ? AND org_id = ?",
               DB_ID(id), DB_ID(audience.org_id));
    if (record_from_row(sandbox_members, row, "sandbox", &record, &failure))
        return !id_equal(record.owner_id, audience.owner_id);
    if (failure->kind == ERR_NOT_FOUND)
        return false;
    error_move(err, &failure);
    return true;
}

/* Leaves `out` empty for one that the search has ruled out. */
static bool view_of_row(Service *service, const json_t *row, SandboxView *out, Error **err)
{
    const char *stored = json_get_text(row, "stored");

    if (view_here(service, json_get_id(row, "id"), out) || !stored)
        return true;
    AUTO_JSON json_t *doc = json_loads(stored, JSON_ALLOW_NUL, NULL);
    return view_from_doc(doc, out, err);
}

bool sandboxes_list(Service *service, SandboxSearch search, RecordVisitor *visit, void *context,
                    Error **err)
{
    for (bool is_last = false; !is_last;) {
        AUTO_JSON json_t *rows = search_read_page(service->db, &search, &is_last, err);
        if (!rows)
            return false;
        for (size_t i = 0; i < json_array_size(rows); i++) {
            AUTO_SANDBOX_VIEW SandboxView view = { 0 };
            search.past = json_get_id(json_array_get(rows, i), "id");
            if (!view_of_row(service, json_array_get(rows, i), &view, err))
                return false;
            if (id_is_set(view.record.id) && view.record.state != SANDBOX_DELETED &&
                !visit(&view, context))
                return true;
        }
    }
    return true;
}

/* With the lock. */
static json_t *change_timeout(Sandbox *sandbox, int64_t timeout, const Idempotency *idempotency,
                              Error **err)
{
    Db *db = sandbox->service->db;
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft(sandbox);
    Policy policy;

    isolation_policy(&draft, &policy);
    bool is_leased = policy.lease.timeout && lease_is_running(&draft);
    if (!is_leased && !policy_simple_stage(&policy)) {
        error_fill(err, ERR_PRECONDITION,
                   "the sandbox's policy is not one suspend or delete after no access");
        return NULL;
    }
    if (sandbox->shown >= SANDBOX_DELETING) {
        sandbox_not_running(sandbox, err);
        return NULL;
    }
    draft.updated_at = draft.accessed_at = clock_wall();
    if (is_leased) {
        draft.ends_at = time_add(draft.updated_at, timeout);
    } else {
        policy.stages[0].after = timeout;
        json_decref(draft.policy);
        draft.policy = policy_to_json(&policy);
    }

    int64_t expires_at = next_deadline(&draft, (LastActivity){ .accessed_at = draft.accessed_at });
    AUTO_JSON json_t *result =
        json_pack("{sI sI}", "timeout", (json_int_t)timeout, "expires_at", (json_int_t)expires_at);
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_DURABLE, err);
    if (transaction && idempotency_save(db, idempotency, result, err) &&
        sandbox_commit(sandbox, &draft, &transaction, err))
        return TAKE(result);
    return NULL;
}

json_t *sandboxes_set_timeout(Service *service, Id org_id, Id id, int64_t timeout,
                              const Idempotency *idempotency, Error **err)
{
    AUTO_ERROR Error *absence = NULL;
    AUTO_SANDBOX Sandbox *sandbox = registry_find(service, org_id, id, &absence);
    json_t *earlier = NULL;

    if (!sandbox) {
        if (idempotency_find(service->db, idempotency, &earlier, err) && !earlier)
            error_move(err, &absence);
        return earlier;
    }
    LOCK_SCOPE(&sandbox->lock);
    if (!idempotency_find(service->db, idempotency, &earlier, err) || earlier)
        return earlier;
    return change_timeout(sandbox, timeout, idempotency, err);
}

static bool find_machine(Sandbox *sandbox, Id *machine, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    *machine = sandbox->record.machine;
    return (id_is_set(*machine) && sandbox->shown < SANDBOX_DELETING) ||
           sandbox_not_running(sandbox, err);
}

bool sandboxes_usage(Service *service, Id org_id, Id id, JailUsage *out, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_find(service, org_id, id, err);
    Id machine;

    if (!sandbox || !find_machine(sandbox, &machine, err))
        return false;
    if (launcher_usage(service->runtime->config.launcher, machine, out, NULL) &&
        out->memory_current >= 0)
        return true;
    return find_machine(sandbox, &machine, err) &&
           error_set(err, ERR_CONFLICT, "the sandbox's machine cannot be measured right now");
}
