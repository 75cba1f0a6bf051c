/* The records in PostgreSQL. A process has one link for its transactions, a few for reads outside
 * them, and one that watches the server and hears notifications. */
#pragma once

#include "store/postgres/link.h"

/* Every notification goes over this one, as "SENDER CHANNEL PAYLOAD". */
#define NOTIFY_CHANNEL "berth"
#define LOCK_NAME "SELECT pg_advisory_xact_lock(hashtextextended(?, 0))"

typedef struct Pool Pool;
typedef struct Listeners Listeners;
typedef struct Watch Watch;

struct Postgres {
    Id id; /* of this Db, among all that ever connect */
    Endpoint endpoint;
    Pool *readers;
    Listeners *listeners;
    Watch *watch;
    atomic_bool is_in_doubt; /* a commit is waiting to learn its outcome */

    /* The Db's mutex guards all that follows. */
    Link writer;
    size_t sent_depth;   /* how many of the open transactions the server was told of */
    size_t marked_depth; /* which of them holds the guard and the mark; 0 for none */
    int64_t serial;      /* of the last mark */
    bool is_undone;
};

Pool *pg_pool_new(Endpoint *endpoint);
bool pg_pool_read(Pool *pool, Statement *statement, Error **err);
void pg_pool_free(Pool *pool);

/* Calls them on a thread of its own, so that a slow one does not hold up the watch. */
Listeners *pg_listeners_start(Error **err);
void pg_listeners_add(Listeners *listeners, const char *channel,
                      void (*heard)(const char *payload, void *context), void *context);
void pg_listeners_remove(Listeners *listeners, const void *context);
/* "CHANNEL PAYLOAD", or NULL when anything may have been missed. */
void pg_listeners_tell(Listeners *listeners, const char *message);
void pg_listeners_stop(Listeners *listeners);

/* Fails unless the server answers now. Then it alone declares outages, and their end. */
Watch *pg_watch_start(Postgres *postgres, Error **err);
void pg_watch_stop(Watch *watch);
