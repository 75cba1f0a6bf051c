/* What the agent is given as a container's first process. Its root is complete by then. */
#pragma once

/* The first argument. The second is the commands' memory in MiB. */
#define CONTAINER_FLAG "--container"

enum {
    CONTAINER_FD_LINK = 3, /* listening */
    /* The next four are directories, each the top of a mount, so that ".." leads nowhere. */
    CONTAINER_FD_IDENTITY,
    /* The commands' cgroup on v2, then those with these two controllers, which may be the same. */
    CONTAINER_FD_CGROUP,
    CONTAINER_FD_MEMORY_CGROUP,
    CONTAINER_FD_PIDS_CGROUP,
    /* No directory, but the network namespace behind the container, which lasts while it is open.
     */
    CONTAINER_FD_DEAD_END,
    CONTAINER_FD_END,
};

/* The tasks of one command. The whole container may have twice as many. */
#define CONTAINER_COMMAND_TASKS(memory_mib) ((memory_mib) < 4096 ? 2 * (memory_mib) : 8192)
