/* Stopping, going on, and changing the machine under a sandbox. */
#include "base/log.h"
#include "runtime/disk.h"
#include "sandbox/capacity.h"
#include "sandbox/custody/inside.h"
#include "sandbox/egress/inside.h"
#include "sandbox/ports.h"
#include "sandbox/quota/inside.h"
#include "sandbox/relay.h"
#include "sandbox/steps.h"
#include "sandbox/vault/vault.h"

/* A guest that does not cooperate is frozen all the same. */
#define HOLD_TIME (10 * SECOND)
#define FLUSH_TIME (30 * SECOND)

void guest_close_link(Sandbox *sandbox)
{
    pthread_mutex_lock(&sandbox->lock);
    sandbox->admits = false;
    sandbox->link = NULL;
    pthread_mutex_unlock(&sandbox->lock);
    if (sandbox->machine)
        guest_link_close(TAKE(sandbox->machine->link));
}

static bool flush(Machine *machine, unsigned how, Error **err)
{
    /* User code stays held, so a paused sandbox's processes do not see this. */
    return (!machine->frozen || machine_thaw(machine, err)) &&
           machine_flush(machine, how & STILL_UNLINKED, deadline_in(FLUSH_TIME), err);
}

bool guest_stand_still(Sandbox *sandbox, unsigned how, Error **err)
{
    Machine *machine = sandbox->machine;
    AUTO_ERROR Error *failure = NULL;

    pthread_mutex_lock(&sandbox->lock);
    sandbox->admits = false;
    sandbox->was_held = true;
    pthread_mutex_unlock(&sandbox->lock);

    if (!machine->frozen && !machine_call_until(machine, (LinkMessage){ .type = LINK_HOLD },
                                                deadline_in(HOLD_TIME), &failure))
        log_warning("sandbox %s: hold its processes: %s", sandbox->id.text, failure->text);
    if ((how & STILL_FLUSHED) && !flush(machine, how, &failure) && !(how & STILL_MAY_SKIP)) {
        error_prefix(&failure, "flush the guest's disk");
        return error_move(err, &failure);
    }
    if (how & STILL_UNLINKED)
        guest_close_link(sandbox);
    return machine_freeze(machine, err);
}

void guest_admit(Sandbox *sandbox)
{
    LOCK_SCOPE(&sandbox->lock);
    sandbox->admits = true;
    sandbox->shown = sandbox->record.state; /* whoever got in must not read "restoring" later */
    relay_attach(sandbox);
    pthread_cond_broadcast(&sandbox->changed);
}

static SandboxState recorded_state(Sandbox *sandbox)
{
    LOCK_SCOPE(&sandbox->lock);
    return sandbox->record.state;
}

void guest_go_on(Sandbox *sandbox)
{
    Machine *machine = sandbox->machine;
    AUTO_ERROR Error *failure = NULL;

    if (!machine || sandbox->admits || machine_has_exited(machine))
        return;
    custody_await_lease(sandbox->service);
    if (recorded_state(sandbox) != SANDBOX_RUNNING)
        machine_freeze(machine, &failure);
    else if (machine_thaw(machine, &failure))
        guest_admit(sandbox);
    if (!failure)
        return;

    /* Better reported as lost, with its disk, than shown in a state that it is not in. */
    log_error("sandbox %s: its VMM is out of control: %s", sandbox->id.text, failure->text);
    launcher_end(sandbox->service->runtime->config.launcher, machine->id, NULL);
}

SandboxRecord sandbox_draft_for(const Sandbox *sandbox, const OperationRecord *operation)
{
    SandboxRecord draft = sandbox_draft(sandbox);
    draft.updated_at = clock_wall();
    if (operation)
        draft.applied_operation = operation->id;
    if (operation && operation->lease)
        draft.ends_at = time_add(draft.updated_at, operation->lease);
    return draft;
}

static void replace_text(char **member, const char *text)
{
    char *copy = xstrdup(text);
    free(*member);
    *member = copy;
}

static void describe_machine(SandboxRecord *draft, const Machine *machine)
{
    const Hardware *hardware = &machine->hardware;

    draft->machine = draft->disk = machine->id;
    draft->vcpus = hardware->vcpus;
    draft->memory_mib = hardware->memory_mib;
    draft->disk_mib = hardware->disk_mib;
    replace_text(&draft->template_digest, hardware->template_digest);
    replace_text(&draft->runtime, runtime_names[hardware->runtime]);
    replace_text(&draft->engine, hardware->engine);
    replace_text(&draft->accelerator, accelerator_names[hardware->accelerator]);
    if (machine->hostname[0])
        replace_text(&draft->hostname, machine->hostname);
    draft->accessed_at = draft->commanded_at = draft->updated_at;
}

static void apply(SandboxRecord *draft, const OperationRecord *operation, const Settlement *change)
{
    draft->state = change->state;
    draft->machine = (Id){ 0 };
    draft->disk = change->disk;
    draft->suspension = change->suspension;
    draft->rolled_back = id_is_set(change->suspension) && change->processes_gone;
    draft->evicted =
        operation && operation->origin >= ORIGIN_PRESSURE && id_is_set(change->suspension);
    draft->durable_at = 0;
    draft->stranded_on = (Id){ 0 };
    draft->generation += change->processes_gone != NULL;
    replace_text(&draft->failure_reason, change->failure_reason);
    if (change->saved) {
        draft->vcpus = change->saved->vcpus;
        draft->memory_mib = change->saved->memory_mib;
    }
    if (change->machine)
        describe_machine(draft, *change->machine);
}

/* Leaves the record from before in `old`. */
static bool commit(Sandbox *sandbox, const OperationRecord *operation, const Settlement *change,
                   SandboxRecord *old, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    *old = sandbox_draft_for(sandbox, operation);
    apply(old, operation, change);

    /* Nothing runs in a fresh sandbox before its first command's commit, which syncs this one too.
     * Until then, a power cut only has the create done again. */
    bool is_fresh = operation && operation->action == ACTION_CREATE && !change->inherited;
    bool is_child = !operation && sandbox->record.state == SANDBOX_CREATING;

    /* The sandbox's row comes first, since a fork's child has none yet. */
    Db *db = sandbox->service->db;
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, is_fresh ? DB_LAZY : DB_DURABLE, err);
    if (!transaction ||
        ((change->inherited || is_child) &&
         (!sandbox_record_save(db, old, sandbox->service->node_id, err) ||
          !commands_inherit(db, old, change->inherited, err))) ||
        (is_child && !ports_inherit(db, old, err)) ||
        !sandbox_commit(sandbox, old, &transaction, err))
        return false;
    charge_settle(sandbox, NULL);
    if (change->processes_gone || change->inherited)
        commands_reconcile(sandbox, change->processes_gone);
    if (!operation)
        sandbox->shown = sandbox->record.state;
    pthread_cond_broadcast(&sandbox->changed);
    return true;
}

/* What cannot be removed now is left for the next start. */
static void clean_up(Sandbox *sandbox, const SandboxRecord *old, const Settlement *change)
{
    Runtime *runtime = sandbox->service->runtime;
    AUTO_ERROR Error *failure = NULL;

    if (is_at_rest(old) && id_is_set(resting_files(old)))
        vault_drop(sandbox->service, resting_files(old));
    if (!machine_end(runtime, old->machine, &failure) ||
        (!id_equal(old->disk, change->disk) && !disk_remove(runtime, old->disk, &failure)) ||
        !snapshot_remove(runtime, old->suspension, &failure))
        log_warning("sandbox %s: clean up: %s", sandbox->id.text, failure->text);
}

/* Before the commit, since the next server takes a machine as it finds it. */
static bool limit_cpu(Sandbox *sandbox, const Machine *machine, Error **err)
{
    pthread_mutex_lock(&sandbox->lock);
    int64_t vcpus = sandbox->record.asked_vcpus;
    pthread_mutex_unlock(&sandbox->lock);

    return !vcpus || vcpus >= machine->hardware.vcpus ||
           launcher_limit_cpu(machine->runtime->config.launcher, machine->id, (uint32_t)vcpus, err);
}

bool sandbox_settle(Sandbox *sandbox, const OperationRecord *operation, const Settlement *change,
                    Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord old = { 0 };

    if (change->machine && !limit_cpu(sandbox, *change->machine, err))
        return false;
    if (change->machine)
        egress_prepare(sandbox, *change->machine);
    guest_close_link(sandbox);
    if (!commit(sandbox, operation, change, &old, err))
        return false;

    machine_release(sandbox->machine);
    sandbox->machine = change->machine ? TAKE(*change->machine) : NULL;
    egress_attach(sandbox);
    if (sandbox->machine)
        guest_admit(sandbox);
    clean_up(sandbox, &old, change);
    if (!sandbox->machine)
        capacity_release(sandbox);
    return true;
}

SandboxRecord sandbox_current(Sandbox *sandbox)
{
    LOCK_SCOPE(&sandbox->lock);
    return sandbox_draft(sandbox);
}
