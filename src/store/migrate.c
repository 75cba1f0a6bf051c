#include "store/connection.h"

static const char *const own_schema[] = {
    "CREATE TABLE idempotency (scope TEXT PRIMARY KEY, fingerprint TEXT NOT NULL,"
    "  doc TEXT NOT NULL, expires_at BIGINT NOT NULL);"
    "CREATE INDEX idempotency_by_expiry ON idempotency (expires_at);"
    "CREATE TABLE secrets (name TEXT PRIMARY KEY, value TEXT NOT NULL);",
};

/* Runs the first step that has not run, and says how many have run then. */
static bool run_next_step(Db *db, const char *component, const char *const steps[], size_t count,
                          size_t *version, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_DURABLE, err);
    if (!transaction || !db_allow_slow(db, err) || !db_lock(db, "migrations", err) ||
        !db_run(db, err,
                "CREATE TABLE IF NOT EXISTS migrations"
                " (component TEXT PRIMARY KEY, format BIGINT NOT NULL)"))
        return false;
    AUTO_JSON json_t *rows =
        db_query(db, err, "SELECT format FROM migrations WHERE component = ?", DB_TEXT(component));
    if (!rows)
        return false;

    *version = (size_t)json_get_int(json_array_get(rows, 0), "format");
    if (*version > count)
        return error_set(err, ERR_PRECONDITION,
                         "the %s records have format %zu, and this Berth reads up to %zu: they "
                         "were written by a newer release",
                         component, *version, count);
    if (*version == count)
        return true;

    const char *script = steps[(*version)++];
    return (db->engine->script(db, script, err) &&
            db_run(db, err,
                   "INSERT INTO migrations (component, format) VALUES (?1, ?2)"
                   " ON CONFLICT (component) DO UPDATE SET format = ?2",
                   DB_TEXT(component), DB_INT((int64_t)*version)) &&
            db_commit(&transaction, err)) ||
           error_wrap(err, "bring the %s records to format %zu", component, *version);
}

bool db_migrate(Db *db, const char *component, const char *const steps[], size_t count, Error **err)
{
    size_t version;

    do {
        if (!run_next_step(db, component, steps, count, &version, err))
            return false;
    } while (version < count);
    return true;
}

bool db_migrate_own(Db *db, Error **err)
{
    return db_migrate(db, "store", own_schema, COUNT_OF(own_schema), err);
}
