#include "launcher/container/filter.h"

#include <errno.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/socket.h>

#include "launcher/syscall_filter.h"

/* clone3 is safe here: the container may have no user namespace, and its commands lack the
 * capability for the other kinds. */
static const char allowed[] =
    /* Files */
    "access chdir chmod chown chroot close close_range copy_file_range creat dup dup2 dup3 "
    "faccessat faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat "
    "fcntl fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync "
    "ftruncate futimesat getcwd getdents getdents64 getxattr lchown lgetxattr link linkat "
    "listxattr llistxattr lremovexattr lseek lsetxattr lstat mkdir mkdirat mknod mknodat "
    "newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 "
    "read readahead readlink readlinkat readv removexattr rename renameat renameat2 rmdir sendfile "
    "setxattr splice stat statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate "
    "umask unlink unlinkat utime utimensat utimes write writev "
    /* Waiting */
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 "
    "futex futex_waitv inotify_add_watch inotify_init inotify_init1 inotify_rm_watch "
    "pause poll ppoll pselect6 select "
    /* Memory */
    "brk get_mempolicy madvise membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect "
    "mremap msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect "
    /* Processes */
    "arch_prctl capget capset clone3 execve execveat exit exit_group fork get_robust_list getcpu "
    "getegid geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom "
    "getresgid getresuid getrlimit getrusage getsid gettid getuid ioprio_get ioprio_set "
    "landlock_add_rule landlock_create_ruleset landlock_restrict_self pidfd_open prctl prlimit64 "
    "process_vm_readv process_vm_writev ptrace rseq sched_get_priority_max sched_get_priority_min "
    "sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval "
    "sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield seccomp "
    "set_robust_list set_tid_address setfsgid setfsuid setgid setgroups sethostname setpgid "
    "setpriority setregid setresgid setresuid setreuid setrlimit setsid setuid sysinfo times uname "
    "vfork wait4 waitid "
    /* Signals and time */
    "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep "
    "pidfd_send_signal restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo "
    "rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack signalfd "
    "signalfd4 tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime "
    "timerfd_create timerfd_gettime timerfd_settime tkill "
    /* Sockets and IPC */
    "accept accept4 bind connect getpeername getsockname getsockopt listen mq_getsetattr mq_notify "
    "mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd recvfrom recvmmsg "
    "recvmsg semctl semget semop semtimedop sendmmsg sendmsg sendto setsockopt shmat shmctl shmdt "
    "shmget shutdown";

/* People meet these, and "not permitted" tells them more than "not implemented". */
static const char not_permitted[] =
    "adjtimex clock_adjtime clock_settime delete_module finit_module init_module mount pivot_root "
    "reboot setns settimeofday swapoff swapon syslog umount2 unshare";

#define NAMESPACE_FLAGS                                                                            \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID |  \
     CLONE_NEWNET)
#define SOCKET_TYPE_MASK 0xf
#define QUERY_PERSONALITY 0xffffffff

/* Keeps the first failure, as a negative errno. */
typedef struct {
    scmp_filter_ctx filter;
    int result;
} Builder;

#define RULE(builder, action, call, ...)                                                           \
    add_rule(builder, action, SCMP_SYS(call), COUNT_OF(((struct scmp_arg_cmp[]){ __VA_ARGS__ })),  \
             (struct scmp_arg_cmp[]){ __VA_ARGS__ })
#define IS(argument, value) SCMP_CMP(argument, SCMP_CMP_EQ, value, 0)
#define MASKED(argument, mask, value) SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, mask, value)

static void add_rule(Builder *builder, uint32_t action, int call, unsigned count,
                     const struct scmp_arg_cmp *conditions)
{
    if (builder->result == 0)
        builder->result = seccomp_rule_add_array(builder->filter, action, call, count, conditions);
}

/* A call that this libseccomp is too old to know stays missing, and libc falls back. */
static void add_named(Builder *builder, uint32_t action, const char *calls)
{
    AUTO_FREE char *names = xstrdup(calls);

    for (char *rest = names, *name; (name = strsep(&rest, " "));) {
        int call = seccomp_syscall_resolve_name(name);
        if (call != __NR_SCMP_ERROR)
            add_rule(builder, action, call, 0, NULL);
    }
}

static void add_internet(Builder *builder, uint64_t family, uint64_t ping)
{
    const uint64_t kinds[][2] = { { SOCK_STREAM, 0 },
                                  { SOCK_STREAM, IPPROTO_TCP },
                                  { SOCK_DGRAM, 0 },
                                  { SOCK_DGRAM, IPPROTO_UDP },
                                  { SOCK_DGRAM, ping } };

    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        RULE(builder, SCMP_ACT_ALLOW, socket, IS(0, family),
             MASKED(1, SOCKET_TYPE_MASK, kinds[i][0]), IS(2, kinds[i][1]));
}

/* Any other family or protocol could have the host load a module for it. */
static void add_sockets(Builder *builder)
{
    RULE(builder, SCMP_ACT_ALLOW, socketpair, IS(0, AF_UNIX));
    RULE(builder, SCMP_ACT_ALLOW, socket, IS(0, AF_UNIX));
    add_internet(builder, AF_INET, IPPROTO_ICMP);
    add_internet(builder, AF_INET6, IPPROTO_ICMPV6);
    RULE(builder, SCMP_ACT_ALLOW, socket, IS(0, AF_NETLINK), IS(2, NETLINK_ROUTE));
    RULE(builder, SCMP_ACT_ALLOW, socket, IS(0, AF_NETLINK), IS(2, NETLINK_SOCK_DIAG));
    /* PAM and useradd take only this answer for a kernel without auditing. */
    RULE(builder, SCMP_ACT_ERRNO(EPROTONOSUPPORT), socket, IS(0, AF_NETLINK), IS(2, NETLINK_AUDIT));
}

/* So could a terminal's line discipline. The kernel reads 32 bits of the request, and a rule can
 * say "differs" of those only one bit at a time. */
static void add_ioctls(Builder *builder)
{
    for (uint64_t bit = 1; bit <= UINT32_MAX; bit <<= 1)
        RULE(builder, SCMP_ACT_ALLOW, ioctl, MASKED(1, bit, ~(uint64_t)TIOCSETD & bit));
}

static int build(scmp_filter_ctx filter, const void *context)
{
    static const uint64_t personalities[] = { PER_LINUX, ADDR_NO_RANDOMIZE, QUERY_PERSONALITY };
    const uint32_t binary_tree = 2;
    Builder builder = { filter, seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, binary_tree) };

    (void)context;
    if (builder.result == 0)
        builder.result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    add_named(&builder, SCMP_ACT_ALLOW, allowed);
    add_named(&builder, SCMP_ACT_ERRNO(EPERM), not_permitted);
    RULE(&builder, SCMP_ACT_ALLOW, clone, MASKED(0, NAMESPACE_FLAGS, 0));
    for (size_t i = 0; i < COUNT_OF(personalities); i++)
        RULE(&builder, SCMP_ACT_ALLOW, personality, MASKED(0, UINT32_MAX, personalities[i]));
    add_sockets(&builder);
    add_ioctls(&builder);
    return builder.result;
}

bool container_filter(Buffer *program, Error **err)
{
    return syscall_filter_compile(build, NULL, program, err);
}
