/* The launcher is the one process that stays root. It has no threads and no network, and serves
 * a fixed table of requests that carry ids, numbers and descriptors, never a path or a command
 * line. It keeps its state on disk, so the next launcher finds the jails that this one made, and
 * it ends when the server does. These calls work from any thread. */
#pragma once

#include "base/id.h"
#include "base/unix_socket.h"
#include "launcher/vmm.h"

enum {
    /* The server's uid and gid. A jail's uid is above it, by the VMM's pid on the host. */
    SERVICE_ID = 1900000000,
    VCPUS_MAX = 32,
    MEMORY_MIB_MIN = 128,
    MEMORY_MIB_MAX = 1 << 20,
    DISK_MIB_MAX = 131072,
};

typedef enum { ACCELERATOR_EMULATION, ACCELERATOR_KVM, ACCELERATOR_NONE } Accelerator;

typedef struct {
    uint32_t vmm; /* its place in the launcher's list */
    uint32_t accelerator;
    uint32_t vcpus;
    uint32_t memory_mib;
    uint32_t tsc_khz;
    uint32_t restores; /* waits for a snapshot's state, instead of booting a kernel */
} VmSpec;

/* The order of the descriptors that start QEMU. */
enum {
    VM_FD_LOG,
    VM_FD_CONTROL, /* listening */
    VM_FD_LINK,    /* listening */
    VM_FD_TEMPLATE,
    VM_FD_DISK,
    VM_FD_KERNEL,
    VM_FD_INITRAMFS,
    VM_FD_BOOT_COUNT,
    VM_FD_MEMORY = VM_FD_KERNEL,
    VM_FD_RESTORE_COUNT,
};

typedef struct {
    uint32_t vcpus;
    uint32_t memory_mib;
} ContainerSpec;

/* The order of the descriptors that start a container. */
enum {
    CONTAINER_GIVEN_LOG,
    CONTAINER_GIVEN_LINK, /* listening */
    CONTAINER_GIVEN_TEMPLATE,
    CONTAINER_GIVEN_DISK, /* opened for this alone: it stays locked until it is unmounted */
    CONTAINER_GIVEN_COUNT,
};

/* A container's cgroup.freeze, cgroup.events and memory.stat. */
enum { CONTROL_FD_FREEZE, CONTROL_FD_EVENTS, CONTROL_FD_MEMORY, CONTROL_FD_COUNT };

enum { PROC_FD_MEM, PROC_FD_PAGEMAP, PROC_FD_MAPS, PROC_FD_SMAPS, PROC_FD_COUNT };

/* The sockets in the namespace behind a guest, none of which blocks. Every TCP connection that the
 * guest makes arrives at the first, with its destination as the local address. The other two are
 * the guest's name server. */
enum { NETWORK_FD_TCP, NETWORK_FD_DNS_UDP, NETWORK_FD_DNS_TCP, NETWORK_FD_COUNT };

/* The gateway's uid and gid, and the descriptor of the socket that it is started with. */
enum { GATEWAY_ID = SERVICE_ID - 1, GATEWAY_CONTROL_FD = 3 };
#define GATEWAY_COMMAND "--be-gateway"

/* A workshop's descriptors by their numbers, and then the two that only start it. Its standard
 * input is what it works on, and the other two streams are its log. */
enum {
    WORKSHOP_FD_PRODUCT = 3,
    WORKSHOP_FD_ORDER,
    WORKSHOP_FD_REPORT,
    WORKSHOP_FD_COUNT,
    WORKSHOP_GIVEN_DISK = WORKSHOP_FD_COUNT,
    WORKSHOP_GIVEN_NETWORK, /* a socket, to which the NETWORK_FD_* are sent if there are any */
    WORKSHOP_GIVEN_COUNT,
};
typedef enum { WORKSHOP_OFFLINE, WORKSHOP_BEHIND_GATEWAY, WORKSHOP_ON_HOST } WorkshopNetwork;
#define WORKSHOP_COMMAND "--be-workshop"
#define WORKSHOP_DIR "/work"

typedef struct {
    int64_t memory_current;
    int64_t memory_max;
    int64_t memory_cache; /* the part of the first that holds files */
    int64_t pids_current;
    int64_t pids_max;
    int64_t cpu_usage_usec;
    int64_t cpu_quota_usec;
    int64_t cpu_period_usec;
    int64_t oom_kills;
    int64_t network_tx_bytes; /* as the guest sees it */
    int64_t network_rx_bytes;
} JailUsage;

/* In bytes, within the limits of the cgroup that the server was started in. */
typedef struct {
    int64_t total;
    int64_t available;
} HostMemory;

typedef struct Launcher Launcher;

/* All that the launcher will start. */
typedef struct {
    const VmmList *vmms;
    Bytes agent; /* a container's first process; empty where containers are not allowed */
    char *certificate_files[2]; /* the operator's chain and key, or NULL */
    char *profiles_file;        /* the operator's egress profiles, or NULL */
    const char *cgroup_parent;  /* where jails' cgroups go; NULL for beneath the server's own */
} LauncherConfig;

/* As root, before any thread exists. A NULL `config` gives a launcher that can only end jails. */
Launcher *launcher_start(int state_dir, const LauncherConfig *config, Error **err);
/* Waits for the launcher to exit. Jails stay, and the requests of other threads fail from now on.
 */
void launcher_stop(Launcher *launcher);
/* In place of launcher_stop, where no other thread knows it. */
void launcher_free(Launcher *launcher);
/* Reports POLLRDHUP once the launcher has gone. */
int launcher_socket(const Launcher *launcher);

/* Gives a pidfd at once, or -1. If the jail then fails, it says why in the log and exits. */
int launcher_start_vm(Launcher *launcher, Id jail, const VmSpec *spec, const FdList *fds,
                      Error **err);
int launcher_start_container(Launcher *launcher, Id jail, const ContainerSpec *spec,
                             const FdList *fds, Error **err);
/* Runs this program again with WORKSHOP_COMMAND, inside that jail. It ends with the launcher. */
int launcher_start_workshop(Launcher *launcher, Id jail, WorkshopNetwork network, const FdList *fds,
                            Error **err);
bool launcher_open_controls(Launcher *launcher, Id jail, int fds[CONTROL_FD_COUNT], Error **err);
/* Has a frozen container's `disk` hold all that was written, and stay as it is until the thaw. */
bool launcher_settle_disk(Launcher *launcher, Id jail, int disk, Error **err);
/* A pidfd, or -1 with ERR_NOT_FOUND when nothing runs in that jail. */
int launcher_find(Launcher *launcher, Id jail, Error **err);
/* Kills the jail's processes, waits for them and for a container's disk to be unmounted, and
 * removes its cgroups. An unknown jail is fine. */
bool launcher_end(Launcher *launcher, Id jail, Error **err);
/* The VMM's files under /proc/PID, in the order of PROC_FD_*. */
bool launcher_open_memory(Launcher *launcher, Id jail, FdList *out, Error **err);
/* The one directory that the VMM can write, so nothing in it can be trusted; or -1, with
 * ERR_NOT_READY while the jail is being built. */
int launcher_open_scratch(Launcher *launcher, Id jail, Error **err);
/* New sockets, in the order of NETWORK_FD_*, for a jail whose guest has answered. While earlier
 * ones are open, this is ERR_CONFLICT. While none are open, the guest is refused at once. */
bool launcher_open_network(Launcher *launcher, Id jail, FdList *out, Error **err);
/* Runs this program again with GATEWAY_COMMAND, as root, on the host's network, with `control` and
 * no environment. That process gives up its rights itself. A pidfd, or -1. */
int launcher_start_gateway(Launcher *launcher, int control, Error **err);
/* Kills it, without waiting. So does the launcher's own end. */
void launcher_end_gateway(Launcher *launcher);
/* Sets the CPU time that the jail may use, as for a machine with that many vCPUs. */
bool launcher_limit_cpu(Launcher *launcher, Id jail, uint32_t vcpus, Error **err);
/* Its part of a busy host's time: 1 to 10000, where a new jail has 100. */
bool launcher_weigh_cpu(Launcher *launcher, Id jail, uint32_t weight, Error **err);
bool launcher_usage(Launcher *launcher, Id jail, JailUsage *out, Error **err);
bool launcher_host_memory(Launcher *launcher, HostMemory *out, Error **err);
/* Deletes the kept files of a VMM that is not current, by its place in the list. */
bool launcher_remove_vmm(Launcher *launcher, uint32_t vmm, Error **err);
/* Opens the configured `certificate_files` again, which only root may be able to. */
bool launcher_open_certificate(Launcher *launcher, int files[2], Error **err);
/* The same for `profiles_file`; or -1. */
int launcher_open_profiles(Launcher *launcher, Error **err);
/* volume_balance, as root. It also lets go of templates that were removed. */
bool launcher_balance_volume(Launcher *launcher, Error **err);

/* The directory under the state that holds one file, named by its id, for each jail. */
#define JAILS_DIR "jails"
