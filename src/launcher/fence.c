#include "launcher/fence.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "launcher/cgroup.h"

#define FROZEN_TICK (50 * MILLISECOND)
#define LOOK_INTERVAL (250 * MILLISECOND)
#define ANSWER_TIME (10 * SECOND)

enum { SERVER_FD = 3, JAILS_FD, FILE_FD, FIRST_FREE_FD };

struct Fence {
    int socket; /* deadlines go out, and counts of thaws come back */
    int unanswered;
    int64_t thaws;
};

int64_t fence_clock(void)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* The launcher's child runs nothing of a sandbox's, and has a lock that the next server needs. */
static bool is_being_built(pid_t pid)
{
    AUTO_FREE char *path = xasprintf("/proc/%d/exe", pid);
    struct stat its;
    struct stat own;

    return stat(path, &its) == 0 && stat("/proc/self/exe", &own) == 0 && its.st_dev == own.st_dev &&
           its.st_ino == own.st_ino;
}

/* An empty one is left, or the launcher's child would be frozen as it enters. */
static void freeze_tree(const char *tree)
{
    AUTO_FREE char *events_path = xasprintf("%s/cgroup.events", tree);
    AUTO_FREE char *freeze_path = xasprintf("%s/cgroup.freeze", tree);
    AUTO_BUFFER Buffer events = { 0 };

    if (!file_read(AT_FDCWD, events_path, KIB, &events, NULL) ||
        !strstr(buffer_text(&events), "populated 0"))
        file_put(AT_FDCWD, freeze_path, "1", NULL);
}

/* The server thaws containers, since only it knows which of them it had frozen itself. */
static void act_on(Id jail, bool freezes)
{
    AUTO_CGROUP Cgroup cgroup = { 0 };
    pid_t pid;

    if (!cgroup_record_read(JAILS_FD, jail, &cgroup, NULL))
        return;
    AUTO_CLOSE int process = cgroup_open_process(&cgroup, &pid, NULL);
    if (freezes && process >= 0 && is_being_built(pid))
        return;
    if (cgroup.tree && freezes)
        freeze_tree(cgroup.tree);
    else if (!cgroup.tree && process >= 0)
        pidfd_send_signal(process, freezes ? SIGSTOP : SIGCONT, NULL, 0);
}

/* Ids rise with time, so `newest` leaves out the next server's jails. */
static void act_on_all(bool freezes, Id newest)
{
    AUTO_NAMES char **names = dir_list(JAILS_FD, ".", NULL);

    for (char **name = names; name && *name; name++) {
        if (id_is_set(id_of(*name)) && (!id_is_set(newest) || strcmp(*name, newest.text) < 0))
            act_on(id_of(*name), freezes);
    }
}

/* The file names the fence that is in charge. Its lock keeps two from acting at once. */
static bool is_in_charge(Id self)
{
    struct stat status;
    Id named = { 0 };

    return fstat(FILE_FD, &status) == 0 && status.st_nlink > 0 &&
           pread(FILE_FD, named.text, sizeof named.text - 1, 0) > 0 && id_equal(named, self);
}

static _Noreturn void outlive_server(Id self, int64_t deadline)
{
    Id newest = id_new();

    while (is_in_charge(self) && fence_clock() < deadline)
        clock_sleep(MIN_OF(deadline - fence_clock(), LOOK_INTERVAL));
    flock(FILE_FD, LOCK_EX);
    if (is_in_charge(self))
        act_on_all(true, newest);
    _exit(0);
}

/* An earlier fence may have frozen them. */
static void thaw(Id self)
{
    flock(FILE_FD, LOCK_EX);
    if (pwrite(FILE_FD, self.text, strlen(self.text), 0) < 0)
        _exit(1);
    act_on_all(false, (Id){ 0 });
    flock(FILE_FD, LOCK_UN);
}

static _Noreturn void keep(void)
{
    Id self = id_new();
    int64_t deadline = 0;
    int64_t thaws = 0;
    bool is_frozen = true;

    for (;;) {
        int64_t left = deadline - fence_clock();
        if (deadline && left <= 0) {
            act_on_all(true, (Id){ 0 });
            is_frozen = true;
        }
        if (!fd_wait(SERVER_FD, POLLIN,
                     deadline_in(left > 0 ? MIN_OF(left, LOOK_INTERVAL) : FROZEN_TICK)))
            continue;
        int64_t next;
        if (recv(SERVER_FD, &next, sizeof next, 0) != sizeof next)
            outlive_server(self, deadline);
        deadline = next;
        if (is_frozen && deadline > fence_clock()) {
            thaw(self);
            is_frozen = false;
            thaws++;
        }
        send(SERVER_FD, &thaws, sizeof thaws, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
}

/* Lets go of the server's listeners, locks and output, and of the signals that stop it. */
static void detach(int socket, int jails, int file)
{
    int kept[] = { socket, jails, file };
    int nothing = open("/dev/null", O_RDWR);

    for (size_t i = 0; i < COUNT_OF(kept); i++)
        kept[i] = fcntl(kept[i], F_DUPFD, FIRST_FREE_FD);
    for (int fd = 0; fd < FIRST_FREE_FD; fd++) {
        if (dup2(fd < SERVER_FD ? nothing : kept[fd - SERVER_FD], fd) < 0)
            _exit(1);
    }
    closefrom(FIRST_FREE_FD);
    prctl(PR_SET_NAME, "berth-fence");
    setsid();
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    file_put(AT_FDCWD, "/proc/self/oom_score_adj", "-1000", NULL);
}

Fence *fence_start(int state_dir, Error **err)
{
    AUTO_CLOSE int jails = file_open(state_dir, JAILS_DIR, O_RDONLY | O_DIRECTORY, err);
    AUTO_CLOSE int file =
        jails < 0 ? -1 : file_open(state_dir, FENCE_FILE, O_RDWR | O_CREAT | O_NOFOLLOW, err);
    int ends[2];

    if (file < 0)
        return NULL;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        error_fill_errno(err, "make the fence's socket");
        return NULL;
    }
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    pid_t pid = fork();
    if (pid == 0) {
        detach(theirs, jails, file);
        keep();
    }
    if (pid < 0) {
        error_fill_errno(err, "start the fence");
        return NULL;
    }
    Fence *fence = xcalloc(1, sizeof *fence);
    fence->socket = fd_take(&ours);
    return fence;
}

bool fence_set(Fence *fence, int64_t deadline, Error **err)
{
    if (send(fence->socket, &deadline, sizeof deadline, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return error_errno(err, "reach the fence");
    fence->unanswered++;
    return true;
}

int64_t fence_await_thaws(Fence *fence)
{
    for (; fence->unanswered; fence->unanswered--) {
        if (!fd_wait(fence->socket, POLLIN, deadline_in(ANSWER_TIME)) ||
            recv(fence->socket, &fence->thaws, sizeof fence->thaws, 0) != sizeof fence->thaws)
            return -1;
    }
    return fence->thaws;
}
