#include "agent/container.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "agent/boot.h"
#include "agent/cgroup.h"
#include "agent/identity.h"
#include "agent/output.h"
#include "agent/process.h"
#include "agent/root.h"
#include "base/file.h"
#include "link/container_entry.h"

static bool taken_over;

bool container_is_ours(void)
{
    return taken_over;
}

/* Lacking a capability that the agent has, no command can trace it or take its descriptors. */
static bool keep_from_commands(Error **err)
{
    prctl(PR_SET_NAME, "berth-agent");
    return (close_range(CONTAINER_FD_LINK, ~0U, CLOSE_RANGE_CLOEXEC) == 0 &&
            prctl(PR_SET_DUMPABLE, 0) == 0 && prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN) == 0) ||
           error_errno(err, "keep the agent's rights from commands");
}

bool container_drop_own_rights(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

    if (!taken_over)
        return true;
    if (syscall(SYS_capget, &header, sets) < 0)
        return false;
    sets[0].effective &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
    sets[0].permitted &= ~CAP_TO_MASK(CAP_SYS_ADMIN);
    return syscall(SYS_capset, &header, sets) == 0;
}

/* -1 for a controller that is on v2, which it enables for the children. */
static bool find_controller(int fd, const char *change, int *legacy, Error **err)
{
    *legacy = file_exists(fd, "tasks") ? fd : -1;
    return *legacy >= 0 || file_put(fd, "cgroup.subtree_control", change, err);
}

/* The commands' limit lies below the container's, so the kernel kills among them alone. */
static bool share_out_resources(uint64_t memory_mib, Error **err)
{
    static char limit[24];
    CgroupParents parents = { .unified = CONTAINER_FD_CGROUP,
                              .hides_path = true,
                              .memory_limit = limit };

    snprintf(limit, sizeof limit, "%llu", memory_mib * (unsigned long long)MIB);
    processes_set_budget(output_budget_for(memory_mib * MIB));
    return find_controller(CONTAINER_FD_MEMORY_CGROUP, "+memory", &parents.memory, err) &&
           find_controller(CONTAINER_FD_PIDS_CGROUP, "+pids", &parents.pids, err) &&
           file_put(CONTAINER_FD_MEMORY_CGROUP,
                    parents.memory < 0 ? "memory.max" : "memory.limit_in_bytes", limit, err) &&
           cgroups_open(parents, CONTAINER_COMMAND_TASKS(memory_mib), err);
}

int container_take_over(const char *memory_mib, Error **err)
{
    uint64_t mib;

    if (!parse_decimal(memory_mib, UINT32_MAX, &mib)) {
        error_fill(err, ERR_INVALID, "the size of the memory is not a number");
        return -1;
    }
    taken_over = true;
    root_adopt();
    return keep_from_commands(err) && boot_add_usual_files(err) &&
                   identity_open(CONTAINER_FD_IDENTITY, err) && share_out_resources(mib, err)
               ? CONTAINER_FD_LINK
               : -1;
}
