/* Start-up: the records say what should exist, and the host is made to agree. */
#include "base/file.h"
#include "base/log.h"
#include "runtime/disk.h"
#include "sandbox/capacity.h"
#include "sandbox/custody/inside.h"
#include "sandbox/egress/inside.h"
#include "sandbox/quota/inside.h"
#include "sandbox/relay.h"
#include "sandbox/steps.h"
#include "sandbox/templates/inside.h"

static void claim(json_t *claims, Id id)
{
    json_object_set_new(claims, id.text, json_true());
}

static bool load_sandbox(const void *stored, void *context)
{
    SandboxRecord record = *(const SandboxRecord *)stored;

    members_own(sandbox_members, &record);
    AUTO_SANDBOX Sandbox *sandbox = sandbox_new(context, &record);
    registry_add(sandbox);
    return true;
}

static bool adopt(Sandbox *sandbox, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    sandbox->machine = machine_adopt(sandbox->service->runtime, sandbox->record.machine, &failure);
    if (sandbox->machine) {
        capacity_adopt(sandbox, sandbox->machine->hardware.memory_mib);
        sandbox->was_held = sandbox->was_adopted = true;
        sandbox->fairness.machine = sandbox->record.machine;
        egress_attach(sandbox);
        guest_go_on(sandbox);
        return true;
    }
    /* Neither of these says anything against the machine, so it is not given up for them. */
    if (failure->kind == ERR_PRECONDITION || failure->kind == ERR_CAPACITY)
        return error_move(err, &failure);
    /* Nor does a launcher that has gone, as it has when the server is stopping: then this fails. */
    if (!machine_end(sandbox->service->runtime, sandbox->record.machine, err))
        return false;

    AUTO_FREE char *reason =
        failure->kind == ERR_NOT_FOUND
            ? xstrdup(
                  "its machine ended while the server was down, as it does when the host reboots")
            : xasprintf("its machine could not be taken back: %s", failure->text);
    log_warning("sandbox %s is stopped: %s", sandbox->id.text, reason);
    return sandbox_lose_machine(sandbox, SANDBOX_STOPPED, reason, err);
}

/* With the lock. */
static void recover_commands(Sandbox *sandbox)
{
    commands_reconcile(sandbox, sandbox->record.failure_reason);
    charge_kept_output(sandbox);
}

static bool recover_sandbox(Sandbox *sandbox, Error **err)
{
    pthread_mutex_lock(&sandbox->lock);
    recover_commands(sandbox);
    charge_settle(sandbox, NULL);
    pthread_mutex_unlock(&sandbox->lock);

    SandboxState state = sandbox->record.state;
    return (state != SANDBOX_RUNNING && state != SANDBOX_PAUSED) || adopt(sandbox, err) ||
           error_wrap(err, "sandbox %s", sandbox->id.text);
}

typedef bool Remover(Service *service, Id id, Error **err);

static bool remove_machine(Service *service, Id id, Error **err)
{
    return machine_end(service->runtime, id, err);
}

static bool remove_snapshot(Service *service, Id id, Error **err)
{
    return snapshot_remove(service->runtime, id, err);
}

static bool remove_disk(Service *service, Id id, Error **err)
{
    return disk_remove(service->runtime, id, err);
}

static bool remove_journals(Service *service, Id id, Error **err)
{
    return tree_remove(service->journals_dir, id.text, err);
}

static bool sweep(Service *service, int dir, const json_t *claims, Remover *remove, Error **err)
{
    AUTO_NAMES char **names = dir_list(dir, ".", err);

    for (char **name = names; name && *name; name++) {
        AUTO_ERROR Error *failure = NULL;
        Id id = id_of(*name);
        if (id_is_set(id) && !json_object_get(claims, id.text) && !remove(service, id, &failure))
            log_warning("remove leftover %s: %s", id.text, failure->text);
    }
    return names != NULL;
}

static bool claim_files(const void *stored, void *files)
{
    const SandboxRecord *record = stored;

    claim(files, record->id);
    claim(files, record->disk);
    claim(files, record->suspension);
    return true;
}

static bool sweep_all(Service *service, Error **err)
{
    const Runtime *runtime = service->runtime;
    AUTO_JSON json_t *machines = json_object();
    AUTO_JSON json_t *files = json_object();
    AUTO_JSON json_t *snapshots = db_query(
        service->db, err, "SELECT id FROM snapshots UNION ALL SELECT snapshot_id FROM shapes");
    if (!snapshots)
        return false;

    for (size_t i = 0; i < json_array_size(snapshots); i++)
        claim(files, json_get_id(json_array_get(snapshots, i), "id"));
    for (size_t i = 0; i < service->sandbox_count; i++) {
        claim(machines, service->sandboxes[i]->record.machine);
        claim_files(&service->sandboxes[i]->record, files);
    }
    if (!records_visit(sandbox_members, sizeof(SandboxRecord), archive_stranded(service, err),
                       claim_files, files, err))
        return false;
    return sweep(service, service->jails_dir, machines, remove_machine, err) &&
           sweep(service, runtime->machines_dir, machines, remove_machine, err) &&
           sweep(service, runtime->snapshots_dir, files, remove_snapshot, err) &&
           sweep(service, runtime->config.disks_dir, files, remove_disk, err) &&
           sweep(service, service->journals_dir, files, remove_journals, err);
}

static bool requeue(const void *stored, void *sandbox)
{
    OperationRecord record = *(const OperationRecord *)stored;

    members_own(operation_members, &record);
    worker_enqueue(sandbox, &record);
    return true;
}

static json_t *open_operations(const Sandbox *sandbox, Error **err)
{
    return db_query(sandbox->service->db, err,
                    "SELECT doc FROM operations WHERE sandbox_id = ? AND is_open = 1 ORDER BY id",
                    DB_ID(sandbox->id));
}

/* Under one hold of the lock, so that the worker sees all of them. */
static bool requeue_all(Service *service, Id id, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_get(service, id);
    if (!sandbox)
        return true;

    LOCK_SCOPE(&sandbox->lock);
    return records_visit(operation_members, sizeof(OperationRecord), open_operations(sandbox, err),
                         requeue, sandbox, err);
}

bool recovery_take_up(Sandbox *sandbox, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft(sandbox);
    AUTO_JSON json_t *operations = open_operations(sandbox, err);

    if (!operations || !sandbox_save(sandbox, &draft, DB_DURABLE, err))
        return false;
    if (sandbox->record.state != SANDBOX_CREATING)
        recover_commands(sandbox);
    sandbox->has_just_arrived = true;
    registry_add(sandbox);
    if (!records_visit(operation_members, sizeof(OperationRecord), TAKE(operations), requeue,
                       sandbox, err))
        return false;
    if (sandbox->record.state != SANDBOX_CREATING)
        charge_settle(sandbox, NULL);
    /* The build that it was for has ended with its node. */
    return !id_equal(sandbox->org_id, BUILDERS) ||
           worker_submit(sandbox, ACTION_DELETE, ORIGIN_REQUEST, err);
}

bool recovery_run(Service *service, Error **err)
{
    const Membership *membership = service->membership;
    /* A deleted one is needed too if the crash came before its operations had ended. */
    json_t *rows = db_query(
        service->db, err,
        "SELECT id, doc FROM sandboxes WHERE node_id = ?1 AND deleted_at = 0 AND is_arriving = 0 "
        "UNION ALL SELECT id, doc FROM sandboxes WHERE id IN "
        "(SELECT sandbox_id FROM operations WHERE is_open = 1) "
        "AND node_id = ?1 AND deleted_at > 0 AND is_arriving = 0 ORDER BY id",
        DB_TEXT(service->node_id.text));
    if (!records_visit(sandbox_members, sizeof(SandboxRecord), rows, load_sandbox, service, err) ||
        !sweep_all(service, err) || (membership && !membership->unfence(membership->context, err)))
        return false;
    for (size_t i = 0; i < service->sandbox_count; i++) {
        if (!recover_sandbox(service->sandboxes[i], err))
            return false;
    }

    AUTO_JSON json_t *busy =
        db_query(service->db, err, "SELECT DISTINCT sandbox_id FROM operations WHERE is_open = 1");
    for (size_t i = 0; i < json_array_size(busy); i++) {
        if (!requeue_all(service, json_get_id(json_array_get(busy, i), "sandbox_id"), err))
            return false;
    }
    return busy != NULL;
}
