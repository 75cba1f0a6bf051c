/* A container's part of the v2 hierarchy, which it needs even where the controllers are on v1. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "launcher/cgroup.h"

/* A cgroup for each command whose processes live on, and none below those. */
#define DESCENDANTS_MAX "1024"
enum { DEPTH_MAX = 2 };

bool cgroup_create_tree(const Cgroup *cgroup, Error **err)
{
    AUTO_FREE char *depth = xasprintf("%d", DEPTH_MAX);
    AUTO_FREE char *controllers =
        xasprintf("%s %s", cgroup->unified[CGROUP_MEMORY] ? "+memory" : "",
                  cgroup->unified[CGROUP_PIDS] ? "+pids" : "");
    if (mkdir(cgroup->tree, 0755) < 0 && errno != EEXIST)
        return error_errno(err, "make cgroup %s", cgroup->tree);

    /* Before any process is inside, since moving one waits for an RCU grace period. */
    AUTO_CLOSE int tree = file_open(AT_FDCWD, cgroup->tree, O_PATH | O_DIRECTORY, err);
    return tree >= 0 && file_put(tree, "cgroup.max.descendants", DESCENDANTS_MAX, err) &&
           file_put(tree, "cgroup.max.depth", depth, err) &&
           (text_equal(controllers, " ") ||
            file_put(tree, "cgroup.subtree_control", controllers, err)) &&
           (mkdirat(tree, CGROUP_AGENT_LEAF, 0755) == 0 ||
            error_errno(err, "make the agent's cgroup"));
}

/* A failure shows when the parent is removed. */
static void remove_below(int parent, const char *name, int depth)
{
    AUTO_CLOSE int dir = file_open(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, NULL);
    AUTO_NAMES char **names = dir >= 0 ? dir_list(dir, ".", NULL) : NULL;

    for (char **child = names; child && *child; child++) {
        /* The kernel's own files nearly all have a dot in their names, and no child of ours has. */
        if (strchr(*child, '.') || unlinkat(dir, *child, AT_REMOVEDIR) == 0 || errno != EBUSY ||
            depth == DEPTH_MAX)
            continue;
        remove_below(dir, *child, depth + 1);
        unlinkat(dir, *child, AT_REMOVEDIR);
    }
}

bool cgroup_remove_tree(const Cgroup *cgroup, Error **err)
{
    remove_below(AT_FDCWD, cgroup->tree, 1);
    if (rmdir(cgroup->tree) < 0 && errno != ENOENT)
        return error_set(err, errno == EBUSY ? ERR_CONFLICT : ERR_INTERNAL, "remove cgroup %s: %m",
                         cgroup->tree);
    remove_below(AT_FDCWD, cgroup->path[CGROUP_MEMORY], 1);
    remove_below(AT_FDCWD, cgroup->path[CGROUP_PIDS], 1);
    return true;
}

/* Its pid in the innermost namespace comes last on the line. */
static bool is_first_process(long pid)
{
    AUTO_FREE char *path = xasprintf("/proc/%ld/status", pid);
    AUTO_BUFFER Buffer status = { 0 };

    return file_read(AT_FDCWD, path, MIB, &status, NULL) &&
           strstr(buffer_text(&status), "\t1\nNSpgid:");
}

bool cgroup_find_agent(const Cgroup *cgroup, pid_t *pid, Error **err)
{
    AUTO_FREE char *path = xasprintf("%s/" CGROUP_AGENT_LEAF "/cgroup.procs", cgroup->tree);
    AUTO_BUFFER Buffer pids = { 0 };

    if (!file_read(AT_FDCWD, path, MIB, &pids, err))
        return false;
    char *rest = (char *)buffer_text(&pids);
    for (long member; (member = strtol(rest, &rest, 10)) > 0;) {
        *pid = (pid_t)member;
        if (is_first_process(member))
            return true;
    }
    return error_set(err, ERR_NOT_FOUND, "the jail's process has exited");
}

int cgroup_open_in_tree(const Cgroup *cgroup, const char *name, int flags, Error **err)
{
    if (!cgroup->tree) {
        error_fill(err, ERR_INTERNAL, "that jail is not a container");
        return -1;
    }
    AUTO_FREE char *path = xasprintf("%s/%s", cgroup->tree, name);
    return file_open(AT_FDCWD, path, flags, err);
}
