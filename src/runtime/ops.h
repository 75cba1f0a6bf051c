/* The table that each kind of engine fills in. */
#pragma once

#include "base/buffer.h"
#include "base/unix_socket.h"
#include "runtime/guest_memory.h"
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
    CAN_FULL_DISK_STALL = 1 << 6, /* a filling one slows, then stalls, its disk; a best effort */
} Capability;

/* By the number of the bit; ends with NULL. */
extern const char *const capability_names[];

/* Reads and writes together, each second. 0 is no limit. */
typedef struct {
    int64_t mibps;
    int64_t iops;
    bool is_stalled; /* nothing passes; only with CAN_FULL_DISK_STALL */
} DiskRate;

/* The caller serialises the calls on one machine. */
typedef struct {
    unsigned capabilities;
    /* Starts the VMM in its jail, frozen, from the kernel or from a memory file. */
    bool (*launch)(Machine *machine, int image, int memory_file, Error **err);
    /* Takes control of a VMM that is already running. A kernel may start to boot here. */
    bool (*connect)(Machine *machine, Error **err);
    void (*disconnect)(Machine *machine);
    /* A new byte stream to the agent, or -1. Alone here, it may be called from any thread. */
    int (*dial)(const Machine *machine, Error **err);
    /* Frozen, nothing in the guest runs and the disk file holds every completed write. */
    bool (*freeze)(Machine *machine, Error **err);
    bool (*thaw)(Machine *machine, Error **err);
    /* Whether the guest is held because the host's disk is full. Does not block. */
    bool (*waits_for_space)(Machine *machine);
    /* Appends the guest's last console output, if it can. The VMM may have exited. */
    void (*read_console)(Machine *machine, Buffer *out);
    /* Where `freeze` leaves writes in the host's kernel, gets them into the file; or NULL. */
    bool (*settle_disk)(Machine *machine, Error **err);
    /* Only with CAN_DISK_RATE_LIMIT. */
    bool (*limit_disk)(Machine *machine, DiskRate rate, Error **err);

    /* The rest only with CAN_SAVED_MEMORY. */

    /* Saved pages go in after load_devices, and not before. */
    bool maps_memory_at_load;
    /* Appends where the guest's memory lies in the VMM. `proc` is from launcher_open_memory. */
    bool (*locate_memory)(Machine *machine, const FdList *proc, GuestMemory *out, Error **err);
    bool (*save_devices)(Machine *machine, Buffer *state, Error **err);
    bool (*load_devices)(Machine *machine, Bytes state, Error **err);
    bool (*resize_disk)(Machine *machine, int64_t bytes, Error **err);
} RuntimeOps;

extern const RuntimeOps qemu_ops;
extern const RuntimeOps firecracker_ops;
extern const RuntimeOps container_ops;
