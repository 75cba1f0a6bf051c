#include <poll.h>
#include <string.h>

#include "base/log.h"
#include "store/postgres/link.h"

/* libpq would look in the home directory, and fail where this user may not. */
#define NO_FILE "/dev/null/none"

/* libpq's own complaints quote the URL. It also takes what follows a stray @ or / in a password for
 * a host or a port, and names those in its errors. */
bool pg_check_url(const char *url, Error **err)
{
    if (strncmp(url, "postgres://", 11) != 0 && strncmp(url, "postgresql://", 13) != 0)
        return error_set(err, ERR_INVALID, "the database's URL must start with postgres://");

    const char *authority = strstr(url, "//") + 2;
    const char *last_at = strrchr(authority, '@');
    bool is_clear = !last_at || last_at == authority + strcspn(authority, "@/");
    PQconninfoOption *options = is_clear ? PQconninfoParse(url, NULL) : NULL;
    if (!options)
        return error_set(err, ERR_INVALID,
                         "the database's URL is not of the form "
                         "postgres://USER:PASSWORD@HOST:PORT/NAME?OPTION=VALUE, with known options "
                         "and with any @, / or %% in a part written as %%40, %%2F or %%25");
    PQconninfoFree(options);
    return true;
}

static void log_notice(void *unused, const PGresult *notice)
{
    (void)unused;
    log_debug("the database says: %s", PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY) ?: "");
}

static PGconn *dial(const char *url)
{
    AUTO_FREE char *seconds = xasprintf("%lld", SILENCE_LIMIT / SECOND);
    AUTO_FREE char *milliseconds = xasprintf("%lld", IDLE_LIMIT / MILLISECOND);
    /* The URL overrides what comes before it. */
    const char *const options[][2] = {
        { "fallback_application_name", "berth" },
        { "connect_timeout", seconds },
        { "tcp_user_timeout", milliseconds },
        { "keepalives_idle", "2" },
        { "keepalives_interval", "1" },
        { "target_session_attrs", "read-write" },
        { "gssencmode", "disable" },
        { "passfile", getenv("PGPASSFILE") ?: NO_FILE },
        { "sslcert", getenv("PGSSLCERT") ?: NO_FILE },
        { "dbname", url },
        { "client_encoding", "UTF8" },
    };
    const char *keys[COUNT_OF(options) + 1] = { 0 };
    const char *values[COUNT_OF(options) + 1] = { 0 };

    for (size_t i = 0; i < COUNT_OF(options); i++) {
        keys[i] = options[i][0];
        values[i] = options[i][1];
    }
    return PQconnectdbParams(keys, values, true);
}

/* The keepalives end a session that was cut off in the middle of an exchange, which is not idle.
 * A commit is always synchronous, since a node would outlive the loss of a lazy one. */
static bool configure(Link *link, Error **err)
{
    Statement settings = {
        .sql = "SELECT set_config(name, CAST(value AS TEXT), false) FROM (VALUES"
               " ('idle_in_transaction_session_timeout', ?1), ('tcp_user_timeout', ?1),"
               " ('tcp_keepalives_idle', 2), ('tcp_keepalives_interval', 1),"
               " ('lock_timeout', ?2), ('statement_timeout', ?3), ('jit', 0),"
               " ('standard_conforming_strings', 1)) AS settings (name, value)",
        .values = (const DbValue[]){ DB_INT(IDLE_LIMIT / MILLISECOND),
                                     DB_INT(LOCK_LIMIT / MILLISECOND),
                                     DB_INT(STATEMENT_LIMIT / MILLISECOND),
                                     { 0 } },
    };

    pg_link_queue_command(link, "SET default_transaction_isolation = 'read committed'");
    pg_link_queue_command(link, "SELECT set_config('synchronous_commit', 'on', false)"
                                " WHERE current_setting('synchronous_commit') = 'off'");
    return pg_link_run(link, &settings, err);
}

bool pg_link_is_usable(const Link *link)
{
    if (!link->connection || link->outages != link->endpoint->outages)
        return false;
    struct pollfd socket = { .fd = PQsocket(link->connection), .events = POLLRDHUP };
    return socket.fd >= 0 && poll(&socket, 1, 0) <= 0;
}

bool pg_link_ensure(Link *link, Error **err)
{
    if (pg_link_is_usable(link))
        return true;
    pg_link_close(link);
    link->outages = link->endpoint->outages;
    if (link->endpoint->is_down && !link->is_watch)
        return pg_link_lose(link, "waiting for it to come back", err);

    link->connection = dial(link->endpoint->url);
    if (PQstatus(link->connection) != CONNECTION_OK ||
        PQsetnonblocking(link->connection, true) < 0 || !PQenterPipelineMode(link->connection))
        return pg_link_lose(link, NULL, err);
    PQsetNoticeReceiver(link->connection, log_notice, NULL);
    link->prepared = json_object();
    if (configure(link, err))
        return true;
    pg_link_close(link);
    return db_mark_outage(err);
}

void pg_link_close(Link *link)
{
    PQfinish(TAKE(link->connection));
    pg_link_forget(link);
}

bool pg_link_lose(Link *link, const char *cause, Error **err)
{
    cause = cause ?: PQerrorMessage(link->connection);
    error_fill(err, ERR_UNAVAILABLE, "the database cannot be reached: %.*s",
               (int)strcspn(cause, "\n"), cause);
    pg_link_close(link);
    return db_mark_outage(err);
}
