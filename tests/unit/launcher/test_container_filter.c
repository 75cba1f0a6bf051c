#include <errno.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "../unit.h"
#include "launcher/container/filter.h"
#include "launcher/jail_steps.h"

#define X32_CALL 0x40000000L
#define HIGH_BIT (1L << 32)

static Buffer program;

/* How a child under the filter ends after one call. Its arguments are invalid or harmless, so a
 * call that gets through does nothing. */
static int status_after(long call, long first, long second, long third)
{
    int status;
    pid_t child = fork();

    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
            !jail_install_filter(buffer_bytes(&program), 0, NULL))
            syscall(SYS_exit_group, 255);
        syscall(SYS_exit_group, syscall(call, first, second, third, -1L, -1L, -1L) < 0 ? errno : 0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static int errno_of(long call, long first, long second, long third)
{
    int status = status_after(call, first, second, third);

    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void the_kernels_riskier_parts_do_not_exist(void **state)
{
    static const long calls[] = {
        SYS_bpf,         SYS_io_uring_setup,  SYS_keyctl,      SYS_add_key,
        SYS_userfaultfd, SYS_perf_event_open, SYS_fsopen,      SYS_open_tree,
        SYS_move_mount,  SYS_mount_setattr,   SYS_io_setup,    SYS_open_by_handle_at,
        SYS_kexec_load,  SYS_vmsplice,        SYS_pidfd_getfd, SYS_modify_ldt,
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        assert_int_equal(errno_of(calls[i], -1, -1, -1), ENOSYS);
}

static void managing_the_host_is_not_permitted(void **state)
{
    static const long calls[] = { SYS_mount,         SYS_umount2,      SYS_unshare, SYS_setns,
                                  SYS_clock_settime, SYS_finit_module, SYS_swapon,  SYS_syslog };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        assert_int_equal(errno_of(calls[i], -1, -1, -1), EPERM);
}

static void clone_makes_no_namespace(void **state)
{
    static const long kinds[] = { CLONE_NEWNS,   CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC,
                                  CLONE_NEWUSER, CLONE_NEWPID,    CLONE_NEWNET };

    (void)state;
    /* Without CLONE_VM, the kernel itself refuses this flag. */
    assert_int_equal(errno_of(SYS_clone, CLONE_SIGHAND, 0, 0), EINVAL);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        assert_int_equal(errno_of(SYS_clone, CLONE_SIGHAND | kinds[i], 0, 0), ENOSYS);
}

static void only_the_usual_sockets_open(void **state)
{
    (void)state;
    assert_int_equal(errno_of(SYS_socket, AF_UNIX, SOCK_SEQPACKET, 0), 0);
    assert_int_equal(errno_of(SYS_socket, AF_INET, SOCK_STREAM | SOCK_CLOEXEC, IPPROTO_TCP), 0);
    assert_int_equal(errno_of(SYS_socket, AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0), 0);
    assert_int_equal(errno_of(SYS_socket, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE), 0);

    assert_int_equal(errno_of(SYS_socket, AF_NETLINK, SOCK_RAW, NETLINK_AUDIT), EPROTONOSUPPORT);
    assert_int_equal(errno_of(SYS_socket, AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER), ENOSYS);
    assert_int_equal(errno_of(SYS_socket, AF_INET, SOCK_SEQPACKET, 0), ENOSYS);
    assert_int_equal(errno_of(SYS_socket, AF_INET6, SOCK_STREAM, IPPROTO_SCTP), ENOSYS);
    for (long family = 0; family < 64; family++) {
        if (family == AF_UNIX || family == AF_INET || family == AF_INET6 || family == AF_NETLINK)
            continue;
        assert_int_equal(errno_of(SYS_socket, family, SOCK_STREAM, 0), ENOSYS);
        assert_int_equal(errno_of(SYS_socketpair, family, SOCK_STREAM, 0), ENOSYS);
    }
}

static void every_ioctl_passes_but_one(void **state)
{
    (void)state;
    for (long bit = 1; bit < HIGH_BIT; bit <<= 1)
        assert_int_equal(errno_of(SYS_ioctl, -1, TIOCSETD ^ bit, 0), EBADF);
    assert_int_equal(errno_of(SYS_ioctl, -1, TIOCSETD, 0), ENOSYS);
    assert_int_equal(errno_of(SYS_ioctl, -1, TIOCSETD | HIGH_BIT, 0), ENOSYS);
}

static void a_debugger_gets_its_personality_and_no_other(void **state)
{
    (void)state;
    assert_int_equal(errno_of(SYS_personality, ADDR_NO_RANDOMIZE, 0, 0), 0);
    assert_int_equal(errno_of(SYS_personality, READ_IMPLIES_EXEC, 0, 0), ENOSYS);
}

static void another_calling_convention_is_fatal(void **state)
{
    int status = status_after(X32_CALL | SYS_getpid, 0, 0, 0);

    (void)state;
    assert_true(WIFSIGNALED(status));
    assert_int_equal(WTERMSIG(status), SIGSYS);
}

static int compile(void **state)
{
    (void)state;
    return !container_filter(&program, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_kernels_riskier_parts_do_not_exist),
        cmocka_unit_test(managing_the_host_is_not_permitted),
        cmocka_unit_test(clone_makes_no_namespace),
        cmocka_unit_test(only_the_usual_sockets_open),
        cmocka_unit_test(every_ioctl_passes_but_one),
        cmocka_unit_test(a_debugger_gets_its_personality_and_no_other),
        cmocka_unit_test(another_calling_convention_is_fatal),
    };
    return cmocka_run_group_tests(tests, compile, NULL);
}
