#include "agent/cgroup.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "agent/counter.h"
#include "agent/loop.h"
#include "base/file.h"

enum { SPARES_AT_START = 2, SPARES_MAX = 8, NESTING_MAX = 16 };

struct Cgroup {
    LIST_ENTRY(Cgroup) in_all;
    Cgroup *next; /* among the spares, or the returned */
    char name[24];
    TaskPlace place;
    int memory_events;
    Watch events;
    uint64_t earlier_oom_kills;
    bool killed_for_memory;
    bool reusable;
};

static CgroupParents parents;
static char tasks_max_text[24];
static LIST_HEAD(, Cgroup) all;
static Cgroup *spares;
static size_t spare_count;
static Cgroup *returned;

/* Root in the guest may make cgroups of its own below a command's. Children come first. */
static void walk(int parent, const char *name, int depth,
                 void (*visit)(int parent, const char *name, void *context), void *context)
{
    int fd = file_open(parent, name, O_RDONLY | O_DIRECTORY, NULL);
    DIR *listing = fd >= 0 && depth < NESTING_MAX ? fdopendir(fd) : NULL;

    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (entry->d_type == DT_DIR && !text_equal(entry->d_name, ".") &&
            !text_equal(entry->d_name, ".."))
            walk(fd, entry->d_name, depth + 1, visit, context);
    }
    if (listing)
        closedir(listing);
    else
        fd_close(&fd);
    visit(parent, name, context);
}

static void remove_directory(int parent, const char *name, void *context)
{
    (void)context;
    unlinkat(parent, name, AT_REMOVEDIR);
}

static void destroy(Cgroup *cgroup)
{
    LIST_REMOVE(cgroup, in_all);
    loop_close(&cgroup->events);
    fd_close(&cgroup->memory_events);
    fd_close(&cgroup->place.directory);
    fd_close(&cgroup->place.joined[0]);
    fd_close(&cgroup->place.joined[1]);
    if (unlinkat(parents.unified, cgroup->name, AT_REMOVEDIR) < 0)
        walk(parents.unified, cgroup->name, 0, remove_directory, NULL);
    if (parents.memory >= 0)
        remove_directory(parents.memory, cgroup->name, NULL);
    if (parents.pids >= 0)
        remove_directory(parents.pids, cgroup->name, NULL);
    free(cgroup);
}

static void events_changed(void *owner, uint32_t events)
{
    Cgroup *cgroup = owner;

    (void)events;
    if (cgroup_is_populated(cgroup))
        return;
    loop_watch(&cgroup->events, 0);
    cgroup_give_back(cgroup);
}

/* The command's directory for one controller, or -1. */
static int open_controller(const Cgroup *cgroup, int legacy_parent, int *tasks, Error **err)
{
    if (legacy_parent < 0)
        return file_open(cgroup->place.directory, ".", O_PATH, err);
    AUTO_CLOSE int directory = dir_make(legacy_parent, cgroup->name, 0755, err);
    *tasks = directory < 0 ? -1 : file_open(directory, "tasks", O_WRONLY, err);
    return *tasks < 0 ? -1 : fd_take(&directory);
}

static bool open_files(Cgroup *cgroup, Error **err)
{
    TaskPlace *place = &cgroup->place;

    place->directory = dir_make(parents.unified, cgroup->name, 0755, err);
    if (place->directory < 0)
        return false;
    AUTO_CLOSE int pids = open_controller(cgroup, parents.pids, &place->joined[0], err);
    if (pids < 0 || !file_put(pids, "pids.max", tasks_max_text, err))
        return false;
    AUTO_CLOSE int memory = open_controller(cgroup, parents.memory, &place->joined[1], err);
    if (memory < 0 || (parents.memory >= 0 &&
                       !file_put(memory, "memory.limit_in_bytes", parents.memory_limit, err)))
        return false;
    cgroup->events.fd = file_open(place->directory, "cgroup.events", O_RDONLY, err);
    cgroup->memory_events = file_open(
        memory, parents.memory < 0 ? "memory.events" : "memory.oom_control", O_RDONLY, err);
    return cgroup->events.fd >= 0 && cgroup->memory_events >= 0;
}

static void add_spare(Cgroup *cgroup)
{
    cgroup->next = spares;
    spares = cgroup;
    spare_count++;
}

static bool make_spare(Error **err)
{
    static uint64_t made;
    Cgroup *cgroup = xcalloc(1, sizeof *cgroup);

    *cgroup = (Cgroup){ .place = { -1, { -1, -1 }, parents.hides_path },
                        .memory_events = -1,
                        .events = { .fd = -1, .ready = events_changed, .owner = cgroup },
                        .reusable = true };
    LIST_INSERT_HEAD(&all, cgroup, in_all);
    snprintf(cgroup->name, sizeof cgroup->name, "%" PRIu64, ++made);
    if (!open_files(cgroup, err)) {
        destroy(cgroup);
        return error_wrap(err, "make a cgroup");
    }
    add_spare(cgroup);
    return true;
}

bool cgroups_open(CgroupParents given, uint64_t tasks_max, Error **err)
{
    parents = given;
    snprintf(tasks_max_text, sizeof tasks_max_text, "%" PRIu64, tasks_max);
    while (spare_count < SPARES_AT_START) {
        if (!make_spare(err))
            return false;
    }
    return true;
}

static void recycle(Cgroup *cgroup)
{
    bool populated = cgroup_is_populated(cgroup);

    if (populated && loop_watch(&cgroup->events, EPOLLPRI))
        return;
    if (populated || !cgroup->reusable || spare_count == SPARES_MAX) {
        destroy(cgroup);
        return;
    }
    cgroup->earlier_oom_kills = counter_read(cgroup->memory_events, "oom_kill");
    add_spare(cgroup);
}

static void recycle_returned(void)
{
    while (returned) {
        Cgroup *cgroup = returned;
        returned = cgroup->next;
        recycle(cgroup);
    }
}

void cgroups_tidy(void)
{
    recycle_returned();
    if (!spares)
        make_spare(NULL); /* cgroup_take tries again, and reports */
}

bool cgroups_populated(void)
{
    return counter_read_file(parents.unified, "cgroup.events", "populated") != 0;
}

bool cgroups_freeze(bool frozen, Error **err)
{
    return file_put(parents.unified, "cgroup.freeze", frozen ? "1" : "0", err);
}

Cgroup *cgroup_take(Error **err)
{
    if (!spares)
        recycle_returned();
    if (!spares && !make_spare(err))
        return NULL;
    Cgroup *cgroup = spares;
    spares = cgroup->next;
    spare_count--;
    return cgroup;
}

void cgroup_give_back(Cgroup *cgroup)
{
    if (!cgroup)
        return;
    cgroup->next = returned;
    returned = cgroup;
}

void cgroup_discard(Cgroup *cgroup)
{
    cgroup->reusable = false;
    cgroup_give_back(cgroup);
}

const TaskPlace *cgroup_place(const Cgroup *cgroup)
{
    return &cgroup->place;
}

static bool kill_all(Cgroup *cgroup)
{
    /* Some kernels also kill whatever is later cloned into a cgroup that was killed once. */
    cgroup->reusable = false;
    return file_put(cgroup->place.directory, "cgroup.kill", "1", NULL);
}

void cgroups_kill_largest(void)
{
    Cgroup *largest = NULL;
    uint64_t most = 0;

    for (Cgroup *cgroup = LIST_FIRST(&all); cgroup; cgroup = LIST_NEXT(cgroup, in_all)) {
        uint64_t used = counter_read_file(cgroup->place.directory, "memory.stat", "anon");
        if (used > most && cgroup_is_populated(cgroup)) {
            largest = cgroup;
            most = used;
        }
    }
    if (largest)
        largest->killed_for_memory = kill_all(largest);
}

static void list_members(int parent, const char *name, void *context)
{
    AUTO_FREE char *path = xasprintf("%s/cgroup.procs", name);
    file_read(parent, path, 4 * MIB, context, NULL);
}

void cgroup_signal(Cgroup *cgroup, pid_t leader, int number)
{
    AUTO_BUFFER Buffer members = { 0 };

    if (number != SIGKILL || !kill_all(cgroup))
        walk(parents.unified, cgroup->name, 0, list_members, &members);

    /* The leader first, or a shell could see its child die and run the next command. */
    kill(leader, number);
    char *rest = (char *)buffer_text(&members);
    for (long pid; (pid = strtol(rest, &rest, 10)) > 0;) {
        if (pid != leader)
            kill((pid_t)pid, number);
    }
}

bool cgroup_is_populated(const Cgroup *cgroup)
{
    return counter_read(cgroup->events.fd, "populated") != 0;
}

bool cgroup_ran_out_of_memory(const Cgroup *cgroup)
{
    return cgroup->killed_for_memory ||
           counter_read(cgroup->memory_events, "oom_kill") > cgroup->earlier_oom_kills;
}
