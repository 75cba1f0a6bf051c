#include "agent/primer.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/root.h"
#include "agent/task.h"

enum { NOBODY = 65534 };

static Task task;
static pid_t child;
static bool armed;

static long call(long number, long first, long second)
{
    return task_syscall(number, first, second, 0, 0);
}

/* A traced process stops by itself after execve. */
static int run_to_entry(void *template)
{
    static const char *const argv[] = { "/bin/echo", "primed", NULL };
    static const char *const env[] = { "LANG=C.UTF-8", NULL };

    if (call(SYS_fchdir, *(int *)template, 0) == 0 && call(SYS_chroot, (long)".", 0) == 0 &&
        call(SYS_dup2, STDIN_FILENO, STDOUT_FILENO) >= 0 && call(SYS_setgid, NOBODY, 0) == 0 &&
        call(SYS_setuid, NOBODY, 0) == 0 && call(SYS_ptrace, PTRACE_TRACEME, 0) == 0)
        task_syscall(SYS_execve, (long)argv[0], (long)argv, (long)env, 0);
    return 1;
}

void primer_arm(void)
{
    int template = root_template();
    int status;

    primer_end();
    pid_t pid = task_start(&task, NULL, run_to_entry, &template);
    armed = pid > 0 && waitpid(pid, &status, __WALL | WUNTRACED) == pid && WIFSTOPPED(status);
    child = armed ? pid : 0;
}

void primer_release(void)
{
    if (armed)
        ptrace(PTRACE_DETACH, child, NULL, NULL);
    armed = false;
}

void primer_end(void)
{
    if (child && kill(child, SIGKILL) == 0)
        waitpid(child, NULL, __WALL);
    primer_note_exit(child);
}

void primer_note_exit(pid_t pid)
{
    if (pid != child)
        return;
    child = 0;
    armed = false;
}
