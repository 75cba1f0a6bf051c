/* A container is a jail whose first process is the agent.
 *
 * Its process builds it as the host's root and enters the user namespace last. The mount and PID
 * namespaces therefore belong to the host, and no capability inside can change a mount. */
#pragma once

#include "base/buffer.h"
#include "launcher/cgroup.h"

/* What all containers of one launcher share. */
typedef struct ContainerHost ContainerHost;

ContainerHost *container_host_new(const LauncherConfig *config, Error **err);
/* Unmounts the templates whose files are gone, so that their space returns. */
void container_host_tidy(ContainerHost *host);

/* A pidfd, or -1. Makes the jail's record in `jails_dir`, and its cgroups. */
int container_jail_start(ContainerHost *host, int jails_dir, Id jail, const ContainerSpec *spec,
                         const FdList *fds, Error **err);
/* Whether the kernel has yet to let go of the disk of a container that has no process left. */
bool container_disk_is_busy(int state_dir, Id jail);
/* Starts a process that writes out a frozen container's file system. Gives a pipe, or -1, that
 * ends after LAUNCH_SETTLED or the cause of a failure. */
int container_disk_settle(const char *cgroup_tree, int disk, Error **err);

static inline int64_t container_cpu_percent(uint32_t vcpus)
{
    return vcpus * 100LL;
}
