/* Which engine a request or a snapshot gets. */
#include <sys/utsname.h>

#include "base/members.h"
#include "launcher/firecracker_jail.h"
#include "launcher/qemu_jail.h"
#include "runtime/runtime.h"

const char *const runtime_names[] = { "qemu", "fc", "container", NULL };
const char *const accelerator_names[] = { "tcg", "kvm", "none", NULL };
const char *const capability_names[] = { "own_kernel",      "saved_memory",
                                         "balloon",         "disk_rate_limit",
                                         "disk_discard",    "full_disk_hold",
                                         "full_disk_stall", NULL };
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

static const char *own_obstacle(Runtime *runtime, EngineKind kind)
{
    const Engine *engine = engine_current(runtime, kind);
    return engine ? engine->obstacle : runtime->config.vmms->absence[kind];
}

char *engine_obstacle(Runtime *runtime, EngineKind kind)
{
    const char *own = own_obstacle(runtime, kind);
    const char *fallback = kind == ENGINE_FIRECRACKER ? own_obstacle(runtime, ENGINE_QEMU) : NULL;

    return own && fallback ? xasprintf("%s. Nor can QEMU stand in: %s", own, fallback)
                           : xstrdup(own);
}

const Engine *engine_choose(Runtime *runtime, EngineKind kind, Error **err)
{
    const Engine *engine = engine_current(runtime, kind);

    if (kind == ENGINE_FIRECRACKER && (!engine || engine->obstacle))
        engine = engine_current(runtime, ENGINE_QEMU);
    if (engine && !engine->obstacle)
        return engine;
    AUTO_FREE char *reason = engine_obstacle(runtime, kind);
    return refuse(runtime_names[kind], reason, err);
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

bool engine_check_maker(const Runtime *runtime, EngineKind kind, const char *vmm_digest,
                        const char *maker, Error **err)
{
    const Engine *engine = engine_by_digest(runtime, vmm_digest);
    const char *name = maker ? maker : "another VMM";

    if (!engine)
        return error_set(err, ERR_PRECONDITION,
                         "the snapshot was made by %s with the digest sha256:%s, which this host "
                         "does not have; `berth runtime list` shows what it has",
                         name, vmm_digest ? vmm_digest : "unknown");
    if (engine->vmm->defect)
        return error_set(err, ERR_PRECONDITION,
                         "the snapshot was made by %s with the digest sha256:%s, and %s", name,
                         vmm_digest, engine->vmm->defect);
    return (engine->kind == kind && text_equal(maker, engine->name)) ||
           error_set(err, ERR_PRECONDITION, "the snapshot was made by %s, and this host has %s",
                     name, engine->name);
}

uint32_t engine_vmm_index(const Runtime *runtime, const Engine *engine)
{
    return (uint32_t)(engine->vmm - runtime->config.vmms->items);
}
