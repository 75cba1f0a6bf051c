#include "base/thread.h"
#include "blob/inside.h"

enum { WORKERS_MAX = 8 };

typedef struct {
    BlobStore *store;
    size_t count;
    Task *task;
    void *context;

    pthread_mutex_t lock;
    size_t next;
    Error *failure;
} Work;

static bool take_index(Work *work, size_t *index)
{
    LOCK_SCOPE(&work->lock);
    *index = work->next++;
    return *index < work->count && !work->failure;
}

static void *run(void *argument)
{
    Work *work = argument;

    for (size_t index; take_index(work, &index);) {
        AUTO_ERROR Error *failure = NULL;

        while (sem_wait(&work->store->slots) < 0)
            continue;
        work->task(work->context, index, &failure);
        sem_post(&work->store->slots);

        LOCK_SCOPE(&work->lock);
        if (!work->failure)
            work->failure = TAKE(failure);
    }
    return NULL;
}

bool workers_run(BlobStore *store, size_t count, Task *task, void *context, Error **err)
{
    Work work = { store, count, task, context, PTHREAD_MUTEX_INITIALIZER, 0, NULL };
    pthread_t threads[WORKERS_MAX];
    size_t started = 0;

    while (started + 1 < MIN_OF(count, WORKERS_MAX) &&
           thread_start("blob", run, &work, &threads[started], NULL))
        started++;
    run(&work);
    while (started)
        pthread_join(threads[--started], NULL);
    return !work.failure || error_move(err, &work.failure);
}
