/* Links for reads, each connected when it is first needed. */
#include "base/thread.h"
#include "store/postgres/postgres.h"

enum { READERS = 4 };

struct Pool {
    Link links[READERS];
    pthread_mutex_t mutex; /* guards all that follows */
    pthread_cond_t returned;
    Link *idle[READERS];
    size_t idle_count;
};

Pool *pg_pool_new(Endpoint *endpoint)
{
    Pool *pool = xcalloc(1, sizeof *pool);

    *pool = (Pool){ .mutex = PTHREAD_MUTEX_INITIALIZER, .returned = PTHREAD_COND_INITIALIZER };
    for (size_t i = 0; i < READERS; i++) {
        pool->links[i].endpoint = endpoint;
        pool->idle[pool->idle_count++] = &pool->links[i];
    }
    return pool;
}

static Link *borrow(Pool *pool)
{
    LOCK_SCOPE(&pool->mutex);
    while (pool->idle_count == 0)
        pthread_cond_wait(&pool->returned, &pool->mutex);
    return pool->idle[--pool->idle_count];
}

static void give_back(Pool *pool, Link *link)
{
    LOCK_SCOPE(&pool->mutex);
    pool->idle[pool->idle_count++] = link;
    pthread_cond_signal(&pool->returned);
}

bool pg_pool_read(Pool *pool, Statement *statement, Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    Link *link = borrow(pool);
    bool done = pg_link_ensure(link, &failure) && pg_link_run(link, statement, &failure);

    if (!done && link->connection && link->met_stale_plan) {
        error_clear(&failure);
        done = pg_link_run(link, statement, &failure);
    }
    give_back(pool, link);
    return done || error_move(err, &failure);
}

void pg_pool_free(Pool *pool)
{
    if (!pool)
        return;
    for (size_t i = 0; i < READERS; i++)
        pg_link_close(&pool->links[i]);
    free(pool);
}
