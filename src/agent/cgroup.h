/* A cgroup for each command, so that its whole tree can be found. Making one costs a good part of
 * a short command's time, so they are made ahead and used again. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "agent/task.h"
#include "base/error.h"

typedef struct Cgroup Cgroup;

/* The directories in which the commands' cgroups are made. */
typedef struct {
    int unified;
    /* On v1; -1 where `unified` has the controller enabled for its children. */
    int memory;
    int pids;
    bool hides_path; /* from the commands, where it is the host's */
    /* On v1, the parent's limit again: programs look for theirs only in their own cgroup. */
    const char *memory_limit;
} CgroupParents;

bool cgroups_open(CgroupParents given, uint64_t tasks_max, Error **err);
/* Recycles and refills. Call when nothing is waiting for the agent. */
void cgroups_tidy(void);
/* Whether any process of any command is alive. */
bool cgroups_populated(void);
/* Frozen processes run no more of their own code, and do not notice. */
bool cgroups_freeze(bool frozen, Error **err);
/* Kills the whole of the command that uses the most memory, which then counts as out of it. */
void cgroups_kill_largest(void);

/* An empty cgroup, or NULL. */
Cgroup *cgroup_take(Error **err);
/* Processes that are still in it live on. Accepts NULL. */
void cgroup_give_back(Cgroup *cgroup);
/* As cgroup_give_back, for one that must not be used again. */
void cgroup_discard(Cgroup *cgroup);
const TaskPlace *cgroup_place(const Cgroup *cgroup);
/* Signals each member once, and `leader` even if it has moved out. */
void cgroup_signal(Cgroup *cgroup, pid_t leader, int number);
bool cgroup_is_populated(const Cgroup *cgroup);
/* Whether a member was killed for lack of memory since cgroup_take. */
bool cgroup_ran_out_of_memory(const Cgroup *cgroup);
