#include "sandbox/usage.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/disk.h"
#include "sandbox/core.h"

static int64_t disk_in_use(const Sandbox *sandbox)
{
    AUTO_CLOSE int disk =
        disk_open(sandbox->service->runtime, sandbox->record.disk, O_RDONLY, NULL);
    struct stat status;

    return disk >= 0 && fstat(disk, &status) == 0 ? status.st_blocks * 512 : 0;
}

void usage_sample(Sandbox *sandbox)
{
    Buffer *samples = &sandbox->samples;
    UsageSample last = { .time = sandbox->record.created_at };
    int64_t now = clock_wall();
    JailUsage usage;

    if (samples->len)
        memcpy(&last, samples->data + samples->len - sizeof last, sizeof last);
    if ((samples->len && now - last.time < USAGE_INTERVAL) ||
        !launcher_usage(sandbox->service->runtime->config.launcher, sandbox->record.machine, &usage,
                        NULL) ||
        usage.memory_current < 0)
        return;

    /* A wake starts a new jail, and its count. */
    int64_t used = usage.cpu_usage_usec -
                   (usage.cpu_usage_usec < last.cpu_usage_usec ? 0 : last.cpu_usage_usec);
    double share = samples->len ? (double)used * 1000 / (double)(now - last.time) : 0;
    int64_t memory = MIN_OF(usage.memory_current, sandbox->record.memory_mib * MIB);
    UsageSample sample = { now,
                           usage.cpu_usage_usec,
                           MIN_OF(share / (double)sandbox->record.vcpus, 1),
                           memory,
                           MIN_OF(MAX_OF(usage.memory_cache, 0), memory),
                           disk_in_use(sandbox) };
    if (samples->len == USAGE_SAMPLES_MAX * sizeof sample)
        buffer_consume(samples, sizeof sample);
    buffer_add(samples, &sample, sizeof sample);
}

bool usage_history(Service *service, Id org_id, Id id, Buffer *out, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_find(service, org_id, id, err);
    if (!sandbox)
        return false;

    LOCK_SCOPE(&sandbox->lock);
    if (sandbox->shown == SANDBOX_RUNNING)
        usage_sample(sandbox);
    buffer_add(out, sandbox->samples.data, sandbox->samples.len);
    return true;
}
