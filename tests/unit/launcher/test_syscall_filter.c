#include <errno.h>
#include <linux/falloc.h>
#include <linux/filter.h>
#include <linux/kvm.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "../unit.h"
#include "launcher/syscall_filter.h"

/* The errno of one call, made by a child under the filter. Its arguments are invalid, so a call
 * that gets through does nothing. */
static int errno_under(bool (*make)(Buffer *, Error **), long call, long first, long second)
{
    AUTO_BUFFER Buffer program = { 0 };
    int status;

    assert_true(make(&program, NULL));
    struct sock_fprog filter = { program.len / sizeof(struct sock_filter),
                                 (struct sock_filter *)program.data };
    pid_t child = fork();
    if (child == 0) {
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) < 0)
            syscall(SYS_exit_group, 255);
        syscall(SYS_exit_group, syscall(call, first, second, 0, 0, 0, 0) < 0 ? errno : 0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static int errno_under_filter(long call, long first, long second)
{
    return errno_under(syscall_filter_for_qemu, call, first, second);
}

static int errno_for_firecracker(long call, long first, long second)
{
    return errno_under(syscall_filter_for_firecracker, call, first, second);
}

static void what_leads_out_of_the_jail_does_not_exist(void **state)
{
    static const long calls[] = { SYS_socket, SYS_connect,        SYS_mount,   SYS_unshare,
                                  SYS_setns,  SYS_ptrace,         SYS_bpf,     SYS_clone3,
                                  SYS_chroot, SYS_io_uring_setup, SYS_keyctl,  SYS_fchmod,
                                  SYS_linkat, SYS_userfaultfd,    SYS_fchownat };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        assert_int_equal(errno_under_filter(calls[i], -1, 0), ENOSYS);
        assert_int_equal(errno_for_firecracker(calls[i], -1, 0), ENOSYS);
    }
}

static void firecracker_gets_unix_sockets_and_its_own_filters(void **state)
{
    (void)state;
    assert_int_equal(errno_for_firecracker(SYS_socket, AF_UNIX, -1), EINVAL);
    assert_int_equal(errno_for_firecracker(SYS_socket, AF_INET, -1), ENOSYS);
    assert_int_equal(errno_for_firecracker(SYS_socket, AF_VSOCK, -1), ENOSYS);
    assert_int_equal(errno_for_firecracker(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0), EFAULT);
    assert_int_equal(errno_for_firecracker(SYS_clone, CLONE_SIGHAND | SIGCHLD, 0), ENOSYS);
    assert_int_equal(errno_for_firecracker(SYS_symlink, 0, 0), ENOSYS);
    assert_int_equal(errno_for_firecracker(SYS_fallocate, -1, 0), ENOSYS);
}

static void clone_makes_only_threads(void **state)
{
    (void)state;
    /* Without CLONE_VM, these flags are ones that the kernel itself refuses. */
    assert_int_equal(errno_under_filter(SYS_clone, CLONE_THREAD, 0), EINVAL);
    assert_int_equal(errno_under_filter(SYS_clone, CLONE_SIGHAND | SIGCHLD, 0), ENOSYS);
    assert_int_equal(errno_under_filter(SYS_clone, CLONE_THREAD | CLONE_NEWNET, 0), ENOSYS);
}

static void ioctls_go_by_their_number(void **state)
{
    (void)state;
    assert_int_equal(errno_under_filter(SYS_ioctl, -1, KVM_RUN), EBADF);
    assert_int_equal(errno_under_filter(SYS_ioctl, -1, TIOCSTI), ENOSYS);
}

static void no_space_is_taken_past_the_end_of_a_file(void **state)
{
    (void)state;
    assert_int_equal(
        errno_under_filter(SYS_fallocate, -1, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE), EBADF);
    assert_int_equal(errno_under_filter(SYS_fallocate, -1, FALLOC_FL_KEEP_SIZE), ENOSYS);
    assert_int_equal(errno_under_filter(SYS_fallocate, -1, FALLOC_FL_INSERT_RANGE), ENOSYS);
}

static void the_server_cannot_type_into_a_terminal(void **state)
{
    int status;

    (void)state;
    pid_t child = fork();
    if (child == 0) {
        bool guarded = syscall_filter_guard_terminal(NULL) && ioctl(-1, TIOCSTI, "") < 0 &&
                       errno == EPERM && ioctl(-1, FIONBIO, "") < 0 && errno == EBADF;
        syscall(SYS_exit_group, !guarded);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_leads_out_of_the_jail_does_not_exist),
        cmocka_unit_test(firecracker_gets_unix_sockets_and_its_own_filters),
        cmocka_unit_test(clone_makes_only_threads),
        cmocka_unit_test(ioctls_go_by_their_number),
        cmocka_unit_test(no_space_is_taken_past_the_end_of_a_file),
        cmocka_unit_test(the_server_cannot_type_into_a_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
