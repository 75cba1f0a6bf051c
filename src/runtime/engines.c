/* Which engine a request or a snapshot gets. */
#include <sys/utsname.h>

#include "base/members.h"
#include "launcher/firecracker_jail.h"
#include "launcher/qemu_jail.h"
#include "runtime/runtime.h"

const char *const runtime_names[] = { "qemu", "fc", "container", NULL };
const char *const accelerator_names[] = { "tcg", "kvm", "none", NULL };
const char *const capability_names[] = {
    "own_kernel",   "saved_memory",   "balloon", "disk_rate_limit",
    "disk_discard", "full_disk_hold", NULL
};
const RuntimeOps *const engine_ops[] = { &qemu_ops, &firecracker_ops, &container_ops };

static Engine engine_of_vmm(const Vmm *vmm)
{
    if (vmm->kind == ENGINE_QEMU)
        return (Engine){ .kind = vmm->kind,
                         .vmm = vmm,
                         .name = xasprintf("QEMU %d.%d (hardware %d)", vmm->major, vmm->minor,
                                           QEMU_HARDWARE_VERSION) };
    return (Engine){ .kind = vmm->kind,
                     .vmm = vmm,
                     .name = xasprintf("Firecracker %d.%d.%d (hardware %d)", vmm->major, vmm->minor,
                                       vmm->patch, FIRECRACKER_HARDWARE_VERSION),
                     .accelerator = ACCELERATOR_KVM,
                     .obstacle = xstrdup("Firecracker has booted no guest here") };
}

static Engine container_engine(bool is_allowed)
{
    struct utsname host = { 0 };

    uname(&host);
    return (Engine){
        .kind = ENGINE_CONTAINER,
        .name = xasprintf("Linux %s (shared)", host.release),
        .accelerator = ACCELERATOR_NONE,
        .obstacle = is_allowed ? NULL
                               : xstrdup("it shares the host's kernel, and is off until the server "
                                         "is started with --enable-runtime container"),
    };
}

void engines_list(Runtime *runtime)
{
    const VmmList *vmms = runtime->config.vmms;

    for (size_t i = 0; i < vmms->count; i++)
        runtime->engines[runtime->engine_count++] = engine_of_vmm(&vmms->items[i]);
    runtime->engines[runtime->engine_count++] = container_engine(runtime->config.allows_containers);
}

Engine *engine_current(Runtime *runtime, EngineKind kind)
{
    for (size_t i = 0; i < runtime->engine_count; i++) {
        Engine *engine = &runtime->engines[i];
        if (engine->kind == kind && (!engine->vmm || engine->vmm->is_current))
            return engine;
    }
    return NULL;
}

static const Engine *refuse(const char *name, const char *reason, Error **err)
{
    error_fill(err, ERR_PRECONDITION, "the runtime %s is not available here: %s", name, reason);
    error_detail(err, "reason", "runtime_unavailable");
    return NULL;
}

const Engine *engine_choose(Runtime *runtime, EngineKind kind, Error **err)
{
    const Engine *engine = engine_current(runtime, kind);
    EngineKind taken = kind;

    if (kind == ENGINE_FIRECRACKER && (!engine || engine->obstacle)) {
        taken = ENGINE_QEMU;
        engine = engine_current(runtime, taken);
    }
    if (!engine)
        return refuse(runtime_names[kind], runtime->config.vmms->absence[taken], err);
    return engine->obstacle ? refuse(runtime_names[kind], engine->obstacle, err) : engine;
}

const Engine *engine_choose_named(Runtime *runtime, const char *name, Error **err)
{
    int kind = name ? name_index(runtime_names, name) : (int)runtime->config.default_kind;

    if (kind < 0)
        return refuse(name, "Berth has fc, qemu and container", err);
    return engine_choose(runtime, (EngineKind)kind, err);
}

const Engine *engine_by_digest(const Runtime *runtime, const char *vmm_digest)
{
    for (size_t i = 0; i < runtime->engine_count; i++) {
        const Engine *engine = &runtime->engines[i];
        if (engine->vmm && text_equal(engine->vmm->digest, vmm_digest))
            return engine;
    }
    return NULL;
}

uint32_t engine_vmm_index(const Runtime *runtime, const Engine *engine)
{
    return (uint32_t)(engine->vmm - runtime->config.vmms->items);
}
