/* Linked into the program of `make test-sanitized`, and into no other. A sanitizer writes to the
 * standard error, which a jailed or detached process lacks, and reads its options from the
 * environment, which a jail clears. tests/harness/sanitizers.py has the other end. */
#include <fcntl.h>
#include <jansson.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REPORTS_PATH "/run/berth-sanitizer-reports"
/* For what a sanitizer calls from within itself. */
#define UNWATCHED __attribute__((no_sanitize("address", "thread", "undefined")))

enum { TEXT_SIZE = 16 << 20, EXIT_REPORTED = 66 };

/* A mapping outlasts a change of user, root and descriptors, and takes no system call to fill. */
static struct {
    _Atomic uint64_t programs;
    _Atomic uint64_t len;
    volatile char text[TEXT_SIZE];
} * reports;

__attribute__((constructor)) static void map_reports(void)
{
    int fd = open(REPORTS_PATH, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return;
    if (lseek(fd, 0, SEEK_END) == sizeof *reports) {
        void *mapped = mmap(NULL, sizeof *reports, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        reports = mapped == MAP_FAILED ? NULL : mapped;
    }
    close(fd);
    if (reports)
        reports->programs++;
}

/* The sanitizers and the linker look for these names, so no header has them. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

UNWATCHED void __sanitizer_on_print(const volatile char *text)
{
    uint64_t len = 0;

    if (!reports)
        return;
    while (text[len])
        len++;
    for (uint64_t at = atomic_fetch_add(&reports->len, len); *text && at < TEXT_SIZE; at++)
        reports->text[at] = *text++;
}

/* A workshop starts inside its jail, where the file is not. Its end fails the build instead. */
UNWATCHED void __sanitizer_report_error_summary(const char *summary)
{
    if (!reports)
        syscall(SYS_exit_group, EXIT_REPORTED);
    __sanitizer_on_print(summary);
    __sanitizer_on_print("\n");
}

#ifdef __SANITIZE_ADDRESS__

int __lsan_do_recoverable_leak_check(void);
_Noreturn void __real__exit(int status);

/* test_crash_steps.py preloads a library. With the usual quarantine a launcher grows to 450 MiB,
 * and the suite keeps several. */
UNWATCHED const char *__asan_default_options(void)
{
    return "detect_stack_use_after_return=1:handle_abort=1:verify_asan_link_order=0:"
           "quarantine_size_mb=32";
}

UNWATCHED const char *__ubsan_default_options(void)
{
    return "print_stacktrace=1";
}

/* The search forks a tracer. A jail denies ptrace, and from a new PID namespace it would hang. */
static bool can_search_for_leaks(void)
{
    struct stat own;
    struct stat of_children;

    return getpid() != 1 && stat("/proc/self/ns/pid", &own) == 0 &&
           stat("/proc/self/ns/pid_for_children", &of_children) == 0 &&
           own.st_ino == of_children.st_ino;
}

/* The server and the launcher end here, past the usual search for leaks. */
_Noreturn void __wrap__exit(int status)
{
    if (can_search_for_leaks())
        __lsan_do_recoverable_leak_check();
    __real__exit(status);
}

#endif

#ifdef __SANITIZE_THREAD__

int __clone(int (*run)(void *), void *stack, int flags, void *argument);
int __real_connect(int fd, const struct sockaddr *address, socklen_t len);
void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);

/* By default a process lingers for a second at its end. */
UNWATCHED const char *__tsan_default_options(void)
{
    return "atexit_sleep_ms=0:second_deadlock_stack=1:history_size=4";
}

/* Before its atomic change of a count, jansson reads the count plainly to see whether the value is
 * a constant such as null. That never changes. */
UNWATCHED const char *__tsan_default_suppressions(void)
{
    return "race_top:^json_incref$\n"
           "race_top:^json_decref$\n";
}

/* TSan does not see the references that are given up inside jansson, so the last holder's free
 * would seem to race with the other holders' reads. One that comes too early shows under ASan. */
static void free_json(void *block)
{
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    free(block);
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

__attribute__((constructor)) static void hook_jansson(void)
{
    json_set_alloc_funcs(malloc, free_json);
}

/* TSan takes each clone for a fork, and so would unlock twice what CLONE_VM shares. */
int __wrap_clone(int (*run)(void *), void *stack, int flags, void *argument)
{
    return __clone(run, stack, flags, argument);
}

/* It takes each connect for the making of a descriptor. To AF_UNSPEC it only ends a connection, as
 * shutdown does, which is how one thread interrupts another. */
int __wrap_connect(int fd, const struct sockaddr *address, socklen_t len)
{
    return address->sa_family == AF_UNSPEC ? (int)syscall(SYS_connect, fd, address, len)
                                           : __real_connect(fd, address, len);
}

#endif
