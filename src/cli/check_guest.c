/* The checks that change their process for good, and so run in a child. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/wait.h>

#include "base/file.h"
#include "cli/checks.h"
#include "cli/host.h"
#include "cli/interrupt.h"

#define CHILD_TIME (5 * MINUTE)

typedef bool Trial(Examination *examination, Error **err);

static _Noreturn void be_child(Trial *trial, Examination *examination, int report)
{
    Error *failure = NULL;

    stop_signals_handle(SIG_DFL);
    if (trial(examination, &failure))
        _exit(EXIT_SUCCESS);
    fd_write_all(report, failure->text, strlen(failure->text), NULL);
    _exit(EXIT_FAILURE);
}

static bool await_report(int report, Buffer *text, Error **err)
{
    struct pollfd events[] = { { report, POLLIN, 0 }, { interrupt_fd(), POLLIN, 0 } };

    if (TEMP_FAILURE_RETRY(poll(events, COUNT_OF(events), CHILD_TIME / MILLISECOND)) <= 0)
        return error_set(err, ERR_INTERNAL, "no result after %lld minutes", CHILD_TIME / MINUTE);
    return interrupt_check(err) && fd_read_rest(report, MIB, text, err);
}

static bool try_in_child(Trial *trial, Examination *examination, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };
    int ends[2];
    int status = 0;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "make a pipe");
    AUTO_CLOSE int report = ends[0];
    pid_t pid = fork();
    if (pid == 0)
        be_child(trial, examination, ends[1]);
    close(ends[1]);
    if (pid < 0)
        return error_errno(err, "start a process");

    bool reported = await_report(report, &text, err);
    if (!reported)
        kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    if (reported && WIFSIGNALED(status))
        return error_set(err, ERR_INTERNAL, "the trial died of signal %d", WTERMSIG(status));
    return reported && (status == 0 || error_set(err, ERR_INTERNAL, "%s", buffer_text(&text)));
}

static bool make_namespaces(Examination *examination, Error **err)
{
    static const struct {
        int flag;
        const char *name;
    } kinds[] = {
        { CLONE_NEWNS, "mount" }, { CLONE_NEWNET, "network" },   { CLONE_NEWIPC, "IPC" },
        { CLONE_NEWUTS, "UTS" },  { CLONE_NEWCGROUP, "cgroup" }, { CLONE_NEWPID, "PID" },
    };

    (void)examination;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (unshare(kinds[i].flag) < 0)
            return error_errno(err, "make a new %s namespace", kinds[i].name);
    }
    return true;
}

static bool try_as_server(Examination *examination, Accelerator accelerator, Error **err)
{
    Host host = { 0 };
    const Settings *settings = examination->settings;

    if (!host_open(&host, &examination->scratch, settings->cache_dir, err) ||
        !host_enter(&host, &examination->scratch, settings, err))
        return false;
    const Template *template = host_default_template(&host, err);
    Runtime *runtime = template ? host_open_runtime(&host, settings, err) : NULL;
    bool booted = runtime && (accelerator == ACCELERATOR_KVM
                                  ? host_try_kvm(&host, settings, runtime, ENGINE_QEMU, err)
                                  : runtime_try_boot(runtime, engine_current(runtime, ENGINE_QEMU),
                                                     template, err));
    launcher_stop(host.launcher);
    return booted;
}

static bool boot_emulated(Examination *examination, Error **err)
{
    return try_as_server(examination, ACCELERATOR_EMULATION, err);
}

static bool boot_on_kvm(Examination *examination, Error **err)
{
    return try_as_server(examination, ACCELERATOR_KVM, err);
}

bool check_namespaces(Examination *examination, Error **err)
{
    return try_in_child(make_namespaces, examination, err);
}

bool check_boot(Examination *examination, Error **err)
{
    examination->finding = xstrdup("an emulated guest booted in its jail and answered");
    return try_in_child(boot_emulated, examination, err);
}

bool check_kvm(Examination *examination, Error **err)
{
    examination->finding = xstrdup("a guest boots on KVM");
    return try_in_child(boot_on_kvm, examination, err);
}
