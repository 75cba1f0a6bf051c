/* The table that each kind of engine fills in. */
#pragma once

#include "base/buffer.h"
#include "template/template.h"

typedef struct Machine Machine;

/* All that a program can notice of the difference between two runtimes. */
typedef enum {
    CAN_OWN_KERNEL = 1 << 0,
    CAN_SAVED_MEMORY = 1 << 1,    /* suspend, and snapshots and forks with memory */
    CAN_BALLOON = 1 << 2,         /* memory that a running guest frees returns to the host */
    CAN_DISK_RATE_LIMIT = 1 << 3, /* --disk-mibps and --disk-iops hold */
    CAN_DISK_DISCARD = 1 << 4,    /* the space of deleted files returns to the host */
    CAN_FULL_DISK_HOLD = 1 << 5,  /* a full host disk holds the guest instead of failing writes */
} Capability;

/* By the number of the bit; ends with NULL. */
extern const char *const capability_names[];

/* The caller serialises the calls on one machine. */
typedef struct {
    unsigned capabilities;
    /* Starts the VMM in its jail, frozen, from the kernel or from a memory file. */
    bool (*launch)(Machine *machine, const Template *template, int memory_file, Error **err);
    /* Takes control of a VMM that is already running. */
    bool (*connect)(Machine *machine, Error **err);
    void (*disconnect)(Machine *machine);
    /* A new byte stream to the agent, or -1. Alone here, it may be called from any thread. */
    int (*dial)(const Machine *machine, Error **err);
    /* Frozen, nothing in the guest runs and the disk file holds every completed write. */
    bool (*freeze)(Machine *machine, Error **err);
    bool (*thaw)(Machine *machine, Error **err);
    /* Whether the guest is held because the host's disk is full. Does not block. */
    bool (*waits_for_space)(Machine *machine);
    /* Appends the guest's last console output, if it can. */
    void (*read_console)(Machine *machine, Buffer *out);

    /* The rest only with CAN_SAVED_MEMORY. */

    /* Where the guest's memory lies in the VMM's address space. */
    bool (*locate_memory)(Machine *machine, uint64_t *address, Error **err);
    bool (*save_devices)(Machine *machine, Buffer *state, Error **err);
    bool (*load_devices)(Machine *machine, Bytes state, Error **err);
    bool (*resize_disk)(Machine *machine, int64_t bytes, Error **err);
} RuntimeOps;

extern const RuntimeOps qemu_ops;
extern const RuntimeOps firecracker_ops;
extern const RuntimeOps container_ops;
