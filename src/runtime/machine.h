/* One VMM or container in its jail, with its disk and its link. A machine has one owner at a time,
 * who serialises these calls. Its id names its jail, its directory and its disk. */
#pragma once

#include "base/members.h"
#include "runtime/guest_link.h"
#include "runtime/runtime.h"

enum { DEFAULT_DISK_MIB = 10240 };

/* What a machine is made of. A snapshot carries it to the next machine. */
typedef struct {
    EngineKind runtime;
    char *engine;
    char *vmm_digest; /* with `kernel_digest`, the pair; both NULL for a container */
    char *cpu;
    char *kernel_digest;
    char *template_digest;
    Accelerator accelerator;
    int64_t tsc_khz;
    int64_t vcpus;
    int64_t memory_mib;
    int64_t disk_mib;
    char *memory_checksum; /* of the memory file that it maps; NULL if it booted */
} Hardware;

extern const Member hardware_members[];

/* For a new machine with a disk of the default size. Its members are borrowed. */
Hardware hardware_for(const Runtime *runtime, const Engine *engine, const Template *template,
                      int64_t vcpus, int64_t memory_mib);

/* Lets a caller end a long wait. Without a function it never does. */
typedef struct {
    bool (*has_stopped)(void *context);
    void *context;
} Patience;

static inline bool patience_has_ended(Patience patience)
{
    return patience.has_stopped && patience.has_stopped(patience.context);
}

struct Machine {
    Runtime *runtime;
    const RuntimeOps *ops;
    Id id;
    Hardware hardware;
    int dir;
    int disk;
    int pidfd;
    int log;       /* the VMM's own messages; -1 once adopted */
    void *control; /* the ops' own */
    GuestLink *link;
    FdList network; /* its sockets, from machine_open_network until they are taken */
    bool frozen;
    bool has_trust;
    int64_t wanted_room; /* on the volume, beyond the least, before a held guest can go on */
    bool has_disk_rate;  /* whether the VMM is known to keep to `disk_rate` */
    DiskRate disk_rate;
    double disk_share; /* the part of the rate that is its to use; 0 for all */
    char hostname[64]; /* the last one that machine_renew gave */
    Patience patience; /* for its calls */
};

#define MACHINE_MEMORY_FILE "memory"

/* Gives a running VM, with a blank disk, whose agent has answered. */
Machine *machine_boot(Runtime *runtime, const Hardware *hardware, int64_t deadline, Error **err);
/* A machine that an earlier server left, with no link yet; ERR_NOT_FOUND if its VMM has gone. */
Machine *machine_adopt(Runtime *runtime, Id id, Error **err);
/* What such a machine is made of. The caller frees the members. */
bool machine_read_hardware(const Runtime *runtime, Id id, Hardware *out, Error **err);

/* The steps of a restore: a machine with a directory and an empty disk file, then its VMM. */
Machine *machine_new(Runtime *runtime, const Hardware *hardware, Error **err);
bool machine_launch(Machine *machine, int memory_file, Error **err);
/* For the ops of a VMM. */
VmSpec machine_vm_spec(const Machine *machine, bool restores);
/* Opens the VMM's files as `proc`, which `out` borrows from. */
bool machine_open_memory(Machine *machine, FdList *proc, GuestMemory *out, Error **err);

bool machine_freeze(Machine *machine, Error **err);
/* Also opens the link where there is none, and sets the guest's clock before anything else. */
bool machine_thaw(Machine *machine, Error **err);
/* A request that the agent answers, with a generous deadline. A guest that a full disk holds is
 * ERR_CAPACITY at once. */
bool machine_call(Machine *machine, LinkMessage request, Error **err);
bool machine_call_until(Machine *machine, LinkMessage request, int64_t deadline, Error **err);
/* Fresh entropy, and a new identity unless `hostname` is "". NULL makes up a name. */
bool machine_renew(Machine *machine, const char *hostname, Error **err);
bool machine_renew_until(Machine *machine, const char *hostname, int64_t deadline, Error **err);
/* Opens `network` behind a guest that has answered, unless it is open. */
bool machine_open_network(Machine *machine, Error **err);
/* Has the programs of a thawed guest, with its final disk, trust these PEM certificates in place of
 * any that an earlier machine was given. A second call does nothing. */
bool machine_trust(Machine *machine, Bytes pem, Error **err);
/* Swaps the disk of a guest in which no user code has run, for a clone of the disk `source` or,
 * with no id, for a blank one of `disk_mib`. */
bool machine_replace_disk(Machine *machine, Id source, int64_t disk_mib, Error **err);
/* Runs a few commands, so that their files are cached and, under emulation, their code is
 * translated. Each of `commands`, which end with an empty one, is an argv as the link has it. */
bool machine_warm(Machine *machine, const char *user, const Bytes commands[], Error **err);
/* Runs it with `sh -c` as root, and drops its output. It must end with status 0. */
bool machine_run_script(Machine *machine, const char *script, int64_t timeout, Error **err);
/* Has the guest write out its files. Before a snapshot of memory, an emulated one also gets ready
 * for a quick first command in its clones. */
bool machine_flush(Machine *machine, bool before_memory_snapshot, int64_t deadline, Error **err);
/* Whether the room on the host's disk has changed so that a guest should go on, or go at another
 * pace. This does not block, and machine_tend may. */
bool machine_wants_tending(Machine *machine);
void machine_tend(Machine *machine);
bool machine_has_exited(const Machine *machine);
/* Adds what the VMM and the guest last said to *err. Always false. */
bool machine_explain(Machine *machine, Error **err);

/* Frees the object and leaves the VMM running. Accepts NULL. */
void machine_release(Machine *machine);
/* Ends the VMM and removes the machine's directory. The disk stays. Safe to repeat. */
bool machine_end(Runtime *runtime, Id id, Error **err);
/* Releases and ends a machine and removes its disk; a failure is logged. Accepts NULL. */
void machine_discard(Machine **machine);
#define AUTO_MACHINE __attribute__((cleanup(machine_discard)))
/* Sends a LINK_START and waits for the process to end. A program that is missing is ERR_NOT_FOUND,
 * and any other failure of its own ERR_PRECONDITION. */
bool machine_run(Machine *machine, LinkMessage start, int64_t deadline, Error **err);
