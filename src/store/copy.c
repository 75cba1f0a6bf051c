/* Moves a single host's records into another database. */
#include "base/thread.h"
#include "store/connection.h"
#include "store/dialect.h"

enum { PAGE_ROWS = 100 };

static bool check_formats(Db *from, Db *to, Error **err)
{
    AUTO_JSON json_t *formats = db_query(from, err, "SELECT component, format FROM migrations");
    const json_t *format;
    size_t i;

    json_array_foreach (formats, i, format) {
        const char *component = json_get_text(format, "component");
        AUTO_JSON json_t *rows = db_query(
            to, err, "SELECT format FROM migrations WHERE component = ?", DB_TEXT(component));
        if (!rows)
            return false;
        int64_t here = json_get_int(format, "format");
        int64_t there = json_get_int(json_array_get(rows, 0), "format");
        if (here != there)
            return error_set(err, ERR_PRECONDITION,
                             "the %s records have format %lld, and the new database has %lld",
                             component, (long long)here, (long long)there);
    }
    return formats != NULL;
}

static bool check_empty(Db *to, const char *table, Error **err)
{
    AUTO_FREE char *sql = xasprintf("SELECT 1 FROM \"%s\" LIMIT 1", table);
    AUTO_JSON json_t *rows = db_query(to, err, sql);

    return rows && (json_array_size(rows) == 0 ||
                    error_set(err, ERR_PRECONDITION, "the new database is not empty"));
}

/* A row of `page` has its columns in order, and then its place. */
static bool insert_page(Db *to, const char *insert, size_t width, const json_t *page, Error **err)
{
    AUTO_FREE DbValue *values = xcalloc(json_array_size(page) * width + 1, sizeof *values);
    AUTO_BUFFER Buffer sql = { 0 };
    DbValue *next = values;
    json_t *row;
    size_t i;

    buffer_add_text(&sql, insert);
    json_array_foreach (page, i, row) {
        void *member = json_object_iter(row);
        buffer_add_text(&sql, i ? ", (" : "(");
        for (size_t column = 0; column < width; column++) {
            const json_t *value = json_object_iter_value(member);
            if (json_is_real(value))
                return error_set(err, ERR_INTERNAL, "a fraction cannot be copied");
            *next++ = json_is_integer(value) ? DB_INT(json_integer_value(value))
                                             : DB_TEXT(json_string_value(value));
            buffer_add_text(&sql, column + 1 < width ? "?, " : "?)");
            member = json_object_iter_next(row, member);
        }
    }
    return db_succeeded(db_change_values(to, err, buffer_text(&sql), values));
}

static bool copy_rows(Db *from, Db *to, const char *table, Error **err)
{
    AUTO_JSON json_t *columns =
        db_query(from, err, "SELECT name FROM pragma_table_info(?)", DB_TEXT(table));
    AUTO_BUFFER Buffer select = { 0 };
    AUTO_BUFFER Buffer insert = { 0 };
    const json_t *column;
    size_t i;

    if (!columns)
        return false;
    buffer_add_text(&select, "SELECT ");
    buffer_printf(&insert, "INSERT INTO \"%s\" (", table);
    json_array_foreach (columns, i, column) {
        /* Under another name, a document is not parsed. */
        buffer_printf(&select, "\"%s\" AS c%zu, ", json_get_text(column, "name"), i);
        buffer_printf(&insert, "%s\"%s\"", i ? ", " : "", json_get_text(column, "name"));
    }
    buffer_printf(&select, "rowid AS place FROM \"%s\" WHERE rowid > ? ORDER BY rowid LIMIT %d",
                  table, PAGE_ROWS);
    buffer_add_text(&insert, ") VALUES ");

    for (int64_t after = INT64_MIN;;) {
        AUTO_JSON json_t *page = db_query(from, err, buffer_text(&select), DB_INT(after));
        size_t count = json_array_size(page);
        if (count == 0)
            return page != NULL;
        if (!insert_page(to, buffer_text(&insert), json_array_size(columns), page, err))
            return false;
        after = json_get_int(json_array_get(page, count - 1), "place");
    }
}

/* Each table comes after those that it refers to. */
static json_t *list_tables(Db *from, Error **err)
{
    return db_query(from, err,
                    "WITH RECURSIVE ranked (name, rank) AS ("
                    " SELECT name, 0 FROM sqlite_master WHERE type = 'table'"
                    "  AND name NOT GLOB 'sqlite_*' AND name <> 'migrations'"
                    " UNION SELECT k.\"table\", rank + 1"
                    "  FROM ranked r, pragma_foreign_key_list(r.name) k"
                    "  WHERE k.\"table\" <> r.name AND rank < 100)"
                    " SELECT name FROM ranked GROUP BY name ORDER BY max(rank) DESC, name");
}

/* PostgreSQL's counters take no notice of rows that bring their own numbers. */
static bool advance_identities(Db *to, Error **err)
{
    AUTO_JSON json_t *queries = db_query(
        to, err,
        "SELECT format('SELECT setval(%L, max(%I)) FROM %I HAVING max(%2$I) > 0',"
        " pg_get_serial_sequence(quote_ident(table_name), column_name), column_name, table_name)"
        " AS query FROM information_schema.columns"
        " WHERE table_schema = current_schema() AND is_identity = 'YES'");
    const json_t *query;
    size_t i;

    json_array_foreach (queries, i, query) {
        if (!db_run(to, err, json_get_text(query, "query")))
            return false;
    }
    return queries != NULL;
}

static bool copy_tables(Db *from, Db *to, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(to, DB_DURABLE, err);
    if (!transaction || !db_allow_slow(to, err) || !db_lock(to, "migrations", err) ||
        !check_formats(from, to, err))
        return false;

    AUTO_JSON json_t *tables = list_tables(from, err);
    const json_t *table;
    size_t i;
    json_array_foreach (tables, i, table) {
        const char *name = json_get_text(table, "name");
        if (!check_empty(to, name, err) || !copy_rows(from, to, name, err))
            return error_wrap(err, "copy the table %s", name);
    }
    return tables && (!db_is_shared(to) || advance_identities(to, err)) &&
           db_commit(&transaction, err);
}

bool db_copy(Db *from, Db *to, Error **err)
{
    if (db_is_shared(from))
        return error_set(err, ERR_PRECONDITION, "only a single host's records can be copied");

    /* A savepoint fixes the instant, also for a reader, which may not begin a transaction. */
    LOCK_SCOPE(&from->mutex);
    if (!sqlite_script(from->sqlite, "SAVEPOINT copy", err))
        return false;
    bool copied = copy_tables(from, to, err);
    sqlite_script(from->sqlite, "RELEASE copy", NULL);
    return copied;
}
