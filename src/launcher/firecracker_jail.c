#include "launcher/firecracker_jail.h"

#include <fcntl.h>
#include <sys/stat.h>

#define PROGRAM "/firecracker"

/* Most of the overhead is room for the host's cache of the disk. */
enum { VMM_OVERHEAD_MIB = 128, OTHER_THREADS = 16 };

bool firecracker_jail_accepts(const VmSpec *spec, const FdList *fds)
{
    if (spec->accelerator != ACCELERATOR_KVM ||
        fds->count != (spec->restores ? FIRECRACKER_FD_RESTORE_COUNT : FIRECRACKER_FD_BOOT_COUNT))
        return false;

    for (size_t i = 0; i < fds->count; i++) {
        struct stat status;
        if (fstat(fds->fds[i], &status) < 0 ||
            (status.st_mode & S_IFMT) != (i == FIRECRACKER_FD_CONSOLE ? S_IFIFO : S_IFREG))
            return false;
    }
    /* The jail gets to write only what the server could write itself. */
    return (fcntl(fds->fds[FIRECRACKER_FD_DISK], F_GETFL) & O_ACCMODE) == O_RDWR;
}

CgroupLimits firecracker_jail_limits(const VmSpec *spec)
{
    int64_t page_tables_mib = spec->memory_mib / 64;
    return (CgroupLimits){
        .memory_bytes = (spec->memory_mib + page_tables_mib + VMM_OVERHEAD_MIB) * MIB,
        .cpu_percent = vm_cpu_percent(spec->vcpus),
        .pids = spec->vcpus + OTHER_THREADS,
    };
}

void firecracker_jail_plan(JailPlan *plan, const char *program, const VmSpec *spec,
                           const FdList *fds)
{
    const int *fd = fds->fds;

    plan->has_kvm = true;
    plan->opens_by_path = true;
    plan->log = fd[FIRECRACKER_FD_LOG];
    plan->output = fd[FIRECRACKER_FD_CONSOLE];
    /* One touch of a range that the balloon gave back would take a whole huge page. */
    plan->small_pages = true;
    /* It sizes its table of descriptors by the limit, and an unlimited stack would change the order
     * of its mappings, by which the server finds the guest's memory. */
    plan->usual_rlimits = true;

    jail_plan_bind(plan, (JailBind){ PROGRAM, program, .executable = true });
    jail_plan_bind(plan, (JailBind){ FIRECRACKER_TEMPLATE, .fd = fd[FIRECRACKER_FD_TEMPLATE] });
    jail_plan_bind(plan,
                   (JailBind){ FIRECRACKER_DISK, .fd = fd[FIRECRACKER_FD_DISK], .writable = true });
    if (spec->restores) {
        jail_plan_bind(plan, (JailBind){ FIRECRACKER_MEMORY, .fd = fd[FIRECRACKER_FD_MEMORY] });
    } else {
        jail_plan_bind(plan, (JailBind){ FIRECRACKER_KERNEL, .fd = fd[FIRECRACKER_FD_KERNEL] });
        jail_plan_bind(plan,
                       (JailBind){ FIRECRACKER_INITRAMFS, .fd = fd[FIRECRACKER_FD_INITRAMFS] });
    }

    jail_plan_arg(plan, PROGRAM);
    jail_plan_arg(plan, "--api-sock");
    jail_plan_arg(plan, JAIL_SCRATCH "/" FIRECRACKER_API_SOCKET);
    jail_plan_arg(plan, "--level");
    jail_plan_arg(plan, "Error");
}
