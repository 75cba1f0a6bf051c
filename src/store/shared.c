/* What nodes that share a database need of it. A single host has nobody to wait for or to tell. */
#include <assert.h>
#include <string.h>

#include "store/postgres/postgres.h"

bool db_is_shared(const Db *db)
{
    return db->postgres != NULL;
}

bool db_lock(Db *db, const char *name, Error **err)
{
    assert(db_in_transaction(db));
    return !db->postgres || db_run(db, err, LOCK_NAME, DB_TEXT(name));
}

bool db_allow_slow(Db *db, Error **err)
{
    if (!db->postgres)
        return true;
    db->postgres->writer.is_patient = true;
    return db_run(db, err,
                  "SELECT set_config('statement_timeout', CAST(?1 AS TEXT), true),"
                  " set_config('lock_timeout', CAST(?1 AS TEXT), true)",
                  DB_INT(SLOW_STATEMENT_LIMIT / MILLISECOND));
}

bool db_clock(Db *db, int64_t *now, Error **err)
{
    if (!db->postgres) {
        *now = clock_wall();
        return true;
    }
    AUTO_JSON json_t *row = db_row(
        db, err,
        "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT) * 1000 AS now");
    if (row)
        *now = json_get_int(row, "now");
    return row != NULL;
}

bool db_notify(Db *db, const char *channel, const char *payload, Error **err)
{
    assert(!strchr(channel, ' '));
    if (strlen(channel) + strlen(payload) > DB_NOTIFICATION_MAX)
        return error_set(err, ERR_TOO_LARGE, "a notification has at most %d bytes",
                         DB_NOTIFICATION_MAX);
    if (!db->postgres)
        return true;

    AUTO_FREE char *message = xasprintf("%s %s %s", db->postgres->id.text, channel, payload);
    return db_run(db, err, "SELECT pg_notify('" NOTIFY_CHANNEL "', ?)", DB_TEXT(message));
}

void db_listen(Db *db, const char *channel, void (*heard)(const char *payload, void *context),
               void *context)
{
    if (db->postgres)
        pg_listeners_add(db->postgres->listeners, channel, heard, context);
}

void db_unlisten(Db *db, const void *context)
{
    if (db->postgres)
        pg_listeners_remove(db->postgres->listeners, context);
}
