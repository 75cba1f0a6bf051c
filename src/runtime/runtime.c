#include "runtime/runtime.h"

#include <cpuid.h>
#include <stdatomic.h>
#include <x86intrin.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "runtime/pairs.h"

#define TSC_MEASURING_TIME (40 * MILLISECOND)

typedef struct {
    int64_t time;
    uint64_t ticks;
} TscSample;

/* Of several tries, the one least disturbed by the scheduler. */
static TscSample sample_tsc(void)
{
    TscSample best = { 0 };
    uint64_t least_spread = UINT64_MAX;

    for (int i = 0; i < 32; i++) {
        uint64_t before = __rdtsc();
        int64_t now = clock_monotonic();
        uint64_t spread = __rdtsc() - before;
        if (spread < least_spread) {
            least_spread = spread;
            best = (TscSample){ now, before + spread / 2 };
        }
    }
    return best;
}

static int64_t measure_tsc_khz(void)
{
    TscSample start = sample_tsc();
    clock_sleep(TSC_MEASURING_TIME);
    TscSample end = sample_tsc();
    return (int64_t)((double)(end.ticks - start.ticks) * 1e6 / (double)(end.time - start.time));
}

/* The vendor, the family, model and stepping, and the instruction sets. */
static char *describe_cpu(void)
{
    unsigned vendor[4] = { 0 };
    unsigned basic[4] = { 0 };
    unsigned extended[4] = { 0 };

    __get_cpuid(0, &vendor[3], &vendor[0], &vendor[2], &vendor[1]);
    __get_cpuid(1, &basic[0], &basic[1], &basic[2], &basic[3]);
    __get_cpuid_count(7, 0, &extended[0], &extended[1], &extended[2], &extended[3]);
    return xasprintf("%.12s-%x-%x-%x", (const char *)vendor, basic[0], basic[2], extended[1]);
}

Runtime *runtime_open(const RuntimeConfig *config, Error **err)
{
    Runtime *runtime = xcalloc(1, sizeof *runtime);
    *runtime = (Runtime){
        .config = *config,
        .blanks = blanks_new(config->disks_dir),
        .cpu = describe_cpu(),
        .tsc_khz = measure_tsc_khz(),
        .machines_dir = dir_make(config->data_dir, "machines", 0700, err),
        .snapshots_dir = dir_make(config->data_dir, "snapshots", 0700, err),
    };
    engines_list(runtime);
    if (runtime->machines_dir >= 0 && runtime->snapshots_dir >= 0 &&
        (runtime->pairs = pairs_open(runtime, err)))
        return runtime;
    runtime_close(runtime);
    return NULL;
}

void runtime_close(Runtime *runtime)
{
    if (!runtime)
        return;
    fd_close(&runtime->machines_dir);
    fd_close(&runtime->snapshots_dir);
    for (size_t i = 0; i < runtime->engine_count; i++) {
        free(runtime->engines[i].name);
        free(runtime->engines[i].obstacle);
    }
    blanks_free(runtime->blanks);
    pairs_close(runtime->pairs);
    free(runtime->emulation_notice);
    free(runtime->cpu);
    free(runtime);
}

void runtime_note_emulation(Runtime *runtime)
{
    AUTO_FREE char *notice = atomic_exchange(&runtime->emulation_notice, NULL);

    if (notice)
        log_warning("%s", notice);
}
