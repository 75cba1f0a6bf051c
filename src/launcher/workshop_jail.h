/* A workshop is the jail in which images are pulled, unpacked and packed. It has a container's user
 * namespace and filter, the host's programs read-only, and one disk to write on. */
#pragma once

#include "launcher/cgroup.h"

/* A pidfd, or -1. Makes the jail's record in `jails_dir`, and its cgroups beneath `home`. */
int workshop_jail_start(const Cgroup *home, int jails_dir, int host_network, Id jail,
                        WorkshopNetwork network, const FdList *fds, Error **err);
