/* berth-agent, the guest's PID 1: brings the machine up, then runs commands for the host. */
#include <fcntl.h>
#include <linux/capability.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>

#include "agent/boot.h"
#include "agent/cgroup.h"
#include "agent/channel.h"
#include "agent/container.h"
#include "agent/counter.h"
#include "agent/flush.h"
#include "agent/loop.h"
#include "agent/output.h"
#include "agent/pressure.h"
#include "agent/primer.h"
#include "agent/process.h"
#include "agent/session.h"
#include "agent/transport.h"
#include "base/file.h"
#include "base/log.h"
#include "link/container_entry.h"

/* About twice what a forked shell costs, so that a fork bomb runs out of tasks first. */
#define MEMORY_PER_TASK (512 * KIB)

static Watch child_exits;

static void reap(void *owner, uint32_t events)
{
    struct signalfd_siginfo signal;
    int status;

    (void)owner;
    (void)events;
    if (read(child_exits.fd, &signal, sizeof signal) < 0)
        return;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        processes_note_exit(pid, status);
        flush_note_exit(pid, status);
        primer_note_exit(pid);
    }
}

static bool watch_children(Error **err)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    child_exits =
        (Watch){ .fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), .ready = reap };
    return (child_exits.fd >= 0 && loop_watch(&child_exits, EPOLLIN)) ||
           error_errno(err, "watch children");
}

/* Set once here, so that starting a command need not. */
static bool set_what_commands_inherit(Error **err)
{
    AUTO_CLOSE int null = file_open(AT_FDCWD, "/dev/null", O_RDWR, err);

    if (null < 0)
        return false;
    /* The limit on tasks is each command's own: a user's would let one command block the rest. */
    if (dup2(null, STDIN_FILENO) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 16384, 524288 }) < 0 ||
        setrlimit(RLIMIT_NPROC, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }) < 0)
        return error_errno(err, "set the commands' defaults");
    /* A halted kernel leaves its VMM running, so the host would take the sandbox for alive. */
    return prctl(PR_CAPBSET_DROP, CAP_SYS_BOOT) == 0 || error_errno(err, "forbid halting");
}

/* So that the agent answers however busy the guest is. Its children start at the usual priority. */
static bool take_priority(Error **err)
{
    return (sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &(struct sched_param){ 0 }) ==
                0 &&
            setpriority(PRIO_PROCESS, 0, -20) == 0) ||
           error_errno(err, "raise the agent's priority");
}

static bool share_out_resources(Error **err)
{
    uint64_t memory = counter_read_file(AT_FDCWD, "/proc/meminfo", "MemAvailable:") * KIB;
    size_t output_budget = output_budget_for(memory);

    processes_set_budget(output_budget);

    if (!file_put(AT_FDCWD, "/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids", err))
        return false;
    int commands = dir_make(AT_FDCWD, "/sys/fs/cgroup/commands", 0755, err);
    return commands >= 0 && file_put(commands, "cgroup.subtree_control", "+memory +pids", err) &&
           pressure_guard(commands, 2 * output_budget + 4 * MIB, err) &&
           cgroups_open((CgroupParents){ commands, .memory = -1, .pids = -1 },
                        memory / MEMORY_PER_TASK, err);
}

static int start_machine(Error **err)
{
    if (!boot_machine(err) || !set_what_commands_inherit(err) || !take_priority(err) ||
        !share_out_resources(err))
        return -1;
    return boot_open_link(err);
}

static bool start(int argc, char **argv, Error **err)
{
    bool is_container = argc == 3 && text_equal(argv[1], CONTAINER_FLAG);

    /* Giving pages back and faulting them in again would slow bulk output. */
    mallopt(M_TRIM_THRESHOLD, 2 * LINK_WINDOW);
    if (!loop_open(err) || !watch_children(err))
        return false;
    int link = is_container ? container_take_over(argv[2], err) : start_machine(err);
    return link >= 0 && session_open(link, err);
}

int main(int argc, char **argv)
{
    AUTO_ERROR Error *err = NULL;

    if (getpid() != 1) {
        log_error("berth-agent runs only as a sandbox's first process");
        return EXIT_FAILURE;
    }
    if (!start(argc, argv, &err)) {
        log_error("berth-agent cannot start the guest: %s", err->text);
        tcdrain(STDERR_FILENO);
        reboot(RB_AUTOBOOT);
        return EXIT_FAILURE;
    }
    for (;;) {
        loop_turn();
        transport_receive();
        processes_tend();
        channels_tend();
        transport_flush();
        if (!processes_starting())
            cgroups_tidy();
    }
}
