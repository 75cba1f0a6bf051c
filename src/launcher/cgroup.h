/* A jail's cgroups, on cgroup v2, v1 or a mix. They are made only beneath "home": the cgroups
 * that the server was started in, or the one that the operator names. */
#pragma once

#include "launcher/launcher.h"

typedef enum {
    CGROUP_PIDS,
    CGROUP_MEMORY,
    CGROUP_CPU,
    CGROUP_CPUACCT,
    CGROUP_CONTROLLER_COUNT,
} CgroupController;

/* One directory for each controller; several may be the same. */
typedef struct {
    char *path[CGROUP_CONTROLLER_COUNT];
    bool unified[CGROUP_CONTROLLER_COUNT];
    char *tree; /* a container's directory on v2, with or without controllers; NULL for a VM */
} Cgroup;

typedef struct {
    int64_t memory_bytes;
    int64_t cpu_percent;
    int64_t pids;
} CgroupLimits;

extern const char *const cgroup_controller_names[CGROUP_CONTROLLER_COUNT];

/* On v2 a cgroup with controlled children may hold no process itself, so home's processes wait
 * in this child for as long as any jail exists. */
#define CGROUP_HOST_LEAF "berth-host"
/* An empty child that has the controllers enabled for children of its own. The kernel then refuses
 * to disable them in home, as systemd tries to at each reload, which would lift every limit. */
#define CGROUP_PIN "berth-pin"
/* In a container's tree, beside its commands' cgroups. */
#define CGROUP_AGENT_LEAF "agent"
#define CGROUP_PREFIX "berth-"

void cgroup_free(Cgroup *cgroup);
#define AUTO_CGROUP __attribute__((cleanup(cgroup_free)))

/* cgroup_home.c */
/* `parent` is a path as in /proc/self/cgroup, or NULL for our own cgroups. */
bool cgroup_find_home(const char *parent, Cgroup *home, Error **err);
/* The same from the text of /proc/self/cgroup and /proc/self/mountinfo. */
bool cgroup_parse_home(const char *membership, const char *mounts, Cgroup *home, Error **err);
/* Adds `tree` to a home. */
bool cgroup_find_tree(const char *parent, Cgroup *home, Error **err);
Cgroup cgroup_child(const Cgroup *home, Id jail);
/* The next server may start in other cgroups, so each jail's are written down. A record that a
 * power cut left unreadable names nothing that still exists, and reads as ERR_NOT_FOUND. */
bool cgroup_record_write(int dir, Id jail, const Cgroup *cgroup, Error **err);
bool cgroup_record_read(int dir, Id jail, Cgroup *cgroup, Error **err);

/* cgroup.c */
bool cgroup_create(const Cgroup *cgroup, const CgroupLimits *limits, Error **err);
bool cgroup_limit_cpu(const Cgroup *cgroup, int64_t percent, Error **err);
/* On the scale of v2. */
bool cgroup_weigh_cpu(const Cgroup *cgroup, int64_t weight, Error **err);
/* ERR_CONFLICT while a process is still inside. */
bool cgroup_remove(const Cgroup *cgroup, Error **err);
/* The directory for CLONE_INTO_CGROUP, or NULL where all controllers are on v1. */
const char *cgroup_unified_path(const Cgroup *cgroup);
/* Moves the calling thread into the v1 cgroups. */
bool cgroup_enter_legacy(const Cgroup *cgroup, Error **err);
/* A pidfd for the VMM or the agent, or -1 with ERR_NOT_FOUND. */
int cgroup_open_process(const Cgroup *cgroup, pid_t *pid, Error **err);
/* Makes and removes a cgroup with limits, for `berth doctor`. */
bool cgroup_try(Error **err);

/* cgroup_tree.c */
/* After cgroup_create. */
bool cgroup_create_tree(const Cgroup *cgroup, Error **err);
/* Also removes all that lies below the controllers' directories. Fails as cgroup_remove does. */
bool cgroup_remove_tree(const Cgroup *cgroup, Error **err);
bool cgroup_find_agent(const Cgroup *cgroup, pid_t *pid, Error **err);
int cgroup_open_in_tree(const Cgroup *cgroup, const char *name, int flags, Error **err);

/* cgroup_usage.c */
void cgroup_usage(const Cgroup *cgroup, JailUsage *usage);
bool cgroup_host_memory(const Cgroup *home, HostMemory *memory, Error **err);
