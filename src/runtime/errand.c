#include "runtime/errand.h"

#include <unistd.h>

#include "base/memory.h"
#include "base/thread.h"

static void *enter(void *argument)
{
    Errand *errand = argument;

    errand->run(errand->argument, &errand->failure);
    return NULL;
}

void errand_start(Errand *errand, const char *name)
{
    errand->has_thread = thread_start(name, enter, errand, &errand->thread, NULL);
    if (!errand->has_thread)
        enter(errand);
}

bool errand_await(Errand *errand, Error **err)
{
    if (errand->has_thread)
        pthread_join(errand->thread, NULL);
    return !errand->failure || error_move(err, &errand->failure);
}

bool errand_share(const char *name, size_t most, bool (*run)(void *argument, Error **err),
                  void *argument, Error **err)
{
    size_t count = MIN_OF((size_t)sysconf(_SC_NPROCESSORS_ONLN), most ?: 1) - 1;
    AUTO_FREE Errand *helpers = xcalloc(count + 1, sizeof *helpers);

    for (size_t i = 0; i < count; i++) {
        helpers[i] = (Errand){ .run = run, .argument = argument };
        errand_start(&helpers[i], name);
    }
    bool is_done = run(argument, err);
    for (size_t i = 0; i < count; i++)
        is_done &= errand_await(&helpers[i], err);
    return is_done;
}
