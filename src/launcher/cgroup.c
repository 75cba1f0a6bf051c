#include "launcher/cgroup.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"

#define HOME_LOCK_WAIT SECOND

enum { CPU_PERIOD_USEC = 100000, MOVE_ROUNDS = 20 };

static bool put(const Cgroup *cgroup, CgroupController controller, const char *file,
                const char *text, Error **err)
{
    AUTO_FREE char *path = xasprintf("%s/%s", cgroup->path[controller], file);
    return file_put(AT_FDCWD, path, text, err);
}

const char *cgroup_unified_path(const Cgroup *cgroup)
{
    for (int i = 0; i < CGROUP_CPUACCT; i++) {
        if (cgroup->unified[i])
            return cgroup->path[i];
    }
    return NULL;
}

static bool has_unified(const Cgroup *cgroup)
{
    return cgroup->unified[CGROUP_PIDS] || cgroup->unified[CGROUP_MEMORY] ||
           cgroup->unified[CGROUP_CPU];
}

/* Locked, since several servers may share one home. Any local user can take that lock too, so the
 * work goes on without it rather than stall the launcher. */
static int open_unified_home(const Cgroup *cgroup, Error **err)
{
    AUTO_FREE char *path = xstrdup(cgroup_unified_path(cgroup));
    int home = file_open(AT_FDCWD, dirname(path), O_RDONLY | O_DIRECTORY, err);
    int64_t deadline = deadline_in(HOME_LOCK_WAIT);

    while (home >= 0 && flock(home, LOCK_EX | LOCK_NB) < 0 && clock_monotonic() < deadline)
        clock_sleep(MILLISECOND);
    return home;
}

static bool switch_controllers(int home, const Cgroup *cgroup, char sign, Error **err)
{
    AUTO_BUFFER Buffer change = { 0 };
    for (int i = 0; i < CGROUP_CPUACCT; i++) {
        if (cgroup->unified[i])
            buffer_printf(&change, "%c%s ", sign, cgroup_controller_names[i]);
    }
    return file_put(home, "cgroup.subtree_control", buffer_text(&change), err);
}

static void move_processes(int home, const char *from, const char *to)
{
    AUTO_BUFFER Buffer pids = { 0 };
    if (!file_read(home, from, 16 * MIB, &pids, NULL) || !pids.len)
        return;
    for (char *rest = (char *)pids.data, *pid; (pid = strsep(&rest, "\n"));) {
        if (*pid)
            file_put(home, to, pid, NULL); /* it may have exited */
    }
}

/* systemd passes a controller down only where a unit asks for it, and a terminal or a plain service
 * does not ask for cpu. So the cgroups above pass it on too, as they do for a container. */
static bool enable_controllers(int dir, const Cgroup *cgroup, Error **err)
{
    if (switch_controllers(dir, cgroup, '+', err))
        return true;
    if (errno != ENOENT)
        return false;
    AUTO_CLOSE int parent = file_open(dir, "..", O_RDONLY | O_DIRECTORY, NULL);
    if (file_exists(parent, "cgroup.subtree_control"))
        enable_controllers(parent, cgroup, NULL);
    return switch_controllers(dir, cgroup, '+', err);
}

static bool pin_controllers(int home, const Cgroup *cgroup, Error **err)
{
    AUTO_CLOSE int pin = dir_make(home, CGROUP_PIN, 0755, err);
    return (pin >= 0 && switch_controllers(pin, cgroup, '+', err)) ||
           error_wrap(err, "cgroup " CGROUP_PIN);
}

static bool delegate(int home, const Cgroup *cgroup, Error **err)
{
    for (int round = 0; !enable_controllers(home, cgroup, err); round++) {
        if (errno != EBUSY || round == MOVE_ROUNDS)
            return error_wrap(err, "the server's cgroup lacks the pids, memory or cpu controller "
                                   "(start it under `systemd-run --scope -p Delegate=yes`)");
        if (mkdirat(home, CGROUP_HOST_LEAF, 0755) < 0 && errno != EEXIST)
            return error_errno(err, "make cgroup " CGROUP_HOST_LEAF);
        move_processes(home, "cgroup.procs", CGROUP_HOST_LEAF "/cgroup.procs");
    }
    error_clear(err);
    return pin_controllers(home, cgroup, err);
}

/* After the last jail, leaves home as it was found. */
static void undelegate(int home, const Cgroup *cgroup)
{
    AUTO_NAMES char **names = dir_list(home, ".", NULL);
    if (!names)
        return;
    for (char **name = names; *name; name++) {
        if (text_after(*name, CGROUP_PREFIX) && !text_equal(*name, CGROUP_HOST_LEAF) &&
            !text_equal(*name, CGROUP_PIN))
            return;
    }
    unlinkat(home, CGROUP_PIN, AT_REMOVEDIR);
    if (!file_exists(home, CGROUP_HOST_LEAF) || !switch_controllers(home, cgroup, '-', NULL))
        return;
    for (int round = 0; round < MOVE_ROUNDS; round++) {
        move_processes(home, CGROUP_HOST_LEAF "/cgroup.procs", "cgroup.procs");
        if (unlinkat(home, CGROUP_HOST_LEAF, AT_REMOVEDIR) == 0)
            return;
    }
}

bool cgroup_limit_cpu(const Cgroup *cgroup, int64_t percent, Error **err)
{
    AUTO_FREE char *quota = xasprintf("%lld", (long long)percent * CPU_PERIOD_USEC / 100);
    if (cgroup->unified[CGROUP_CPU])
        return put(cgroup, CGROUP_CPU, "cpu.max", quota, err);

    /* v1 refuses a quota above the parent's, which then is the tighter limit anyway. */
    AUTO_ERROR Error *failure = NULL;
    return put(cgroup, CGROUP_CPU, "cpu.cfs_quota_us", quota, &failure) || errno == EINVAL ||
           error_move(err, &failure);
}

bool cgroup_weigh_cpu(const Cgroup *cgroup, int64_t weight, Error **err)
{
    bool unified = cgroup->unified[CGROUP_CPU];
    AUTO_FREE char *text = xasprintf("%lld", (long long)(unified ? weight : weight * 1024 / 100));

    return put(cgroup, CGROUP_CPU, unified ? "cpu.weight" : "cpu.shares", text, err);
}

/* As much again may be swapped out. A kernel that does not count swap has neither file. */
static bool limit_swap(const Cgroup *cgroup, int64_t memory_bytes, Error **err)
{
    bool unified = cgroup->unified[CGROUP_MEMORY];
    AUTO_FREE char *limit = xasprintf("%lld", (long long)memory_bytes * (unified ? 1 : 2));
    AUTO_ERROR Error *failure = NULL;

    return put(cgroup, CGROUP_MEMORY, unified ? "memory.swap.max" : "memory.memsw.limit_in_bytes",
               limit, &failure) ||
           failure->kind == ERR_NOT_FOUND || error_move(err, &failure);
}

static bool set_limits(const Cgroup *cgroup, const CgroupLimits *limits, Error **err)
{
    const char *memory_file =
        cgroup->unified[CGROUP_MEMORY] ? "memory.max" : "memory.limit_in_bytes";
    AUTO_FREE char *memory = xasprintf("%lld", (long long)limits->memory_bytes);
    AUTO_FREE char *pids = xasprintf("%lld", (long long)limits->pids);

    return put(cgroup, CGROUP_PIDS, "pids.max", pids, err) &&
           put(cgroup, CGROUP_MEMORY, memory_file, memory, err) &&
           limit_swap(cgroup, limits->memory_bytes, err) &&
           cgroup_limit_cpu(cgroup, limits->cpu_percent, err);
}

static bool is_used(const Cgroup *cgroup, CgroupController controller)
{
    /* v2 counts CPU time without a controller. */
    return !cgroup->unified[controller] || controller != CGROUP_CPUACCT || has_unified(cgroup);
}

bool cgroup_create(const Cgroup *cgroup, const CgroupLimits *limits, Error **err)
{
    AUTO_CLOSE int home = -1;

    if (has_unified(cgroup)) {
        home = open_unified_home(cgroup, err);
        if (home < 0 || !delegate(home, cgroup, err))
            return false;
    }
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++) {
        if (is_used(cgroup, i) && mkdir(cgroup->path[i], 0755) < 0 && errno != EEXIST)
            return error_set(err, ERR_INTERNAL, "make cgroup %s: %m", cgroup->path[i]);
    }
    return set_limits(cgroup, limits, err) || error_wrap(err, "limit the cgroup");
}

bool cgroup_remove(const Cgroup *cgroup, Error **err)
{
    if (cgroup->tree && !cgroup_remove_tree(cgroup, err))
        return false;
    for (int i = CGROUP_CONTROLLER_COUNT - 1; i >= 0; i--) {
        if (file_exists(AT_FDCWD, cgroup->path[i]) && rmdir(cgroup->path[i]) < 0)
            return error_set(err, errno == EBUSY ? ERR_CONFLICT : ERR_INTERNAL,
                             "remove cgroup %s: %m", cgroup->path[i]);
    }
    AUTO_CLOSE int home = has_unified(cgroup) ? open_unified_home(cgroup, NULL) : -1;
    if (home >= 0)
        undelegate(home, cgroup);
    return true;
}

bool cgroup_enter_legacy(const Cgroup *cgroup, Error **err)
{
    /* Moving one thread, unlike a whole process, waits for no RCU grace period. */
    for (int i = 0; i < CGROUP_CONTROLLER_COUNT; i++) {
        if (!cgroup->unified[i] && !put(cgroup, i, "tasks", "0", err))
            return false;
    }
    return true;
}

static bool read_first_pid(const Cgroup *cgroup, pid_t *pid, Error **err)
{
    if (cgroup->tree)
        return cgroup_find_agent(cgroup, pid, err);

    AUTO_FREE char *path = xasprintf("%s/cgroup.procs", cgroup->path[CGROUP_PIDS]);
    AUTO_BUFFER Buffer pids = { 0 };

    if (!file_read(AT_FDCWD, path, MIB, &pids, err))
        return false;
    *pid = (pid_t)strtol(buffer_text(&pids), NULL, 10);
    return *pid > 0 || error_set(err, ERR_NOT_FOUND, "the jail's process has exited");
}

int cgroup_open_process(const Cgroup *cgroup, pid_t *pid, Error **err)
{
    pid_t again;

    if (!read_first_pid(cgroup, pid, err))
        return -1;
    AUTO_CLOSE int pidfd = pidfd_open(*pid, 0);
    if (pidfd < 0 && errno != ESRCH) {
        error_fill_errno(err, "open process %d", *pid);
        return -1;
    }
    /* The pid could have gone to a stranger between the two steps. */
    if (pidfd >= 0 && read_first_pid(cgroup, &again, NULL) && again == *pid)
        return fd_take(&pidfd);
    error_fill(err, ERR_NOT_FOUND, "the jail's process has exited");
    return -1;
}

bool cgroup_try(Error **err)
{
    AUTO_CGROUP Cgroup home = { 0 };
    if (!cgroup_find_home(NULL, &home, err))
        return false;

    AUTO_CGROUP Cgroup trial = cgroup_child(&home, id_new());
    CgroupLimits limits = { .memory_bytes = 64 * MIB, .cpu_percent = 100, .pids = 8 };
    bool created = cgroup_create(&trial, &limits, err);
    return cgroup_remove(&trial, created ? err : NULL) && created;
}
