#include "sandbox/isolation.h"

bool isolation_saves_memory(const SandboxRecord *record)
{
    int kind = name_index(runtime_names, record->runtime ? record->runtime : record->asked_runtime);
    return kind < 0 || engine_kind_can((EngineKind)kind, CAN_SAVED_MEMORY);
}

void isolation_policy(const SandboxRecord *record, Policy *out)
{
    policy_from_json(record->policy, out);
    if (!isolation_saves_memory(record))
        policy_rest_by_pausing(out);
}

static bool refuse(const char *runtime, const char *advice, Error **err)
{
    error_fill(err, ERR_PRECONDITION, "the runtime %s cannot save a sandbox's memory; %s", runtime,
               advice);
    return error_detail(err, "reason", "saved_memory_unsupported");
}

static bool check_policy(const char *runtime, const json_t *stored, Error **err)
{
    Policy policy;

    policy_from_json(json_is_object(stored) ? stored : NULL, &policy);
    return !policy_asks_to_suspend(&policy) ||
           refuse(runtime, "its idle policy may pause, stop or delete, but not suspend", err);
}

bool isolation_allows(const SandboxRecord *record, const OperationRecord *operation, Error **err)
{
    if (isolation_saves_memory(record))
        return true;

    const char *runtime = record->runtime ? record->runtime : record->asked_runtime;
    if (operation->action == ACTION_SUSPEND)
        return refuse(runtime, "pause or stop it instead", err);
    if (operation->with_memory)
        return refuse(runtime, "ask for \"memory\": false", err);
    return check_policy(runtime, operation->policy, err);
}

/* The host's kernel mounts a container's disk, so it must never be one that a VM has written. The
 * other way round, the two overlays would not read each other's marks alike. */
static bool check_source(const Engine *engine, const Snapshot *source, Error **err)
{
    EngineKind maker = source->hardware.runtime;

    if (source->has_memory ? maker == engine->kind
                           : (maker == ENGINE_CONTAINER) == (engine->kind == ENGINE_CONTAINER))
        return true;
    error_fill(err, ERR_PRECONDITION,
               "the snapshot was made on the runtime %s, and %s cannot run it",
               runtime_names[maker], runtime_names[engine->kind]);
    return error_detail(err, "reason", "runtime_mismatch");
}

/* A VM's snapshot stays with VMs, whatever the default is. */
static EngineKind kind_by_default(const Runtime *runtime, const Snapshot *source)
{
    EngineKind usual = runtime->config.default_kind;

    if (source && (source->hardware.runtime == ENGINE_CONTAINER || usual == ENGINE_CONTAINER))
        return source->hardware.runtime;
    return usual;
}

const char *isolation_choose(Runtime *runtime, const char *asked, const Snapshot *source,
                             const json_t *policy, Error **err)
{
    const char *name = asked ? asked : runtime_names[kind_by_default(runtime, source)];

    /* Saved memory runs on the VMM that made it, which need not be a current one. */
    if (!asked && source && source->has_memory)
        return name;
    const Engine *engine = engine_choose_named(runtime, name, err);
    if (!engine || (source && !check_source(engine, source, err)))
        return NULL;
    return engine_kind_can(engine->kind, CAN_SAVED_MEMORY) || check_policy(name, policy, err)
               ? name
               : NULL;
}

const Engine *isolation_engine(Runtime *runtime, const SandboxRecord *record,
                               const Snapshot *source, Error **err)
{
    /* Never the default, which may have changed to a weaker one since. */
    const char *name =
        record->asked_runtime ? record->asked_runtime : runtime_names[ENGINE_FIRECRACKER];
    const Engine *engine = engine_choose_named(runtime, name, err);

    return engine && (!source || check_source(engine, source, err)) ? engine : NULL;
}
