/* What root opens for a server, which can reach none of it by path afterwards. */
#pragma once

#include "cli/state.h"
#include "http/listener.h"
#include "launcher/fence.h"

typedef struct {
    VmmList vmms;
    LauncherConfig launches;
    TemplateCatalog *catalog;
    Launcher *launcher;
    Fence *fence; /* a node's */
    int disks_dir;
    int data_dir;
    int jails_dir;
    int verdict_files[ENGINE_KIND_COUNT]; /* for runtime_try_kvm; -1 if the cache cannot hold one */
} Host;

void host_raise_file_limit(void);
/* `name` is for the error. */
bool host_give_to_server(int dir, const char *name, Error **err);

/* http_listen, but a killed server's sockets close only a moment after its lock is free. */
bool listen_patiently(const char *address, HttpListener *listener, Error **err);

/* As root, with the template built. What it opens lasts until the process exits. */
bool host_open(Host *host, const State *state, const char *cache_dir, Error **err);
/* Before any thread exists: starts the launcher, then drops root. */
bool host_enter(Host *host, const State *state, const Settings *settings, Error **err);

/* runtime_try_kvm on the current VMM of that kind or, with none, on one that snapshots need. */
bool host_try_kvm(const Host *host, const Settings *settings, Runtime *runtime, EngineKind kind,
                  Error **err);
/* Marks the current engine of that kind unavailable, unless it can and may emulate. */
void host_deny_kvm(Runtime *runtime, EngineKind kind, const Settings *settings, const char *cause);
/* Tries every VMM on KVM and acts on the outcome. Gives why QEMU has to do without, for the caller
 * to free, or NULL. */
char *host_probe(Host *host, const Settings *settings, Runtime *runtime);
Runtime *host_open_runtime(const Host *host, const Settings *settings, EngineKind default_kind,
                           Error **err);
const Template *host_default_template(const Host *host, Error **err);
