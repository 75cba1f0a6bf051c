#include "sandbox/pool.h"

#include "base/log.h"
#include "sandbox/capacity.h"

/* A refill competes for the cores, so the taken machine's first command gets a head start. */
#define REFILL_DELAY (50 * MILLISECOND)
#define RETRY_PAUSE (2 * SECOND)

/* Under emulation, most of a first command is spent translating the code that it runs. */
static const Bytes first_commands[] = {
    ARGV("sh\0-c\0echo warm"),
    ARGV("echo\0warm"),
    ARGV("/bin/echo\0warm"),
    { 0 },
};

struct Pool {
    Service *service;
    Shape shape;
    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Machine **waiting;
    size_t count;
    size_t size;
    bool is_stopping;
    int64_t refill_at;
};

Pool *pool_new(Service *service, const Shape *shape, size_t size)
{
    Pool *pool = xcalloc(1, sizeof *pool);
    *pool = (Pool){
        .service = service,
        .shape = *shape,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .size = size,
    };
    return pool;
}

void pool_resize(Pool *pool, size_t size)
{
    LOCK_SCOPE(&pool->lock);
    pool->size = size;
    pthread_cond_signal(&pool->changed);
}

size_t pool_count(Pool *pool)
{
    LOCK_SCOPE(&pool->lock);
    return pool->count;
}

const Shape *pool_shape(const Pool *pool)
{
    return &pool->shape;
}

static Machine *make_machine(Pool *pool, Error **err)
{
    AUTO_MACHINE Machine *machine = shapes_clone(pool->service->shapes, &pool->shape, err);

    if (machine && !machine_open_network(machine, err))
        return NULL;
    /* An idle container takes no CPU time and has no clock to stop, so it is spared the thaw. */
    if (machine && pool->shape.engine->kind == ENGINE_CONTAINER)
        return machine_warm(machine, pool->shape.template->user, first_commands, err)
                   ? TAKE(machine)
                   : NULL;

    /* Twice, since a thaw and the command after it take paths of their own. */
    for (int round = 0; machine && round < 2; round++) {
        LinkMessage finished = { .type = LINK_SET_CLOCK };
        if ((machine->frozen && !machine_thaw(machine, err)) ||
            !machine_warm(machine, pool->shape.template->user, first_commands, err))
            return NULL;
        /* Its answer shows that the guest has tidied up after them. */
        finished.time = (uint64_t)clock_wall();
        if (!machine_call(machine, finished, err) || !machine_freeze(machine, err))
            return NULL;
    }
    return TAKE(machine);
}

/* False when it is to stop. */
static bool await_vacancy(Pool *pool)
{
    LOCK_SCOPE(&pool->lock);

    while (!pool->is_stopping) {
        bool is_full = pool->count >= pool->size;
        if (!is_full && clock_monotonic() >= pool->refill_at)
            return true;
        cond_wait_until(&pool->changed, &pool->lock, is_full ? NO_DEADLINE : pool->refill_at);
    }
    return false;
}

static void *keep_filled(void *argument)
{
    Pool *pool = argument;

    for (bool has_complained = false; await_vacancy(pool);) {
        AUTO_ERROR Error *failure = NULL;
        Machine *machine =
            capacity_allows_pool(pool->service->capacity) ? make_machine(pool, &failure) : NULL;
        if (failure && !has_complained)
            log_warning("fill the pool: %s", failure->text);
        has_complained = failure != NULL;

        LOCK_SCOPE(&pool->lock);
        if (!machine) {
            pool->refill_at = deadline_in(failure && pool->shape.is_warm ? MINUTE : RETRY_PAUSE);
            continue;
        }
        pool->waiting = xrealloc(pool->waiting, pool->count + 1, sizeof(void *));
        pool->waiting[pool->count++] = machine;
    }
    return NULL;
}

bool pool_start(Pool *pool, Error **err)
{
    pool->has_thread = thread_start("pool", keep_filled, pool, &pool->thread, err);
    return pool->has_thread;
}

static Machine *take_waiting(Pool *pool)
{
    LOCK_SCOPE(&pool->lock);
    if (!pool->count)
        return NULL;
    pool->refill_at = deadline_in(REFILL_DELAY);
    pthread_cond_signal(&pool->changed);
    return pool->waiting[--pool->count];
}

Machine *pool_take(Pool *pool, const Shape *shape)
{
    if (shape->engine != pool->shape.engine || shape->template != pool->shape.template ||
        shape->is_warm != pool->shape.is_warm || shape->vcpus != pool->shape.vcpus ||
        shape->memory_mib != pool->shape.memory_mib)
        return NULL;
    for (Machine *machine; (machine = take_waiting(pool)); machine_discard(&machine)) {
        /* A node's fence may have frozen one that was left to run. */
        if (machine->frozen ? machine_thaw(machine, NULL)
                            : !machine_has_exited(machine) &&
                                  (!pool->service->membership || machine_thaw(machine, NULL)))
            return machine;
    }
    return NULL;
}

bool pool_drain(Pool *pool)
{
    bool had_any = false;

    for (Machine *machine; (machine = take_waiting(pool)); had_any = true)
        machine_discard(&machine);
    return had_any;
}

void pool_stop(Pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->is_stopping = true;
    pthread_cond_signal(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    if (pool->has_thread)
        pthread_join(pool->thread, NULL);
    pool_drain(pool);
}

void pool_free(Pool *pool)
{
    free(pool->waiting);
    free(pool);
}
