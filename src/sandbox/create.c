/* The first step of a sandbox, from a template or from a snapshot. */
#include "base/log.h"
#include "runtime/disk.h"
#include "sandbox/custody/inside.h"
#include "sandbox/egress/inside.h"
#include "sandbox/isolation.h"
#include "sandbox/snapshots.h"
#include "sandbox/steps.h"
#include "sandbox/templates/inside.h"
#include "sandbox/vault/vault.h"

static bool choose_runtime(Sandbox *sandbox, const OperationRecord *operation,
                           const Snapshot *source, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    SandboxRecord *record = &sandbox->record;

    free(record->asked_runtime);
    record->asked_runtime = xstrdup(isolation_choose(sandbox->service->runtime, operation->runtime,
                                                     source, record->policy, err));
    return record->asked_runtime != NULL;
}

/* It was looked up when the create was accepted, and this finds the words for a miss. */
static bool check_template(Sandbox *sandbox, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    SandboxRecord *record = &sandbox->record;
    TemplateReference reference;

    if (record->template_digest)
        return true;
    const Template *template =
        template_reference_parse(record->template, &reference, err)
            ? library_resolve(sandbox->service, record->org_id, &reference, err)
            : NULL;
    bool is_builtin = template && library_is_builtin(reference.name);
    if (is_builtin)
        defaults_apply(sandbox->service, template, record);
    else if (template)
        template_refuse_release(&reference, err);
    library_release(sandbox->service, template);
    return is_builtin;
}

static bool create_from_template(Sandbox *sandbox, const OperationRecord *operation, Error **err)
{
    if (!choose_runtime(sandbox, operation, NULL, err) || !check_template(sandbox, err))
        return false;
    AUTO_MACHINE Machine *machine = bring_up_fresh(sandbox, (Id){ 0 }, err);
    Settlement change = { .state = SANDBOX_RUNNING, .machine = &machine };
    return machine && egress_set_up(sandbox, machine, err) &&
           sandbox_settle(sandbox, operation, &change, err);
}

static bool check_size(const char *name, int64_t asked, int64_t saved, Error **err)
{
    return !asked || asked == saved ||
           error_set(err, ERR_PRECONDITION,
                     "resources.%s must be the snapshot's, %lld, or left out", name,
                     (long long)saved);
}

/* These reach the database with the commit that makes the sandbox run. */
static bool take_after(Sandbox *sandbox, const SnapshotRecord *source, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    SandboxRecord *record = &sandbox->record;

    if (!check_size("disk_mib", record->asked_disk_mib ? record->disk_mib : 0, source->disk_mib,
                    err) ||
        (source->has_memory &&
         (!check_size("vcpu", record->asked_vcpus, source->vcpus, err) ||
          !check_size("memory_mib", record->asked_memory_mib, source->memory_mib, err))))
        return false;
    record->vcpus = source->vcpus;
    record->memory_mib = source->memory_mib;
    record->disk_mib = source->disk_mib;
    free(record->template);
    record->template = xstrdup(source->template);

    json_t *env = source->env ? json_copy(source->env) : json_object();
    json_object_update(env, record->env);
    json_decref(record->env);
    record->env = env;
    return true;
}

static bool create_from_snapshot(Sandbox *sandbox, const OperationRecord *operation, Error **err)
{
    AUTO_PINNED PinnedSnapshot source = { 0 };

    if (!snapshots_pin(sandbox->service, sandbox->audience, (Id){ 0 }, operation->snapshot_name,
                       &source, err) ||
        !choose_runtime(sandbox, operation, &source.snapshot, err) ||
        !take_after(sandbox, &source.record, err))
        return false;
    AUTO_MACHINE Machine *machine =
        bring_up_saved(sandbox, &source.snapshot, SNAPSHOT_UNVERIFIED, RENEW_IDENTITY, err);
    Settlement change = { .state = SANDBOX_RUNNING,
                          .machine = &machine,
                          .inherited = source.record.commands };
    /* The build that took the snapshot may have had other profiles. */
    return machine &&
           (!id_equal(sandbox->org_id, BUILDERS) || egress_set_up(sandbox, machine, err)) &&
           sandbox_settle(sandbox, operation, &change, err);
}

static bool create_from_fork(Sandbox *sandbox, const OperationRecord *operation, Error **err)
{
    AUTO_SNAPSHOT Snapshot source = { 0 };

    if (!vault_fetch_snapshot(sandbox->service, operation->forked_from, err) ||
        !snapshot_open(sandbox->service->runtime, operation->forked_from, &source, err))
        return false;
    AUTO_MACHINE Machine *machine =
        bring_up_saved(sandbox, &source, SNAPSHOT_VERIFIED, RENEW_IDENTITY, err);
    Settlement change = { .state = SANDBOX_RUNNING,
                          .machine = &machine,
                          .inherited = operation->commands };
    return machine && sandbox_settle(sandbox, operation, &change, err);
}

bool step_create(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    if (id_is_set(operation->forked_from) ? create_from_fork(sandbox, operation, err)
        : operation->snapshot_name        ? create_from_snapshot(sandbox, operation, err)
                                          : create_from_template(sandbox, operation, err))
        return true;
    pthread_mutex_lock(&sandbox->lock);
    bool is_done_again = custody_was_cut_short(sandbox, *err);
    pthread_mutex_unlock(&sandbox->lock);
    if (is_done_again)
        return false;

    Settlement change = { .state = SANDBOX_FAILED,
                          .failure_reason = (*err)->text,
                          .processes_gone = (*err)->text };
    while (!sandbox_settle(sandbox, NULL, &change, NULL))
        clock_sleep(200 * MILLISECOND); /* the disk is full */

    LOCK_SCOPE(&sandbox->lock);
    if (operation->is_discarded_on_failure)
        worker_submit(sandbox, ACTION_DELETE, ORIGIN_REQUEST, NULL);
    return false;
}
