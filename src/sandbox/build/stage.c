/* A stage's sandboxes, and the cache of its steps: one snapshot of the disk after each. */
#include "sandbox/build/inside.h"
#include "sandbox/egress/inside.h"
#include "sandbox/sandboxes.h"
#include "sandbox/snapshots.h"

static const Idempotency no_key;

/* With no build, it waits whatever happens. */
static bool await(Service *service, const Build *build, Id id, OperationRecord *out, Error **err)
{
    while (operations_get(service, BUILDERS, id, deadline_in(BUILD_GLANCE), out, err)) {
        if (operation_has_ended(out))
            return out->state == OPERATION_SUCCEEDED || error_from_json(out->error, err);
        operation_record_free(out);
        *out = (OperationRecord){ 0 };
        if (build ? !build_goes_on(build, err) : service->stopping)
            break;
    }
    return false;
}

static bool operate(BuildStage *stage, OperationRecord wanted, OperationRecord *out, Error **err)
{
    Service *service = stage->build->service;
    Accepted accepted;

    wanted.org_id = BUILDERS;
    wanted.sandbox_id = stage->sandbox;
    return operations_submit(service, &wanted, &no_key, &accepted, err) &&
           await(service, wanted.action == ACTION_DELETE ? NULL : stage->build,
                 accepted.operation_id, out, err);
}

void stage_rest(BuildStage *stage)
{
    AUTO_OPERATION_RECORD OperationRecord done = { 0 };
    AUTO_ERROR Error *failure = NULL;

    if (id_is_set(stage->sandbox))
        operate(stage, (OperationRecord){ .action = ACTION_DELETE }, &done, &failure);
    stage->sandbox = (Id){ 0 };
}

static bool create(BuildStage *stage, Error **err)
{
    Build *build = stage->build;
    const json_t *builder = json_object_get(build->order, "builder");
    AUTO_SANDBOX_RECORD SandboxRecord wanted = build_sandbox_record(build);
    AUTO_OPERATION_RECORD OperationRecord done = { 0 };
    AUTO_OPERATION_RECORD OperationRecord how = {
        .action = ACTION_CREATE,
        .runtime = xstrdup(json_get_text(builder, "runtime")),
        .profile_choice = json_incref(json_object_get(builder, "profiles")),
    };
    Accepted accepted;

    if (id_is_set(stage->snapshot))
        how.snapshot_name = xasprintf(SNAPSHOT_ID_PREFIX "%s", stage->snapshot.text);
    else
        wanted.template_digest = xstrdup(stage->base->digest);
    if (!operations_create(build->service, &wanted, &how, &no_key, &accepted, err))
        return false;
    stage->sandbox = accepted.sandbox_id;
    return await(build->service, build, accepted.operation_id, &done, err) ||
           error_wrap(err, "start a sandbox");
}

bool stage_access(BuildStage *stage, FileAccess *out, Error **err)
{
    if (!id_is_set(stage->sandbox) && !create(stage, err))
        return false;
    *out = (FileAccess){ stage->build->service,  BUILDERS, stage->sandbox, "0", build_has_stopped,
                         .context = stage->build };
    return true;
}

/* By the snapshot, so that a step which ran again leaves all after it behind. */
char *stage_key(const BuildStage *stage)
{
    return xstrdup(id_is_set(stage->snapshot) ? stage->snapshot.text : stage->base->digest);
}

/* What the egress profiles do inside a sandbox. Where they let it connect does not count. */
static json_t *profile_effects(const Build *build)
{
    const json_t *builder = json_object_get(build->order, "builder");
    AUTO_SANDBOX_RECORD SandboxRecord record = build_sandbox_record(build);
    json_t *effects = json_array();
    const char *name;
    json_t *profile;

    egress_furnish(build->service, &record, json_object_get(builder, "profiles"), NULL);
    json_object_foreach (record.egress_profiles, name, profile) {
        json_array_append_new(effects, json_deep_copy(json_object_get(profile, "env")));
        json_array_append_new(effects, json_deep_copy(json_object_get(profile, "setup")));
    }
    return effects;
}

/* A snapshot keeps its disk's size, and a VM's never starts as a container. */
static char *label_for(const BuildStage *stage, json_t *description)
{
    const Build *build = stage->build;
    const json_t *builder = json_object_get(build->order, "builder");
    const Engine *engine =
        engine_choose_named(build->service->runtime, json_get_text(builder, "runtime"), NULL);
    AUTO_FREE char *key = stage_key(stage);
    AUTO_JSON json_t *all = json_pack(
        "[s b I o o]", key, engine && engine->kind == ENGINE_CONTAINER,
        (json_int_t)json_get_int(builder, "disk_mib"), profile_effects(build), description);

    return xasprintf("%s/%s", build->org_id.text, manifest_digest(all).hex);
}

static bool recall(BuildStage *stage, const char *label)
{
    AUTO_PINNED PinnedSnapshot found = { 0 };
    AUTO_ERROR Error *failure = NULL;

    if (json_get_bool(stage->build->order, "no_cache") || stage->build->is_forced ||
        !snapshots_pin(stage->build->service, (Audience){ .org_id = BUILDERS }, (Id){ 0 }, label,
                       &found, &failure))
        return false;
    stage->snapshot = found.record.id;
    return true;
}

bool stage_step(BuildStage *stage, json_t *description, StepWork *work, void *context, Error **err)
{
    AUTO_FREE char *label = label_for(stage, description);
    AUTO_OPERATION_RECORD OperationRecord done = { 0 };

    stage->build->steps++;
    if (recall(stage, label)) {
        stage->build->cached_steps++;
        build_say(stage->build, "  cached");
        stage_rest(stage);
        return true;
    }
    if (!work(stage, context, err) ||
        !operate(stage, (OperationRecord){ .action = ACTION_CHECKPOINT, .label = label }, &done,
                 err))
        return false;
    stage->snapshot = done.snapshot_id;
    return true;
}
