#include "launcher/syscall_filter.h"

#include <errno.h>
#include <linux/falloc.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/file.h"

/* execve is here to start the VMM. It then reaches nothing new: the root is read-only, holds no
 * other program, and no_new_privs is set. */
static const char qemu_calls[] =
    "accept accept4 access arch_prctl brk clock_getres clock_gettime clock_nanosleep close "
    "close_range dup dup2 dup3 epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2 execve exit "
    "exit_group faccessat faccessat2 fcntl fdatasync fstat fstatfs fsync ftruncate futex "
    "getcwd getdents64 getegid geteuid getgid getpeername getpid getrandom getresgid getresuid "
    "getrlimit getrusage getsockname getsockopt gettid gettimeofday getuid listen lseek madvise "
    "membarrier memfd_create mmap mprotect mremap msync munmap nanosleep newfstatat openat pipe2 "
    "poll "
    "ppoll pread64 preadv prlimit64 pwrite64 pwritev read readlink readlinkat readv recvfrom "
    "recvmsg restart_syscall rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn "
    "rt_sigtimedwait sched_getaffinity sched_yield sendmsg sendto set_robust_list set_tid_address "
    "setsockopt shutdown sigaltstack signalfd4 statfs statx sysinfo tgkill time timerfd_create "
    "timerfd_settime umask uname write writev";

/* Without connect, so a guest reaches nothing through vsock. */
static const char firecracker_calls[] =
    "accept4 arch_prctl bind brk clock_gettime clock_nanosleep close dup dup2 epoll_create1 "
    "epoll_ctl epoll_pwait eventfd2 execve exit exit_group fcntl fstat fsync ftruncate futex "
    "getpid "
    "getrandom gettid listen lseek madvise memfd_create mmap mprotect mremap munmap nanosleep open "
    "poll prlimit64 read readv recvfrom recvmsg restart_syscall rt_sigaction rt_sigprocmask "
    "rt_sigreturn sched_yield sendmsg sendto set_tid_address sigaltstack stat timerfd_create "
    "timerfd_settime tkill write writev";

/* It cannot listen, run a program or make a process. */
static const char gateway_calls[] =
    "accept4 brk clock_gettime clock_nanosleep close connect epoll_create1 epoll_ctl epoll_pwait "
    "epoll_wait exit exit_group fcntl fstat futex getpeername getpid getrandom getsockname "
    "getsockopt gettid gettimeofday madvise mmap mprotect mremap munmap nanosleep newfstatat "
    "openat pipe2 poll ppoll prlimit64 read recvfrom recvmsg restart_syscall rseq rt_sigaction "
    "rt_sigprocmask rt_sigreturn sched_getaffinity sched_yield sendmsg sendto set_robust_list "
    "setsockopt shutdown sigaltstack splice time uname write writev";

#define NAMESPACE_FLAGS                                                                            \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID |  \
     CLONE_NEWNET)
#define IOCTL_TYPE_MASK 0xff00
#define ALL_BITS 0xffffffff

/* Allowed when one argument, under a mask, has a value. */
typedef struct {
    int call;
    unsigned argument;
    uint64_t mask;
    uint64_t value;
} Condition;

static const Condition qemu_conditions[] = {
    { SCMP_SYS(clone), 0, CLONE_THREAD | NAMESPACE_FLAGS, CLONE_THREAD },
    /* Other modes take space past the end of a file, which RLIMIT_FSIZE does not bound. */
    { SCMP_SYS(fallocate), 1, ALL_BITS, 0 },
    { SCMP_SYS(fallocate), 1, ALL_BITS, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE },
    { SCMP_SYS(fallocate), 1, ALL_BITS, FALLOC_FL_ZERO_RANGE },
    { SCMP_SYS(ioctl), 1, IOCTL_TYPE_MASK, KVMIO << 8 },
    { SCMP_SYS(ioctl), 1, ALL_BITS, FIONBIO },
    { SCMP_SYS(ioctl), 1, ALL_BITS, TUNGETIFF },
    { SCMP_SYS(ioctl), 1, ALL_BITS, TUNGETVNETHDRSZ },
    { SCMP_SYS(ioctl), 1, ALL_BITS, TUNSETOFFLOAD },
    { SCMP_SYS(ioctl), 1, ALL_BITS, TUNSETSTEERINGEBPF },
    { SCMP_SYS(ioctl), 1, ALL_BITS, TUNSETVNETHDRSZ },
    { SCMP_SYS(prctl), 0, ALL_BITS, PR_SET_NAME },
    { SCMP_SYS(prctl), 0, ALL_BITS, PR_SET_TIMERSLACK },
    { SCMP_SYS(prctl), 0, ALL_BITS, PR_CAPBSET_READ },
};

static const Condition firecracker_conditions[] = {
    { SCMP_SYS(clone), 0, CLONE_THREAD | NAMESPACE_FLAGS, CLONE_THREAD },
    { SCMP_SYS(ioctl), 1, IOCTL_TYPE_MASK, KVMIO << 8 },
    { SCMP_SYS(ioctl), 1, ALL_BITS, FIONBIO },
    { SCMP_SYS(ioctl), 1, ALL_BITS, TUNSETIFF },
    { SCMP_SYS(ioctl), 1, ALL_BITS, TUNSETOFFLOAD },
    { SCMP_SYS(ioctl), 1, ALL_BITS, TUNSETVNETHDRSZ },
    { SCMP_SYS(prctl), 0, ALL_BITS, PR_SET_NAME },
    { SCMP_SYS(prctl), 0, ALL_BITS, PR_SET_NO_NEW_PRIVS },
    { SCMP_SYS(seccomp), 1, ALL_BITS, 0 },
    { SCMP_SYS(socket), 0, ALL_BITS, AF_UNIX },
};

static const Condition gateway_conditions[] = {
    { SCMP_SYS(clone), 0, CLONE_THREAD | NAMESPACE_FLAGS, CLONE_THREAD },
    { SCMP_SYS(prctl), 0, ALL_BITS, PR_SET_NAME },
    { SCMP_SYS(socket), 0, ALL_BITS, AF_INET },
    { SCMP_SYS(socket), 0, ALL_BITS, AF_INET6 },
};

typedef struct {
    const char *calls;
    const Condition *conditions;
    size_t condition_count;
} AllowList;

static int allow(scmp_filter_ctx filter, const void *context)
{
    AllowList list = *(const AllowList *)context;
    AUTO_FREE char *names = xstrdup(list.calls);
    const Condition *conditions = list.conditions;
    int result = 0;

    for (char *rest = names, *name; result == 0 && (name = strsep(&rest, " "));)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name), 0);
    for (size_t i = 0; result == 0 && i < list.condition_count; i++) {
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, conditions[i].call, 1,
                                  SCMP_CMP(conditions[i].argument, SCMP_CMP_MASKED_EQ,
                                           conditions[i].mask, conditions[i].value));
    }
    return result;
}

bool syscall_filter_compile(int (*build)(scmp_filter_ctx filter, const void *context),
                            const void *context, Buffer *program, Error **err)
{
    AUTO_CLOSE int fd = memfd_create("filter", MFD_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "build the seccomp filter");

    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int result = filter ? build(filter, context) : -ENOMEM;
    if (result == 0)
        result = seccomp_export_bpf(filter, fd);
    seccomp_release(filter);
    if (result < 0)
        return error_set(err, ERR_INTERNAL, "build the seccomp filter: %s", strerror(-result));
    lseek(fd, 0, SEEK_SET);
    return fd_read_rest(fd, MIB, program, err);
}

bool syscall_filter_for_qemu(Buffer *program, Error **err)
{
    return syscall_filter_compile(
        allow, &(AllowList){ qemu_calls, qemu_conditions, COUNT_OF(qemu_conditions) }, program,
        err);
}

bool syscall_filter_for_firecracker(Buffer *program, Error **err)
{
    return syscall_filter_compile(
        allow,
        &(AllowList){ firecracker_calls, firecracker_conditions, COUNT_OF(firecracker_conditions) },
        program, err);
}

bool syscall_filter_for_gateway(Buffer *program, Error **err)
{
    return syscall_filter_compile(
        allow, &(AllowList){ gateway_calls, gateway_conditions, COUNT_OF(gateway_conditions) },
        program, err);
}

bool syscall_filter_guard_terminal(Error **err)
{
    static const uint64_t requests[] = { TIOCSTI, TIOCLINUX };
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int result = filter ? 0 : -ENOMEM;

    for (size_t i = 0; result == 0 && i < COUNT_OF(requests); i++) {
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(ioctl), 1,
                                  SCMP_CMP(1, SCMP_CMP_MASKED_EQ, ALL_BITS, requests[i]));
    }
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    return result == 0 ||
           error_set(err, ERR_INTERNAL, "install the seccomp filter: %s", strerror(-result));
}
