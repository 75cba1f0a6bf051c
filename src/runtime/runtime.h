/* What runs machines on this host. An engine is one way to run them: a VMM, or the jail alone. */
#pragma once

#include <pthread.h>

#include "launcher/launcher.h"
#include "runtime/blanks.h"
#include "runtime/ops.h"

/* By EngineKind, as the API spells them; each list ends with NULL. */
extern const char *const runtime_names[];
extern const char *const accelerator_names[];
extern const RuntimeOps *const engine_ops[ENGINE_KIND_COUNT];

typedef struct {
    EngineKind kind;
    const Vmm *vmm;          /* NULL for containers */
    char *name;              /* the VMM's release and virtual hardware; snapshots are tied to it */
    Accelerator accelerator; /* for new machines */
    char *obstacle;          /* why it starts no new machines, or NULL */
} Engine;

/* All borrowed, for as long as the runtime lives. */
typedef struct {
    Launcher *launcher;
    const VmmList *vmms;
    TemplateCatalog *catalog;
    int data_dir;  /* machines/ and snapshots/ are made in it */
    int disks_dir; /* from volume_open */
    bool allows_containers;
    bool requires_kvm;
    EngineKind default_kind;
    DiskRate disk_rate; /* of each machine */
} RuntimeConfig;

typedef struct Pairs Pairs;

/* No member changes once the probes are over, but for the notice. */
typedef struct {
    RuntimeConfig config;
    Engine engines[VMMS_MAX + 1];
    size_t engine_count;
    _Atomic bool has_kvm;
    _Atomic(char *) emulation_notice; /* for runtime_note_emulation, or NULL */
    Pairs *pairs;
    Blanks *blanks;
    char *cpu; /* the host's processor; snapshots made on KVM are tied to it */
    int64_t tsc_khz;
    int machines_dir;
    int snapshots_dir;
} Runtime;

/* QEMU starts out emulating, and Firecracker unavailable. */
Runtime *runtime_open(const RuntimeConfig *config, Error **err);
void runtime_close(Runtime *runtime);
/* Logs the notice, the first time. */
void runtime_note_emulation(Runtime *runtime);

/* engines.c. A refusal is ERR_PRECONDITION, with the detail reason=runtime_unavailable. */

void engines_list(Runtime *runtime);
/* The one that new machines of this kind would use, with or without an obstacle; or NULL. */
Engine *engine_current(Runtime *runtime, EngineKind kind);
/* What a request for this runtime gets: `fc` falls back on QEMU, and nothing else falls back. */
const Engine *engine_choose(Runtime *runtime, EngineKind kind, Error **err);
/* The same by the API's name, which may be one that Berth lacks. NULL takes the default. */
const Engine *engine_choose_named(Runtime *runtime, const char *name, Error **err);
const Engine *engine_by_digest(const Runtime *runtime, const char *vmm_digest);
/* Why this runtime's own engine starts no machines, for the caller to free; or NULL. */
char *engine_obstacle(Runtime *runtime, EngineKind kind);
/* Whether the VMM that made a snapshot is here, sound, and still goes by the name `maker`. */
bool engine_check_maker(const Runtime *runtime, EngineKind kind, const char *vmm_digest,
                        const char *maker, Error **err);
/* Its place in the launcher's list. */
uint32_t engine_vmm_index(const Runtime *runtime, const Engine *engine);

static inline bool engine_kind_can(EngineKind kind, Capability capability)
{
    return engine_ops[kind]->capabilities & capability;
}

/* probe.c */

/* Boots a small guest, waits for its agent and removes it again. */
bool runtime_try_boot(Runtime *runtime, const Engine *engine, const Template *template,
                      Error **err);

/* Switches the engine to KVM if a guest really boots there within `patience`; otherwise false,
 * with the reason. The verdict is kept in `verdict_file` (open for reading and writing, or -1)
 * until the host reboots or the VMM changes. */
bool runtime_try_kvm(Runtime *runtime, Engine *engine, const Template *template, int64_t patience,
                     int verdict_file, Error **err);
