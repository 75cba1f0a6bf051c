/* A sandbox's object and record, and the registry of all that are not deleted. */
#include <string.h>

#include "sandbox/core.h"
#include "sandbox/custody/inside.h"
#include "sandbox/leases.h"

Sandbox *sandbox_new(Service *service, SandboxRecord *record)
{
    Sandbox *sandbox = xcalloc(1, sizeof *sandbox);
    *sandbox = (Sandbox){
        .service = service,
        .id = record->id,
        .org_id = record->org_id,
        .audience = AUDIENCE_OF(*record),
        .references = 1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .record = *record,
        .shown = record->state,
        .last = { record->accessed_at, record->commanded_at, clock_wall() },
    };
    *record = (SandboxRecord){ 0 };
    free(sandbox->record.node);
    sandbox->record.node = service->membership ? xstrdup(service->membership->node_name) : NULL;
    return sandbox;
}

Sandbox *sandbox_hold(Sandbox *sandbox)
{
    sandbox->references++;
    return sandbox;
}

void sandbox_drop(Sandbox **sandbox)
{
    Sandbox *dropped = TAKE(*sandbox);
    if (!dropped || --dropped->references > 0)
        return;
    sandbox_record_free(&dropped->record);
    json_decref(dropped->wake_error);
    buffer_free(&dropped->samples);
    free(dropped);
}

/* How many sandboxes sort before `id`. */
static size_t position_of(const Service *service, Id id)
{
    size_t low = 0;

    for (size_t high = service->sandbox_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(service->sandboxes[middle]->id.text, id.text) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void registry_add(Sandbox *sandbox)
{
    Service *service = sandbox->service;
    LOCK_SCOPE(&service->registry_lock);
    size_t position = position_of(service, sandbox->id);

    service->sandboxes = xrealloc(service->sandboxes, service->sandbox_count + 1, sizeof(void *));
    memmove(service->sandboxes + position + 1, service->sandboxes + position,
            (service->sandbox_count++ - position) * sizeof(void *));
    service->sandboxes[position] = sandbox_hold(sandbox);
}

void registry_remove(Sandbox *sandbox)
{
    Service *service = sandbox->service;
    LOCK_SCOPE(&service->registry_lock);
    size_t position = position_of(service, sandbox->id);

    if (position == service->sandbox_count || service->sandboxes[position] != sandbox)
        return;
    sandbox_drop(&service->sandboxes[position]);
    memmove(service->sandboxes + position, service->sandboxes + position + 1,
            (--service->sandbox_count - position) * sizeof(void *));
}

Sandbox *registry_get(Service *service, Id id)
{
    LOCK_SCOPE(&service->registry_lock);
    size_t position = position_of(service, id);

    if (position == service->sandbox_count || !id_equal(service->sandboxes[position]->id, id))
        return NULL;
    return sandbox_hold(service->sandboxes[position]);
}

static bool is_deleted(Sandbox *sandbox)
{
    LOCK_SCOPE(&sandbox->lock);
    return sandbox->shown == SANDBOX_DELETED;
}

Sandbox *registry_find(Service *service, Id org_id, Id id, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_get(service, id);

    if (sandbox && id_equal(sandbox->org_id, org_id) && !is_deleted(sandbox))
        return custody_check(sandbox, err) ? TAKE(sandbox) : NULL;
    if (sandbox || !service->membership) {
        error_fill(err, ERR_NOT_FOUND, "no such sandbox");
        return NULL;
    }
    /* It may have left since the request was sent here. */
    AUTO_JSON json_t *rows = db_query(
        service->db, err, "SELECT id FROM sandboxes WHERE id = ? AND org_id = ? AND deleted_at = 0",
        DB_ID(id), DB_ID(org_id));
    if (json_array_size(rows))
        custody_has_moved(err);
    else if (rows)
        error_fill(err, ERR_NOT_FOUND, "no such sandbox");
    return NULL;
}

Sandbox *registry_before(Service *service, Id id)
{
    LOCK_SCOPE(&service->registry_lock);
    size_t position = id_is_set(id) ? position_of(service, id) : service->sandbox_count;
    return position ? sandbox_hold(service->sandboxes[position - 1]) : NULL;
}

Sandbox *registry_next(Sandbox *sandbox)
{
    AUTO_SANDBOX Sandbox *passed = sandbox;
    return registry_before(passed->service, passed->id);
}

SandboxRecord sandbox_draft(const Sandbox *sandbox)
{
    SandboxRecord draft = sandbox->record;
    members_own(sandbox_members, &draft);
    draft.accessed_at = sandbox->last.accessed_at;
    draft.commanded_at = sandbox->last.commanded_at;
    return draft;
}

bool sandbox_commit(Sandbox *sandbox, SandboxRecord *draft, DbTransaction **transaction,
                    Error **err)
{
    lease_follow(&sandbox->record, draft);
    if (!custody_check(sandbox, err) ||
        !sandbox_record_save(sandbox->service->db, draft, sandbox->service->node_id, err) ||
        !db_commit(transaction, err))
        return false;

    SandboxRecord old = sandbox->record;
    sandbox->record = *draft;
    *draft = old;
    sandbox->last.accessed_at = sandbox->record.accessed_at;
    sandbox->last.commanded_at = sandbox->record.commanded_at;
    if (old.updated_at != sandbox->record.updated_at)
        sandbox->next_look_at = 0;
    return true;
}

bool sandbox_save(Sandbox *sandbox, SandboxRecord *draft, DbDurability durability, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(sandbox->service->db, durability, err);
    return transaction && sandbox_commit(sandbox, draft, &transaction, err);
}

bool sandbox_not_running(const Sandbox *sandbox, Error **err)
{
    static const char *const remedies[SANDBOX_DELETED + 1] = {
        [SANDBOX_PAUSING] = "wake",   [SANDBOX_PAUSED] = "wake",    [SANDBOX_SUSPENDING] = "wake",
        [SANDBOX_SUSPENDED] = "wake", [SANDBOX_STOPPING] = "start", [SANDBOX_STOPPED] = "start",
    };
    const char *state = sandbox_state_names[sandbox->shown];
    const char *reason = sandbox->record.failure_reason;

    if (!custody_check(sandbox, err))
        return false;
    if (sandbox->shown == SANDBOX_DELETED)
        return error_set(err, ERR_NOT_FOUND, "the sandbox was deleted");
    error_fill(err, ERR_CONFLICT, "the sandbox is %s%s%s", state, reason ? ": " : "",
               reason ? reason : "");
    error_add_detail(err, "reason", "sandbox_not_running");
    error_add_detail(err, "state", state);
    if (remedies[sandbox->shown]) {
        AUTO_FREE char *request =
            xasprintf("POST /v1/sandboxes/sbx_%s:%s", sandbox->id.text, remedies[sandbox->shown]);
        error_add_detail(err, "wake", request);
    }
    return false;
}

void sandbox_touch(Sandbox *sandbox, Activity activity)
{
    sandbox->last.accessed_at = clock_wall();
    if (activity == ACTIVITY_COMMAND)
        sandbox->last.commanded_at = sandbox->last.accessed_at;
}
