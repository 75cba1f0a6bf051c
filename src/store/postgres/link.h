/* One connection to PostgreSQL. Statements are queued, and then exchanged in one round trip. */
#pragma once

#include <libpq-fe.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "store/connection.h"

/* The server ends a transaction whose node is silent for this long, which frees its locks. */
#define IDLE_LIMIT (5 * SECOND)
/* Long enough to outlast such a node. */
#define LOCK_LIMIT (10 * SECOND)
#define STATEMENT_LIMIT (30 * SECOND)
#define SLOW_STATEMENT_LIMIT (30 * MINUTE)
/* A server that takes longer to answer a trifle counts as unreachable. */
#define SILENCE_LIMIT (4 * SECOND)

/* What all the links to one database share. */
typedef struct {
    char *url;
    atomic_bool is_down; /* only the watch says so */
    atomic_uint outages; /* a link does not outlive the start of one */
} Endpoint;

typedef struct {
    Endpoint *endpoint;
    PGconn *connection;  /* NULL while closed */
    unsigned outages;    /* the endpoint's count when it connected */
    bool is_watch;       /* connects during an outage, and waits only SILENCE_LIMIT */
    bool is_patient;     /* waits SLOW_STATEMENT_LIMIT */
    bool met_stale_plan; /* the last exchange failed over a changed table, and can be repeated */

    json_t *prepared; /* the server's name for each statement with its kinds of values */
    unsigned prepared_count;
    Buffer awaited; /* an entry for each reply to come */
    Error *failure; /* the first since the last exchange */
} Link;

/* ERR_INVALID, with nothing of the URL in the text. */
bool pg_check_url(const char *url, Error **err);

/* False also once the server has hung up, or an outage has begun. */
bool pg_link_is_usable(const Link *link);
/* Connects anew unless it is usable. */
bool pg_link_ensure(Link *link, Error **err);
void pg_link_close(Link *link);
/* Closes it, with libpq's account of the cause unless one is given. Always false. */
bool pg_link_lose(Link *link, const char *cause, Error **err);

/* `statement` must last until the exchange, which also reports any failure. */
void pg_link_queue(Link *link, Statement *statement);
/* One without values, whose result is of no interest. */
void pg_link_queue_command(Link *link, const char *sql);
/* Nothing runs after the first failure. If that was of the connection, the link is closed. */
bool pg_link_exchange(Link *link, Error **err);
bool pg_link_run(Link *link, Statement *statement, Error **err);
/* For when its socket is readable. False if the connection broke. */
bool pg_link_take_input(Link *link);
/* Drops what it knows of its connection's statements. */
void pg_link_forget(Link *link);
