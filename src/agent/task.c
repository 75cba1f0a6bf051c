#include "agent/task.h"

#include <linux/sched.h>
#include <signal.h>

/* libc has no clone3, and only clone3 starts a child inside a cgroup. Moving it there afterwards
 * would wait for an RCU grace period. */
static long clone_and_run(struct clone_args *args, int (*run)(void *), void *argument)
{
    register void *saved_run __asm__("r12") = (void *)run;
    register void *saved_argument __asm__("r13") = argument;
    long result = SYS_clone3;

    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "mov %%r13, %%rdi\n"
                     "call *%%r12\n"
                     "mov %%eax, %%edi\n"
                     "mov %[exit], %%eax\n"
                     "syscall\n"
                     "1:"
                     : "+a"(result)
                     : "D"(args), "S"(sizeof *args), "r"(saved_run),
                       "r"(saved_argument), [exit] "i"(SYS_exit)
                     : "rcx", "r11", "cc", "memory");
    return result;
}

pid_t task_start(Task *task, const TaskPlace *place, int (*run)(void *), void *argument)
{
    struct clone_args args = {
        .flags = CLONE_VM | CLONE_CHILD_CLEARTID | (place ? CLONE_INTO_CGROUP : 0) |
                 (place && place->hides_path ? CLONE_NEWCGROUP : 0),
        .child_tid = (uintptr_t)&task->borrowed,
        .exit_signal = SIGCHLD,
        .stack = (uintptr_t)task->stack,
        .stack_size = sizeof task->stack,
        .cgroup = place ? (uint64_t)place->directory : 0,
    };

    task->borrowed = 1;
    pid_t pid = (pid_t)clone_and_run(&args, run, argument);
    if (pid < 0)
        task->borrowed = 0;
    return pid;
}

bool task_shares_memory(const Task *task)
{
    return __atomic_load_n(&task->borrowed, __ATOMIC_ACQUIRE) != 0;
}

long task_syscall(long number, long first, long second, long third, long fourth)
{
    register long in_r10 __asm__("r10") = fourth;

    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third), "r"(in_r10)
                     : "rcx", "r11", "cc", "memory");
    return number;
}
