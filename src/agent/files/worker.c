#include "agent/files/worker.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "agent/account_files.h"
#include "agent/cgroup.h"
#include "agent/container.h"
#include "agent/files/tracker.h"
#include "agent/files/verbs.h"
#include "agent/root.h"

enum { WORKER_SOCKET = 3 };

static int tracker = -1; /* the socket to that worker, while there is one */

static bool regain_rights_on_files(void)
{
    const uint32_t rights =
        CAP_TO_MASK(CAP_CHOWN) | CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_FOWNER);
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { { rights, rights, 0 } };

    return syscall(SYS_capset, &header, sets) == 0;
}

static bool become_user(Job *job, const char *user, const char *workdir, Account *account)
{
    AUTO_ERROR Error *err = NULL;
    bool is_unchecked = job->request.flags & FILE_UNCHECKED;

    if (!account_look_up(user, account, &err))
        return job_fail(job, EINVAL, "%s", err->text);
    if (setgroups(account->group_count, account->groups) < 0 || setgid(account->gid) < 0 ||
        (is_unchecked && prctl(PR_SET_KEEPCAPS, 1) < 0) || setuid(account->uid) < 0 ||
        (is_unchecked && account->uid && !regain_rights_on_files()))
        return job_errno(job, "become user", account->name);
    const char *home = *workdir ? workdir : account->home;
    job->home = chdir(home) == 0 ? home : "/";
    return true;
}

static void serve(const LinkMessage *open, const FileRequest *request)
{
    static Verb *const verbs[] = {
        [FILE_STAT] = verb_stat,
        [FILE_LIST] = verb_list,
        [FILE_READ] = verb_read,
        [FILE_WRITE] = verb_write,
        [FILE_MAKE_DIRECTORY] = verb_make_directory,
        [FILE_REMOVE] = verb_remove,
        [FILE_RENAME] = verb_rename,
        [FILE_PACK] = verb_pack,
        [FILE_UNPACK] = verb_unpack,
        [FILE_WATCH] = verb_watch,
        [FILE_CHANGES_DISABLE] = verb_untracked,
        [FILE_CHANGES_QUERY] = verb_untracked,
    };
    Job job = { .socket = WORKER_SOCKET, .request = *request };
    AUTO_BUFFER Buffer user = { 0 };
    AUTO_BUFFER Buffer workdir = { 0 };
    Account account = { 0 };

    buffer_add(&user, open->user.data, open->user.len);
    buffer_add(&workdir, open->cwd.data, open->cwd.len);
    if (request->verb >= COUNT_OF(verbs) || !verbs[request->verb])
        job_set_failure(&job, ENOSYS, "the sandbox's agent is too old for this call");
    else if (become_user(&job, buffer_text(&user), buffer_text(&workdir), &account))
        verbs[request->verb](&job);
    job_finish(&job);
    account_free(&account);
}

/* The copy holds other commands' output, so no user may read its memory. */
static void leave_agent(const TaskPlace *place, int socket)
{
    for (size_t i = 0; i < COUNT_OF(place->joined); i++) {
        if (place->joined[i] >= 0 && write(place->joined[i], "0", 1) < 0)
            _exit(EXIT_FAILURE);
    }
    if (dup2(socket, WORKER_SOCKET) < 0 || dup2(STDIN_FILENO, STDOUT_FILENO) < 0 ||
        dup2(STDIN_FILENO, STDERR_FILENO) < 0 || close_range(WORKER_SOCKET + 1, ~0U, 0) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0 || !container_drop_own_rights())
        _exit(EXIT_FAILURE);
    prctl(PR_SET_NAME, "berth-files");
    umask(022);
}

/* As fork, but into a cgroup. Returns 0 in the child, which has only `socket` left. */
static pid_t fork_worker(int socket, int *pidfd)
{
    Cgroup *cgroup = cgroup_take(NULL);
    if (!cgroup)
        return -EAGAIN;

    const TaskPlace *place = cgroup_place(cgroup);
    struct clone_args args = { .flags = CLONE_INTO_CGROUP | CLONE_PIDFD | CLONE_CLEAR_SIGHAND |
                                        (place->hides_path ? CLONE_NEWCGROUP : 0),
                               .pidfd = (uintptr_t)pidfd,
                               .exit_signal = SIGCHLD,
                               .cgroup = (uint64_t)place->directory };
    pid_t pid = (pid_t)syscall(SYS_clone3, &args, sizeof args);
    int cause = errno;
    if (pid == 0)
        leave_agent(place, socket);
    else if (pid > 0)
        cgroup_give_back(cgroup); /* it is used again once it is empty */
    else
        cgroup_discard(cgroup);
    return pid < 0 ? -cause : pid;
}

static int start_tracker(void)
{
    AUTO_CLOSE int pidfd = -1;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    AUTO_CLOSE int near = ends[0];
    AUTO_CLOSE int far = ends[1];
    pid_t pid = fork_worker(far, &pidfd);
    if (pid == 0) {
        tracker_run(WORKER_SOCKET);
        _exit(EXIT_SUCCESS);
    }
    if (pid > 0)
        tracker = fd_take(&near);
    return MIN_OF(pid, 0);
}

/* 0 if the tracker has the call, and -ESRCH if it is for an ordinary worker. */
static int offer_to_tracker(const LinkMessage *open, uint64_t verb, int socket)
{
    if (verb == FILE_CHANGES_DISABLE)
        fd_close(&tracker);
    if (verb != FILE_CHANGES_ENABLE && verb != FILE_CHANGES_QUERY)
        return -ESRCH;
    int result = tracker < 0 ? -EPIPE : tracker_submit(tracker, open->user, open->data, socket);
    if (result != -EPIPE && result != -ECONNRESET)
        return result;
    fd_close(&tracker);
    if (verb == FILE_CHANGES_QUERY)
        return -ESRCH;
    return start_tracker() ?: tracker_submit(tracker, open->user, open->data, socket);
}

int worker_start(const LinkMessage *open, int *pidfd)
{
    FileRequest request;
    int ends[2];

    if (!file_request_decode(open->data, &request))
        return -EINVAL;
    if (!root_is_attached())
        return -EBUSY;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    AUTO_CLOSE int near = ends[0];
    AUTO_CLOSE int far = ends[1];
    if (fcntl(near, F_SETFL, O_NONBLOCK) < 0)
        return -errno;

    int offered = offer_to_tracker(open, request.verb, far);
    if (offered != -ESRCH)
        return offered ?: fd_take(&near);
    pid_t pid = fork_worker(far, pidfd);
    if (pid == 0) {
        serve(open, &request);
        _exit(EXIT_SUCCESS);
    }
    return pid < 0 ? pid : fd_take(&near);
}

void worker_end(int *pidfd)
{
    if (*pidfd >= 0 && syscall(SYS_pidfd_send_signal, *pidfd, SIGTERM, NULL, 0) == 0)
        syscall(SYS_pidfd_send_signal, *pidfd, SIGCONT, NULL, 0);
    fd_close(pidfd);
}
