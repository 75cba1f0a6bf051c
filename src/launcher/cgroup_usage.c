/* What the cgroups measure. */
#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "launcher/cgroup.h"

/* The number after `key` at the start of a line; "" takes the file's first. -1 for a missing
 * value or for "max". */
static int64_t number_in(const char *text, const char *key)
{
    for (const char *line = text; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        const char *digits = text_after(line, key);
        if (!digits)
            continue;
        char *end;
        int64_t value = strtoll(digits, &end, 10);
        return end == digits ? -1 : value;
    }
    return -1;
}

static int64_t read_number(const char *dir, const char *file, const char *key)
{
    AUTO_FREE char *path = xasprintf("%s/%s", dir, file);
    AUTO_BUFFER Buffer text = { 0 };
    return file_read(AT_FDCWD, path, MIB, &text, NULL) ? number_in(buffer_text(&text), key) : -1;
}

typedef struct {
    const char *limit;
    const char *current;
    const char *events;
    const char *inactive_file;
    const char *active_file;
} MemoryFiles;

static const MemoryFiles *memory_files(const Cgroup *cgroup)
{
    static const MemoryFiles legacy = { "memory.limit_in_bytes", "memory.usage_in_bytes",
                                        "memory.oom_control", "total_inactive_file ",
                                        "total_active_file " };
    static const MemoryFiles unified = { "memory.max", "memory.current", "memory.events",
                                         "inactive_file ", "active_file " };
    return cgroup->unified[CGROUP_MEMORY] ? &unified : &legacy;
}

void cgroup_usage(const Cgroup *cgroup, JailUsage *usage)
{
    const MemoryFiles *files = memory_files(cgroup);
    const char *memory = cgroup->path[CGROUP_MEMORY];
    const char *cpu = cgroup->path[CGROUP_CPU];
    const char *cpuacct = cgroup->path[CGROUP_CPUACCT];

    usage->memory_current = read_number(memory, files->current, "");
    usage->memory_max = read_number(memory, files->limit, "");
    usage->memory_cache = read_number(memory, "memory.stat",
                                      cgroup->unified[CGROUP_MEMORY] ? "file " : "total_cache ");
    usage->oom_kills = read_number(memory, files->events, "oom_kill ");
    usage->pids_current = read_number(cgroup->path[CGROUP_PIDS], "pids.current", "");
    usage->pids_max = read_number(cgroup->path[CGROUP_PIDS], "pids.max", "");
    usage->cpu_usage_usec = cgroup->unified[CGROUP_CPUACCT]
                                ? read_number(cpuacct, "cpu.stat", "usage_usec ")
                                : read_number(cpuacct, "cpuacct.usage", "") / 1000;
    if (cgroup->unified[CGROUP_CPU]) {
        usage->cpu_quota_usec = read_number(cpu, "cpu.max", "");
        AUTO_FREE char *quota = xasprintf("%lld ", (long long)usage->cpu_quota_usec);
        usage->cpu_period_usec = read_number(cpu, "cpu.max", quota);
    } else {
        usage->cpu_quota_usec = read_number(cpu, "cpu.cfs_quota_us", "");
        usage->cpu_period_usec = read_number(cpu, "cpu.cfs_period_us", "");
    }
}

static void apply_cgroup_limit(const char *dir, const MemoryFiles *files, HostMemory *memory)
{
    int64_t limit = read_number(dir, files->limit, "");
    if (limit < 0 || limit >= memory->total)
        return;

    int64_t cached = read_number(dir, "memory.stat", files->inactive_file) +
                     read_number(dir, "memory.stat", files->active_file);
    int64_t left = limit - read_number(dir, files->current, "") + cached;
    memory->total = limit;
    memory->available = MIN_OF(memory->available, MAX_OF(left, 0));
}

bool cgroup_host_memory(const Cgroup *home, HostMemory *memory, Error **err)
{
    AUTO_BUFFER Buffer info = { 0 };
    if (!file_read(AT_FDCWD, "/proc/meminfo", MIB, &info, err))
        return false;
    memory->total = number_in(buffer_text(&info), "MemTotal:") * KIB;
    memory->available = number_in(buffer_text(&info), "MemAvailable:") * KIB;

    AUTO_FREE char *dir = xstrdup(home->path[CGROUP_MEMORY]);
    for (char *slash; dir && (slash = strrchr(dir, '/')); *slash = '\0')
        apply_cgroup_limit(dir, memory_files(home), memory);
    return true;
}
