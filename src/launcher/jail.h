/* A jail is new mount, PID, IPC, UTS, network and cgroup namespaces, a uid of its own, a read-only
 * root that holds only what the plan names, cgroup limits and a seccomp filter. */
#pragma once

#include "base/buffer.h"
#include "launcher/cgroup.h"

#define JAIL_TAP "tap0"
#define JAIL_SCRATCH "/run"

enum { JAIL_ARGS_MAX = 96, JAIL_BINDS_MAX = 24, JAIL_FIRST_FD = 3 };

typedef struct {
    const char *target;
    const char *source; /* NULL takes `fd` */
    int fd;
    bool executable;
    bool writable;
} JailBind;

typedef struct {
    const Cgroup *cgroup;
    Bytes filter;
    char *argv[JAIL_ARGS_MAX + 1];
    size_t arg_count;
    JailBind binds[JAIL_BINDS_MAX];
    size_t bind_count;
    bool has_kvm;
    bool small_pages;   /* no transparent huge pages */
    bool usual_rlimits; /* of open files and the stack, whatever the server's are */
    /* Instead of the tap's descriptor it gets /dev/net/tun, and for its sockets JAIL_SCRATCH: a
     * small tmpfs that the server's group may use too. */
    bool opens_by_path;
    int log;    /* standard error */
    int output; /* standard output; 0 takes `log` */
    FdList fds; /* borrowed; numbered from JAIL_FIRST_FD, and the tap follows them */
} JailPlan;

PRINTF_LIKE(2) void jail_plan_arg(JailPlan *plan, const char *format, ...);
void jail_plan_bind(JailPlan *plan, JailBind bind);
void jail_plan_free(JailPlan *plan);
#define AUTO_JAIL_PLAN __attribute__((cleanup(jail_plan_free)))

/* Half a core is for the devices. */
static inline int64_t vm_cpu_percent(uint32_t vcpus)
{
    return vcpus * 100LL + 50;
}

/* A pidfd, or -1. The new process builds the jail itself, so that many start side by side. */
int jail_start(const JailPlan *plan, Error **err);

/* Makes a tap and the network behind it, for `berth doctor`. */
bool jail_try_tap(Error **err);
