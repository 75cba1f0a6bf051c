/* Changes to a sandbox's settings. */
#include "sandbox/egress/inside.h"
#include "sandbox/quota/inside.h"
#include "sandbox/steps.h"

static void replace_setting(json_t **setting, json_t *wanted)
{
    if (!wanted)
        return;
    json_decref(*setting);
    *setting = json_is_false(wanted) ? NULL : json_incref(wanted);
}

static void inherit_defaults(const Service *service, SandboxRecord *draft,
                             const OperationRecord *operation)
{
    const Template *template =
        template_by_digest(service->runtime->config.catalog, draft->template_digest, NULL);
    const json_t *defaults = template ? json_object_get(template->manifest, "defaults") : NULL;

    if (json_is_false(operation->network_policy))
        draft->network_policy = json_incref(json_object_get(defaults, "network_policy"));
    if (json_is_false(operation->policy))
        draft->policy = json_incref(json_object_get(defaults, "policy"));
}

static bool resize(Sandbox *sandbox, SandboxRecord *draft, const OperationRecord *operation,
                   Error **err)
{
    bool has_memory = sandbox->machine || id_is_set(draft->suspension);

    if (operation->memory_mib && has_memory && operation->memory_mib != draft->memory_mib)
        return error_set(err, ERR_PRECONDITION,
                         "memory_mib can change only while the sandbox is stopped");
    if (operation->memory_mib && !has_memory &&
        !charge_sandbox(sandbox, false, 0, operation->memory_mib, err))
        return false;
    if (operation->memory_mib)
        draft->asked_memory_mib = draft->memory_mib = operation->memory_mib;
    if (!operation->vcpus)
        return true;

    /* The guest keeps its CPUs until its next start. Only their share of the host changes. */
    draft->asked_vcpus = operation->vcpus;
    if (!has_memory)
        draft->vcpus = operation->vcpus;
    return !sandbox->machine ||
           launcher_limit_cpu(sandbox->service->runtime->config.launcher, sandbox->machine->id,
                              (uint32_t)MIN_OF(operation->vcpus, draft->vcpus), err);
}

static bool commit(Sandbox *sandbox, const OperationRecord *operation, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft_for(sandbox, operation);

    if (operation->action != ACTION_UPDATE) {
        draft.periodic_snapshots = operation->action == ACTION_ENABLE_SNAPSHOTS;
        draft.checkpointed_at = draft.updated_at;
    }
    replace_setting(&draft.metadata, operation->metadata);
    replace_setting(&draft.network_policy, operation->network_policy);
    if (operation->network_policy)
        draft.is_public_by_default = sandbox->service->egress->config->is_public_by_default;
    replace_setting(&draft.policy, operation->policy);
    if (operation->drops_profiles)
        json_decref(TAKE(draft.egress_profiles));
    inherit_defaults(sandbox->service, &draft, operation);
    /* A stricter policy starts counting now, and does not strike at once. */
    if (operation->policy)
        draft.accessed_at = draft.commanded_at = draft.updated_at;
    if (!resize(sandbox, &draft, operation, err) || !sandbox_save(sandbox, &draft, DB_DURABLE, err))
        return false;
    egress_refresh(sandbox);
    return true;
}

bool step_update(Sandbox *sandbox, OperationRecord *operation, Error **err)
{
    if (!commit(sandbox, operation, err))
        return false;
    /* Only now, or a guest that does not answer could put off a stricter policy. */
    if (operation->network_policy)
        egress_prepare(sandbox, sandbox->machine);
    return true;
}
