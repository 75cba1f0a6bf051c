#include "cli/invoker.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "cli/interrupt.h"

enum { REPORT_FD = STDERR_FILENO + 1, REPORT_MAX = 64 * KIB };

static bool read_id(const char *variable, uint64_t *out, Error **err)
{
    const char *text = getenv(variable);

    return (text && parse_decimal(text, UINT32_MAX - 1, out)) ||
           error_set(err, ERR_INVALID, "--files-as-sudo-user needs %s, which sudo sets", variable);
}

static bool become_invoker(pid_t parent, Error **err)
{
    uint64_t user;
    uint64_t group;

    if (!read_id("SUDO_UID", &user, err) || !read_id("SUDO_GID", &group, err))
        return false;
    const struct passwd *account = getpwuid((uid_t)user);
    if ((account ? initgroups(account->pw_name, (gid_t)group) : setgroups(0, NULL)) < 0 ||
        setresgid(group, group, group) < 0 || setresuid(user, user, user) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGTERM) < 0)
        return error_errno(err, "become user %llu", (unsigned long long)user);
    return getppid() == parent;
}

static _Noreturn void work_as_invoker(pid_t parent, int report, InvokerWork *work, void *context)
{
    Error *failure = NULL;

    if (dup2(report, REPORT_FD) < 0)
        _exit(EXIT_FAILURE);
    closefrom(REPORT_FD + 1);
    bool done =
        interrupt_watch(&failure) && become_invoker(parent, &failure) && work(context, &failure);
    if (failure)
        dprintf(REPORT_FD, "%c%.*s", failure->kind, REPORT_MAX - 1, failure->text);
    _exit(done ? EXIT_SUCCESS : EXIT_FAILURE);
}

bool invoker_run(const Settings *settings, InvokerWork *work, void *context, Error **err)
{
    AUTO_BUFFER Buffer complaint = { 0 };
    pid_t parent = getpid();
    int ends[2];
    int status;

    if (!settings->run.files_as_sudo_user)
        return work(context, err);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "make a pipe");
    AUTO_CLOSE int report = ends[0];
    pid_t child = fork();
    if (child == 0)
        work_as_invoker(parent, ends[1], work, context);
    close(ends[1]);
    if (child < 0)
        return error_errno(err, "start a process");

    if (!interrupt_await(report, NULL))
        kill(child, SIGTERM);
    fd_read_rest(report, REPORT_MAX, &complaint, NULL);
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return error_errno(err, "wait for the child");
    if (WIFSIGNALED(status))
        return error_set(err, ERR_INTERNAL, "the child that works as the user died of signal %d",
                         WTERMSIG(status));
    if (complaint.len)
        return error_set(err, complaint.data[0] % ERR_KIND_COUNT, "%s",
                         buffer_text(&complaint) + 1);
    return WEXITSTATUS(status) == EXIT_SUCCESS;
}
