/* A child process that shares the agent's memory: as cheap as vfork, but the agent goes on, so a
 * child that hangs on a mount or starves for CPU holds up nothing else.
 *
 * The child shares errno and the heap too. It may call task_syscall and pure functions only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/types.h>

typedef struct {
    int borrowed; /* the kernel clears it when the child execs or dies */
    _Alignas(16) uint8_t stack[16 << 10];
} Task;

/* A child's cgroups. */
typedef struct {
    int directory;   /* on v2 */
    int joined[2];   /* `tasks` files on v1, or -1; the child itself has to write to them */
    bool hides_path; /* it gets a cgroup namespace */
} TaskPlace;

/* The child exits with what `run` returns. A NULL `place` keeps it in the agent's cgroups.
 * Returns the pid, or a negative errno. */
pid_t task_start(Task *task, const TaskPlace *place, int (*run)(void *), void *argument);
/* Until this is false, the task and all that the child reads must stay as they are. */
bool task_shares_memory(const Task *task);
/* Returns a negative errno on failure. */
long task_syscall(long number, long first, long second, long third, long fourth);
