#include "cli/host.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/thread.h"
#include "catalog/vmms.h"
#include "cli/default_runtime.h"
#include "cli/privilege.h"
#include "runtime/pairs.h"
#include "volume/volume.h"

enum { FILES_WANTED = 1 << 20, LEAST_HEAPS = 4, HEAP_SLACK = 4 << 20 };

void host_raise_file_limit(void)
{
    struct rlimit limit = { FILES_WANTED, FILES_WANTED };

    if (setrlimit(RLIMIT_NOFILE, &limit) < 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* malloc_trim passes over the free end of each heap but the first. Left to itself, glibc makes
 * eight heaps for each core, and lets that end grow to twice the largest block it has seen. */
static void bound_heaps(void)
{
    mallopt(M_ARENA_MAX, (int)MAX_OF(sysconf(_SC_NPROCESSORS_ONLN), LEAST_HEAPS));
    mallopt(M_MMAP_THRESHOLD, HEAP_SLACK);
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);
}

bool host_give_to_server(int dir, const char *name, Error **err)
{
    return (fchown(dir, SERVICE_ID, SERVICE_ID) == 0 && fchmod(dir, 0700) == 0) ||
           error_errno(err, "give the directory %s to the server", name);
}

bool listen_patiently(const char *address, HttpListener *listener, Error **err)
{
    int64_t deadline = deadline_in(500 * MILLISECOND);

    for (;;) {
        AUTO_ERROR Error *failure = NULL;
        if (http_listen(address, listener, &failure))
            return true;
        if (failure->kind != ERR_CONFLICT || clock_monotonic() > deadline)
            return error_move(err, &failure);
        clock_sleep(10 * MILLISECOND);
    }
}

static bool open_directories(Host *host, int state_dir, Error **err)
{
    return (host->disks_dir = volume_open(state_dir, err)) >= 0 &&
           host_give_to_server(host->disks_dir, "disks", err) &&
           (host->data_dir = dir_make(state_dir, STATE_DATA, 0700, err)) >= 0 &&
           host_give_to_server(host->data_dir, STATE_DATA, err);
}

static int open_verdict(const char *cache_dir, const char *name)
{
    AUTO_FREE char *path = xasprintf("%s/%s", cache_dir, name);
    return file_open(AT_FDCWD, path, O_RDWR | O_CREAT | O_NOFOLLOW, NULL);
}

bool host_open(Host *host, const State *state, const char *cache_dir, Error **err)
{
    host_raise_file_limit();
    bound_heaps();
    AUTO_CLOSE int pins = dir_make(state->dir, STATE_TEMPLATES, 0755, err);
    if (pins < 0 || !open_directories(host, state->dir, err))
        return error_wrap(err, "%s", state->path);

    host->verdict_files[ENGINE_QEMU] = open_verdict(cache_dir, "kvm.json");
    host->verdict_files[ENGINE_FIRECRACKER] = open_verdict(cache_dir, "kvm-firecracker.json");
    host->catalog = template_catalog_open(cache_dir, pins, err);
    return host->catalog && vmms_keep(&host->vmms, cache_dir, state->dir, err);
}

bool host_enter(Host *host, const State *state, const Settings *settings, Error **err)
{
    host->launches.vmms = &host->vmms;
    host->launches.cgroup_parent = settings->cgroup_parent;
    if (settings_allow_containers(settings))
        host->launches.agent = template_agent();
    host->launcher = launcher_start(state->dir, &host->launches, err);
    if (!host->launcher ||
        (settings->node.database && !(host->fence = fence_start(state->dir, err))))
        return false;
    host->jails_dir = file_open(state->dir, JAILS_DIR, O_RDONLY | O_DIRECTORY, err);
    umask(077);
    return host->jails_dir >= 0 && privilege_drop(err);
}

static Engine *engine_to_try(Runtime *runtime, EngineKind kind)
{
    Engine *engine = engine_current(runtime, kind);

    for (size_t i = 0; !engine && i < runtime->engine_count; i++) {
        if (runtime->engines[i].kind == kind && !runtime->engines[i].vmm->defect &&
            pairs_need(runtime->pairs, runtime->engines[i].vmm))
            engine = &runtime->engines[i];
    }
    return engine;
}

bool host_try_kvm(const Host *host, const Settings *settings, Runtime *runtime, EngineKind kind,
                  Error **err)
{
    Engine *engine = engine_to_try(runtime, kind);
    if (!engine)
        return error_set(err, ERR_NOT_FOUND, "%s", host->vmms.absence[kind]);

    const Template *template = host_default_template(host, err);
    return template && runtime_try_kvm(runtime, engine, template, settings->kvm_probe_time,
                                       host->verdict_files[kind], err);
}

void host_deny_kvm(Runtime *runtime, EngineKind kind, const Settings *settings, const char *cause)
{
    Engine *engine = engine_current(runtime, kind);

    if (!engine || (kind == ENGINE_QEMU && !settings->require_kvm))
        return;
    free(engine->obstacle);
    engine->obstacle =
        xasprintf("%s, but %s",
                  kind == ENGINE_QEMU ? "--require-kvm is set" : "Firecracker needs KVM", cause);
}

typedef struct {
    Host *host;
    const Settings *settings;
    Runtime *runtime;
    EngineKind kind;
    char *cause;
} Probe;

static void *run_probe(void *argument)
{
    Probe *probe = argument;
    AUTO_ERROR Error *failure = NULL;

    if (!host_try_kvm(probe->host, probe->settings, probe->runtime, probe->kind, &failure)) {
        log_debug("%s: %s", runtime_names[probe->kind], failure->text);
        host_deny_kvm(probe->runtime, probe->kind, probe->settings, failure->text);
        probe->cause = xstrdup(failure->text);
    }
    fd_close(&probe->host->verdict_files[probe->kind]);
    return NULL;
}

/* Side by side, since one VMM's verdict does not tell the other's, and a KVM that hangs should cost
 * the probe time only once. */
char *host_probe(Host *host, const Settings *settings, Runtime *runtime)
{
    Probe qemu = { host, settings, runtime, ENGINE_QEMU, NULL };
    Probe firecracker = { host, settings, runtime, ENGINE_FIRECRACKER, NULL };
    pthread_t thread;

    bool is_threaded = thread_start("probe", run_probe, &firecracker, &thread, NULL);
    run_probe(&qemu);
    if (is_threaded)
        pthread_join(thread, NULL);
    else
        run_probe(&firecracker);
    free(firecracker.cause);
    return qemu.cause;
}

Runtime *host_open_runtime(const Host *host, const Settings *settings, EngineKind default_kind,
                           Error **err)
{
    RuntimeConfig config = {
        .launcher = host->launcher,
        .vmms = &host->vmms,
        .catalog = host->catalog,
        .data_dir = host->data_dir,
        .disks_dir = host->disks_dir,
        .allows_containers = host->launches.agent.len > 0,
        .disk_rate = settings->disk_rate,
        .requires_kvm = settings->require_kvm,
        .default_kind = default_kind,
    };
    return runtime_open(&config, err);
}

const Template *host_default_template(const Host *host, Error **err)
{
    TemplateReference reference;

    if (!template_reference_parse(DEFAULT_TEMPLATE, &reference, err))
        return NULL;
    return template_resolve(host->catalog, &reference, err);
}
