#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>

#include "api/operations/metrics.h"
#include "base/file.h"
#include "base/metrics.h"

/* The fields of /proc/self/stat, as proc(5) numbers them. */
enum { USER_TIME = 14, SYSTEM_TIME, THREADS = 20, START_TIME = 22, VIRTUAL_SIZE, RESIDENT_PAGES };

static bool read_fields(double fields[RESIDENT_PAGES + 1])
{
    AUTO_BUFFER Buffer text = { 0 };

    if (!file_read(AT_FDCWD, "/proc/self/stat", MIB, &text, NULL))
        return false;
    /* The second is the name, which may hold anything. */
    const char *field = strrchr(buffer_text(&text), ')');
    for (int number = 3; field && number <= RESIDENT_PAGES; number++) {
        field = strchr(field + 1, ' ');
        fields[number] = field ? strtod(field, NULL) : 0;
    }
    return field != NULL;
}

/* Worked out once, since alerts take any change of it for a restart. */
static double start_time(double seconds_after_boot)
{
    static _Atomic int64_t known;
    struct timespec uptime;

    if (!known && clock_gettime(CLOCK_BOOTTIME, &uptime) == 0)
        known = clock_wall() / SECOND - uptime.tv_sec + (int64_t)seconds_after_boot;
    return (double)known;
}

static void write_descriptors(Buffer *out)
{
    AUTO_NAMES char **names = dir_list(AT_FDCWD, "/proc/self/fd", NULL);
    struct rlimit limit;
    size_t count = 0;

    while (names && names[count])
        count++;
    if (names)
        metric_write_gauge(out, "process_open_fds", "Open descriptors.", (double)count);
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        metric_write_gauge(out, "process_max_fds", "The most that can be open.",
                           (double)limit.rlim_cur);
}

void process_write_metrics(Buffer *out)
{
    double fields[RESIDENT_PAGES + 1] = { 0 };
    double ticks = (double)sysconf(_SC_CLK_TCK);

    write_descriptors(out);
    if (!read_fields(fields))
        return;
    metric_write_head(out, "process_cpu_seconds_total", "counter",
                      "The server's CPU time, without that of guests.");
    metric_write_sample(out, "process_cpu_seconds_total", NULL, NULL,
                        (fields[USER_TIME] + fields[SYSTEM_TIME]) / ticks);
    metric_write_gauge(out, "process_resident_memory_bytes", "The server's resident memory.",
                       fields[RESIDENT_PAGES] * (double)sysconf(_SC_PAGESIZE));
    metric_write_gauge(out, "process_virtual_memory_bytes", "The server's address space.",
                       fields[VIRTUAL_SIZE]);
    metric_write_gauge(out, "process_threads", "The server's threads.", fields[THREADS]);
    metric_write_gauge(out, "process_start_time_seconds", "When it started, in Unix time.",
                       start_time(fields[START_TIME] / ticks));
}
