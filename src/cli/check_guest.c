/* The checks that change their process for good, and so run in a child. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/wait.h>

#include "base/file.h"
#include "catalog/firecracker_cache.h"
#include "cli/checks.h"
#include "cli/host.h"
#include "cli/interrupt.h"
#include "runtime/container.h"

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

/* On the accelerator that it starts out with. */
static bool start_guest(const Host *host, Runtime *runtime, EngineKind kind, Error **err)
{
    const Template *template = host_default_template(host, err);
    const Engine *engine = template ? engine_choose(runtime, kind, err) : NULL;

    if (!engine || kind != ENGINE_CONTAINER)
        return engine && runtime_try_boot(runtime, engine, template, err);
    Hardware hardware = hardware_for(runtime, engine, template, 1, MEMORY_MIB_MIN);
    AUTO_MACHINE Machine *machine = container_start(runtime, &hardware, (Id){ 0 }, NULL, err);
    return machine != NULL;
}

static bool try_as_server(Examination *examination, EngineKind kind, bool on_kvm, Error **err)
{
    /* As a server's do, they last as long as this child. */
    static struct {
        Host host;
        Runtime *runtime;
    } own;
    Host *host = &own.host;
    const Settings *settings = examination->settings;

    if (!host_open(host, &examination->scratch, settings->cache_dir, err) ||
        !host_enter(host, &examination->scratch, settings, err))
        return false;
    Runtime *runtime = own.runtime = host_open_runtime(host, settings, kind, err);
    bool started = runtime && (on_kvm ? host_try_kvm(host, settings, runtime, kind, err)
                                      : start_guest(host, runtime, kind, err));
    launcher_stop(host->launcher);
    return started;
}

static bool boot_emulated(Examination *examination, Error **err)
{
    return try_as_server(examination, ENGINE_QEMU, false, err);
}

static bool boot_on_kvm(Examination *examination, Error **err)
{
    return try_as_server(examination, ENGINE_QEMU, true, err);
}

static bool boot_on_firecracker(Examination *examination, Error **err)
{
    return try_as_server(examination, ENGINE_FIRECRACKER, true, err);
}

static bool start_container(Examination *examination, Error **err)
{
    return try_as_server(examination, ENGINE_CONTAINER, false, err);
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

bool check_firecracker(Examination *examination, Error **err)
{
    FirecrackerBuild build;
    AUTO_CLOSE int program = firecracker_cache_open(examination->settings->cache_dir, &build, err);

    if (program < 0)
        return false;
    AUTO_FREE char *name = xasprintf("version %d.%d.%d (sha256:%.12s)", build.version.major,
                                     build.version.minor, build.version.patch, build.digest.hex);
    examination->finding = xasprintf("%s boots a guest", name);
    return try_in_child(boot_on_firecracker, examination, err) ||
           error_wrap(err, "%s is installed", name);
}

bool check_container(Examination *examination, Error **err)
{
    examination->finding = xstrdup("a container started on the host's kernel and answered");
    return try_in_child(start_container, examination, err);
}
