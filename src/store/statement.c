#include <string.h>

#include "store/connection.h"

enum { PROBES_MAX = 8 };

static size_t hash_text(const char *text)
{
    size_t hash = 5381;
    for (; *text; text++)
        hash = hash * 33 + (unsigned char)*text;
    return hash;
}

/* The slot that holds `sql`, else a free one nearby, else one to evict. */
static size_t find_slot(const Db *db, const char *sql)
{
    size_t hash = hash_text(sql);

    for (size_t probe = 0; probe < PROBES_MAX; probe++) {
        size_t slot = (hash + probe) % STATEMENTS_MAX;
        if (!db->statements[slot].sql || strcmp(db->statements[slot].sql, sql) == 0)
            return slot;
    }
    return hash % STATEMENTS_MAX;
}

static void clear_slot(Db *db, size_t slot)
{
    sqlite3_finalize(TAKE(db->statements[slot].statement));
    free(TAKE(db->statements[slot].sql));
}

void statements_free(Db *db)
{
    for (size_t slot = 0; slot < STATEMENTS_MAX; slot++)
        clear_slot(db, slot);
}

static sqlite3_stmt *prepare(Db *db, const char *sql, Error **err)
{
    size_t slot = find_slot(db, sql);
    if (db->statements[slot].sql && strcmp(db->statements[slot].sql, sql) == 0)
        return db->statements[slot].statement;

    sqlite3_stmt *statement;
    const char *rest;
    int code =
        sqlite3_prepare_v3(db->sqlite, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, &rest);
    if (code != SQLITE_OK) {
        sqlite_fail(db->sqlite, code, err);
        return NULL;
    }
    if (!statement || rest[strspn(rest, " \n")]) {
        sqlite3_finalize(statement);
        error_fill(err, ERR_INTERNAL, "not exactly one statement: %s", sql);
        return NULL;
    }
    clear_slot(db, slot);
    db->statements[slot].sql = xstrdup(sql);
    db->statements[slot].statement = statement;
    return statement;
}

static int bind_value(sqlite3_stmt *statement, int index, const DbValue *value)
{
    if (value->type == DB_VALUE_INT)
        return sqlite3_bind_int64(statement, index, value->integer);
    if (value->type == DB_VALUE_TEXT && value->text)
        return sqlite3_bind_text(statement, index, value->text, -1, SQLITE_STATIC);
    if (value->type == DB_VALUE_JSON && value->json)
        return sqlite3_bind_text(statement, index, json_compact(value->json), -1, free);
    return sqlite3_bind_null(statement, index);
}

static bool bind_values(Db *db, sqlite3_stmt *statement, const DbValue *values, Error **err)
{
    int count = 0;

    while (values && values[count].type != DB_VALUE_END)
        count++;
    if (count != sqlite3_bind_parameter_count(statement))
        return error_set(err, ERR_INTERNAL, "%d values do not fit: %s", count,
                         sqlite3_sql(statement));
    for (int i = 0; i < count; i++) {
        int code = bind_value(statement, i + 1, &values[i]);
        if (code != SQLITE_OK)
            return sqlite_fail(db->sqlite, code, err);
    }
    return true;
}

json_t *column_from_text(const char *name, const char *text)
{
    const char *last_word = strrchr(name, '_');
    bool is_document = strcmp(last_word ? last_word + 1 : name, "doc") == 0;

    return is_document ? json_loads(text, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL) : json_text(text);
}

/* NULL for a damaged document. */
static json_t *read_column(sqlite3_stmt *statement, int index, const char *name)
{
    int type = sqlite3_column_type(statement, index);
    if (type == SQLITE_NULL)
        return json_null();
    if (type == SQLITE_INTEGER)
        return json_integer(sqlite3_column_int64(statement, index));
    if (type == SQLITE_FLOAT)
        return json_real(sqlite3_column_double(statement, index));
    return column_from_text(name, (const char *)sqlite3_column_text(statement, index));
}

static bool append_row(sqlite3_stmt *statement, json_t *rows, Error **err)
{
    json_t *row = json_object();

    json_array_append_new(rows, row);
    for (int i = 0; i < sqlite3_column_count(statement); i++) {
        const char *name = sqlite3_column_name(statement, i);
        if (json_object_set_new_nocheck(row, name, read_column(statement, i, name)) < 0)
            return error_set(err, ERR_INTERNAL, "records: column %s is damaged", name);
    }
    return true;
}

static bool step_through(Db *db, sqlite3_stmt *statement, json_t *rows, size_t max_rows,
                         Error **err)
{
    int code;

    while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
        if (json_array_size(rows) < max_rows && !append_row(statement, rows, err))
            return false;
        if (json_array_size(rows) == max_rows && sqlite3_stmt_readonly(statement))
            return true;
    }
    if (code == SQLITE_DONE)
        return true;
    if ((code & 0xff) == SQLITE_FULL || (code & 0xff) == SQLITE_IOERR)
        wal_recycle(db->wal);
    return sqlite_fail(db->sqlite, code, err);
}

bool statement_run(Db *db, const char *sql, const DbValue *values, json_t *rows, size_t max_rows,
                   Error **err)
{
    /* After some failures SQLite rolls back by itself. What follows must not commit alone. */
    if (db->depth > 0 && sqlite3_get_autocommit(db->sqlite))
        return db_fail_undone(err);

    sqlite3_stmt *statement = prepare(db, sql, err);
    if (!statement)
        return false;
    bool done =
        bind_values(db, statement, values, err) && step_through(db, statement, rows, max_rows, err);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return done;
}
