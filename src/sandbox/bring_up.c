/* Getting a machine for a sandbox. */
#include "base/log.h"
#include "runtime/container.h"
#include "sandbox/capacity.h"
#include "sandbox/isolation.h"
#include "sandbox/quota/inside.h"
#include "sandbox/steps.h"
#include "sandbox/templates/inside.h"

static bool admit(Sandbox *sandbox, EngineKind kind, int64_t vcpus, int64_t memory_mib,
                  int64_t private_bytes, Error **err)
{
    pthread_mutex_lock(&sandbox->lock);
    bool is_charged = charge_sandbox(sandbox, true, vcpus, memory_mib, err);
    pthread_mutex_unlock(&sandbox->lock);

    return is_charged && capacity_admit(sandbox, kind, memory_mib, private_bytes, err);
}

static Machine *obtain(Sandbox *sandbox, const Shape *shape, Id disk, int64_t disk_mib,
                       const char *hostname, Error **err)
{
    Service *service = sandbox->service;
    bool is_usual = !id_is_set(disk) && disk_mib == defaults_disk_mib(shape->template);

    if (!admit(sandbox, shape->engine->kind, shape->vcpus, shape->memory_mib, 0, err))
        return NULL;
    /* A container's root is mounted before it starts, so it cannot swap its disk. */
    if (shape->engine->kind == ENGINE_CONTAINER && !is_usual) {
        Hardware hardware = shape_hardware(service->runtime, shape);
        hardware.disk_mib = disk_mib;
        return container_start(service->runtime, &hardware, disk, hostname, err);
    }
    AUTO_MACHINE Machine *machine = pools_take(service, shape);
    if (!machine)
        machine = shapes_clone(service->shapes, shape, err);
    if (!machine)
        return NULL;

    if (!is_usual && !machine_replace_disk(machine, disk, disk_mib, err))
        return NULL;
    if (hostname && !machine_renew(machine, hostname, err))
        return NULL;
    return TAKE(machine);
}

/* With a disk of another kind the start command cannot have run yet. */
static Machine *bring_up_clone(Sandbox *sandbox, const SandboxRecord *record, Shape *shape, Id disk,
                               int64_t disk_mib, Error **err)
{
    bool has_start = template_has_start(shape->template) && !id_is_set(record->builds_for);
    AUTO_ERROR Error *failure = NULL;

    shape->is_warm =
        has_start && !id_is_set(disk) && disk_mib == defaults_disk_mib(shape->template);
    AUTO_MACHINE Machine *machine = obtain(sandbox, shape, disk, disk_mib, record->hostname, err);
    if (!machine || !has_start || shape->is_warm ||
        template_start(sandbox->service, shape, record, machine, &failure))
        return TAKE(machine);
    if (!id_is_set(disk)) {
        error_move(err, &failure);
        return NULL;
    }
    /* Whatever its user did to the disk, the sandbox must start, so that it can be repaired. */
    log_warning("sandbox %s: %s", sandbox->id.text, failure->text);
    return TAKE(machine);
}

/* A size that was asked for since the last start takes effect here. */
static bool find_shape(Sandbox *sandbox, const SandboxRecord *record, const Snapshot *source,
                       Shape *out, Error **err)
{
    Runtime *runtime = sandbox->service->runtime;
    const char *digest = source ? source->hardware.template_digest : record->template_digest;

    out->engine = isolation_engine(runtime, record, source, err);
    out->template = out->engine ? template_by_digest(runtime->config.catalog, digest, err) : NULL;
    out->vcpus = record->asked_vcpus ? record->asked_vcpus : record->vcpus;
    out->memory_mib = record->asked_memory_mib ? record->asked_memory_mib : record->memory_mib;
    return out->template != NULL;
}

Machine *bring_up_fresh(Sandbox *sandbox, Id disk, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    Shape shape = { 0 };

    if (!find_shape(sandbox, &record, NULL, &shape, err))
        return NULL;
    return bring_up_clone(sandbox, &record, &shape, disk, record.disk_mib, err);
}

static Machine *bring_up_disk(Sandbox *sandbox, const Snapshot *snapshot, SnapshotTrust trust,
                              Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = sandbox_current(sandbox);
    Shape shape = { 0 };

    if ((trust == SNAPSHOT_UNVERIFIED &&
         !snapshot_verify(sandbox->service->runtime, snapshot, err)) ||
        !find_shape(sandbox, &record, snapshot, &shape, err))
        return NULL;
    return bring_up_clone(sandbox, &record, &shape, snapshot->id, snapshot->hardware.disk_mib, err);
}

static bool renew(Machine *machine, Renewal renewal, Error **err)
{
    if (renewal == RENEW_IDENTITY)
        return machine_renew(machine, NULL, err);
    if (renewal == RENEW_ENTROPY)
        return machine_renew(machine, "", err);
    /* Any answer shows that the guest lives and has the time. */
    return machine_call(machine, (LinkMessage){ .type = LINK_HOLD }, err);
}

Machine *bring_up_saved(Sandbox *sandbox, const Snapshot *snapshot, SnapshotTrust trust,
                        Renewal renewal, Error **err)
{
    if (!snapshot->has_memory)
        return bring_up_disk(sandbox, snapshot, trust, err);

    Runtime *runtime = sandbox->service->runtime;
    if (!admit(sandbox, snapshot->hardware.runtime, snapshot->hardware.vcpus,
               snapshot->hardware.memory_mib, snapshot->private_bytes, err))
        return NULL;
    AUTO_MACHINE Machine *machine = snapshot_restore(runtime, snapshot, trust, err);
    if (!machine)
        return NULL;
    pthread_mutex_lock(&sandbox->lock);
    sandbox->was_held = true;
    pthread_mutex_unlock(&sandbox->lock);
    if (machine_thaw(machine, err) && renew(machine, renewal, err))
        return TAKE(machine);
    machine_explain(machine, err);
    return NULL;
}
