#include "launcher/jail_steps.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/file.h"

/* Any directory will do: the stage covers it only in the jail's own mount namespace. */
#define STAGE "/proc"

int jail_fork(const char *cgroup, int log, bool (*enter)(const void *plan, Error **err),
              const void *plan, Error **err)
{
    AUTO_CLOSE int directory = cgroup ? file_open(AT_FDCWD, cgroup, O_PATH, err) : -1;
    int pidfd = -1;
    struct clone_args arguments = {
        .flags = CLONE_PIDFD | CLONE_NEWPID | (cgroup ? CLONE_INTO_CGROUP : 0),
        .pidfd = (uintptr_t)&pidfd,
        .exit_signal = SIGCHLD,
        .cgroup = cgroup ? (unsigned)directory : 0,
    };

    if (cgroup && directory < 0)
        return -1;
    long pid = syscall(SYS_clone3, &arguments, sizeof arguments);
    if (pid < 0)
        error_fill_errno(err, "start a process in a new PID namespace");
    if (pid != 0)
        return pidfd;

    Error *failure = NULL;
    dup2(log, STDERR_FILENO);
    enter(plan, &failure);
    dprintf(STDERR_FILENO, "jail: %s\n", failure->text);
    _exit(1);
}

static void reset_signals(void)
{
    const uint64_t default_action[4] = { 0 }; /* as the kernel lays it out */
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* libc would skip the two that it keeps for itself, which its posix_spawn leaves ignored. */
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof(uint64_t));
}

bool jail_detach(Error **err)
{
    /* A dump holds the guest's memory. One that is piped to a collector heeds only the limit 1. */
    struct rlimit no_dump = { 1, 1 };
    struct rlimit none = { 0, 0 };

    /* When the host runs out of memory, a sandbox goes before the server does. */
    file_put(AT_FDCWD, "/proc/self/oom_score_adj", "500", NULL);
    reset_signals();
    return (setsid() >= 0 &&
            (setrlimit(RLIMIT_CORE, &no_dump) == 0 || setrlimit(RLIMIT_CORE, &none) == 0)) ||
           error_errno(err, "leave the launcher's session");
}

bool jail_make_stage(Error **err)
{
    umask(0022);
    return (unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
            mount("jail", STAGE, "tmpfs", MS_NOSUID | MS_NOEXEC, "mode=755,size=64k") == 0 &&
            chdir(STAGE) == 0) ||
           error_errno(err, "make the jail's root");
}

bool jail_pivot(Error **err)
{
    return (syscall(SYS_pivot_root, ".", ".") == 0 && umount2(".", MNT_DETACH) == 0 &&
            chdir("/") == 0) ||
           error_errno(err, "enter the jail's root");
}

bool jail_seal_root(Error **err)
{
    const unsigned long flags = MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NOEXEC;
    return mount(NULL, "/", NULL, flags, NULL) == 0 ||
           error_errno(err, "make the jail's root read-only");
}

bool jail_arrange_fds(int *wanted, int count, Error **err)
{
    for (int i = 0; i < count; i++)
        wanted[i] = fcntl(wanted[i], F_DUPFD, count);
    for (int i = 0; i < count; i++) {
        if (dup2(wanted[i], i) < 0)
            return error_errno(err, "pass descriptors");
    }
    closefrom(count);
    return true;
}

bool jail_install_filter(Bytes program, unsigned flags, Error **err)
{
    struct sock_fprog filter = { program.len / sizeof(struct sock_filter),
                                 (struct sock_filter *)program.data };

    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter) == 0 ||
           error_errno(err, "install the seccomp filter");
}
