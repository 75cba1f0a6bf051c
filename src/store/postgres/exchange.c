#include <poll.h>
#include <string.h>

#include "base/utf8.h"
#include "store/dialect.h"
#include "store/postgres/link.h"

#define OUTAGE_CHECK_INTERVAL (100 * MILLISECOND)

/* The numbers of built-in types never change. */
enum { BOOL = 16, INT8 = 20, INT2 = 21, INT4 = 23, TEXT = 25 };
enum { FLOAT4 = 700, FLOAT8 = 701, NUMERIC = 1700 };

typedef struct {
    char *key; /* in `prepared`, or NULL */
    bool is_preparation;
    Statement *statement; /* or NULL */
} Awaited;

static size_t awaited_count(const Link *link)
{
    return link->awaited.len / sizeof(Awaited);
}

static Awaited awaited_at(const Link *link, size_t index)
{
    Awaited awaited;

    memcpy(&awaited, link->awaited.data + index * sizeof awaited, sizeof awaited);
    return awaited;
}

static void clear_awaited(Link *link)
{
    for (size_t i = 0; i < awaited_count(link); i++)
        free(awaited_at(link, i).key);
    buffer_free(&link->awaited);
}

void pg_link_forget(Link *link)
{
    clear_awaited(link);
    json_decref(TAKE(link->prepared));
    link->prepared_count = 0;
    error_clear(&link->failure);
}

static void await(Link *link, int was_sent, Awaited awaited)
{
    buffer_add(&link->awaited, &awaited, sizeof awaited);
    if (!was_sent)
        pg_link_lose(link, NULL, NULL);
}

/* The statement's name on the server, or NULL. */
static const char *prepare(Link *link, const char *key, const char *sql, const char *kinds)
{
    const char *known = json_get_text(link->prepared, key);
    if (known)
        return known;

    AUTO_BUFFER Buffer translated = { 0 };
    if (!sql_for_postgres(sql, kinds, &translated, &link->failure))
        return NULL;
    size_t count = strlen(kinds);
    AUTO_FREE Oid *types = xcalloc(count + 1, sizeof *types);
    for (size_t i = 0; i < count; i++)
        types[i] = kinds[i] == 'i' ? INT8 : TEXT;

    AUTO_FREE char *name = xasprintf("s%u", link->prepared_count++);
    json_object_set_new_nocheck(link->prepared, key, json_string(name));
    await(link, PQsendPrepare(link->connection, name, buffer_text(&translated), (int)count, types),
          (Awaited){ .key = xstrdup(key), .is_preparation = true });
    return json_get_text(link->prepared, key);
}

/* PostgreSQL refuses bad UTF-8. It is mended here as it is when read from SQLite. */
static char *text_of(const DbValue *value)
{
    AUTO_BUFFER Buffer repaired = { 0 };

    if (sql_value_kind(value) == 'n')
        return NULL;
    if (value->type == DB_VALUE_INT)
        return xasprintf("%lld", (long long)value->integer);
    if (value->type == DB_VALUE_JSON)
        return json_compact(value->json);
    utf8_add_repaired(&repaired, bytes_of_text(value->text));
    return buffer_take_text(&repaired);
}

static void queue(Link *link, const char *sql, const DbValue *values, Statement *statement)
{
    AUTO_BUFFER Buffer kinds = { 0 };

    if (!link->connection || link->failure)
        return;
    while (values && values[kinds.len].type != DB_VALUE_END)
        buffer_add(&kinds, &(char){ sql_value_kind(&values[kinds.len]) }, 1);
    AUTO_FREE char *key = xasprintf("%s %s", buffer_text(&kinds), sql);
    const char *name = prepare(link, key, sql, buffer_text(&kinds));
    if (!name)
        return;

    AUTO_FREE char **texts = xcalloc(kinds.len + 1, sizeof *texts);
    for (size_t i = 0; i < kinds.len; i++)
        texts[i] = text_of(&values[i]);
    await(link,
          PQsendQueryPrepared(link->connection, name, (int)kinds.len, (const char *const *)texts,
                              NULL, NULL, 0),
          (Awaited){ .key = TAKE(key), .statement = statement });
    for (size_t i = 0; i < kinds.len; i++)
        free(texts[i]);
}

void pg_link_queue(Link *link, Statement *statement)
{
    queue(link, statement->sql, statement->values, statement);
}

void pg_link_queue_command(Link *link, const char *sql)
{
    queue(link, sql, NULL, NULL);
}

/* As SQLite would give it. NULL for a damaged document. */
static json_t *read_column(const PGresult *result, int row, int column)
{
    const char *text = PQgetvalue(result, row, column);
    Oid type = PQftype(result, column);

    if (PQgetisnull(result, row, column))
        return json_null();
    if (type == BOOL)
        return json_integer(*text == 't');
    if (type == INT8 || type == INT4 || type == INT2 || (type == NUMERIC && !strchr(text, '.')))
        return json_integer(strtoll(text, NULL, 10));
    if (type == NUMERIC || type == FLOAT8 || type == FLOAT4)
        return json_real(strtod(text, NULL));
    return column_from_text(PQfname(result, column), text);
}

static bool read_result(PGresult *result, Statement *statement, Error **err)
{
    bool is_query = strncmp(PQcmdStatus(result), "SELECT", 6) == 0;

    statement->is_done = true;
    statement->changed = is_query ? 0 : strtoll(PQcmdTuples(result), NULL, 10);
    for (int i = 0; i < PQntuples(result) && (size_t)i < statement->max_rows; i++) {
        json_t *row = json_object();
        json_array_append_new(statement->rows, row);
        for (int column = 0; column < PQnfields(result); column++) {
            const char *name = PQfname(result, column);
            if (json_object_set_new_nocheck(row, name, read_column(result, i, column)) < 0)
                return error_set(err, ERR_INTERNAL, "records: column %s is damaged", name);
        }
    }
    return true;
}

/* Only the first line of the server's account is taken: its details quote the values. */
static void explain(const PGresult *result, const char *state, Error **err)
{
    static const struct {
        const char *prefix;
        ErrorKind kind;
    } kinds[] = {
        { "23505", ERR_CONFLICT },    /* a unique violation */
        { "53100", ERR_CAPACITY },    /* a full disk */
        { "54000", ERR_TOO_LARGE },   /* too long for an index */
        { "08", ERR_UNAVAILABLE },    /* the connection */
        { "25006", ERR_UNAVAILABLE }, /* no longer the primary */
        { "25P03", ERR_UNAVAILABLE }, /* IDLE_LIMIT */
        { "40", ERR_UNAVAILABLE },    /* a deadlock */
        { "53", ERR_UNAVAILABLE },    /* short of memory or connections */
        { "55P03", ERR_UNAVAILABLE }, /* LOCK_LIMIT */
        { "57", ERR_UNAVAILABLE },    /* STATEMENT_LIMIT, or a shutdown */
        { "", ERR_INTERNAL },
    };
    size_t i = 0;

    while (strncmp(state, kinds[i].prefix, strlen(kinds[i].prefix)) != 0)
        i++;
    error_fill(err, kinds[i].kind, "records: %s",
               PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY) ?: "the connection broke");
    if (kinds[i].kind == ERR_UNAVAILABLE)
        db_mark_outage(err);
}

static void take_result(Link *link, PGresult *result, Awaited awaited)
{
    ExecStatusType status = PQresultStatus(result);
    Error **err = link->failure ? NULL : &link->failure;

    if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK) {
        if (awaited.statement)
            read_result(result, awaited.statement, err);
        return;
    }
    if (status != PGRES_PIPELINE_ABORTED) {
        const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE) ?: "08";
        explain(result, state, err);
        /* A newer node has added a column to what the statement returns. */
        link->met_stale_plan = !awaited.is_preparation && strcmp(state, "0A000") == 0;
    }
    if (awaited.key && (awaited.is_preparation || link->met_stale_plan))
        json_object_del(link->prepared, awaited.key);
}

/* One read may take only half of a TLS record, and poll does not see the rest. */
bool pg_link_take_input(Link *link)
{
    return PQconsumeInput(link->connection) &&
           (!PQsslInUse(link->connection) || PQconsumeInput(link->connection));
}

/* Sends and receives until the next result is whole. A slow statement is told from a lost server
 * by the watch. */
static bool await_result(Link *link, int64_t deadline, Error **err)
{
    while (PQisBusy(link->connection)) {
        int unsent = PQflush(link->connection);
        struct pollfd socket = { .fd = PQsocket(link->connection),
                                 .events = unsent ? POLLIN | POLLOUT : POLLIN };
        if (unsent < 0 || socket.fd < 0)
            return pg_link_lose(link, NULL, err);
        /* Sending may have received too. */
        if (!PQisBusy(link->connection))
            break;

        int ready = poll(&socket, 1, OUTAGE_CHECK_INTERVAL / MILLISECOND);
        if (ready > 0 && !pg_link_take_input(link))
            return pg_link_lose(link, NULL, err);
        if (ready == 0 &&
            (link->outages != link->endpoint->outages || clock_monotonic() >= deadline))
            return pg_link_lose(link, "it does not answer", err);
    }
    return PQstatus(link->connection) == CONNECTION_OK || pg_link_lose(link, NULL, err);
}

static int64_t patience_of(const Link *link)
{
    if (link->is_watch)
        return SILENCE_LIMIT;
    return SILENCE_LIMIT + (link->is_patient ? SLOW_STATEMENT_LIMIT : STATEMENT_LIMIT);
}

/* A NULL follows the result of each statement. */
static bool receive(Link *link, Error **err)
{
    int64_t deadline = deadline_in(patience_of(link));

    for (size_t next = 0; await_result(link, deadline, err);) {
        PGresult *result = PQgetResult(link->connection);
        bool is_last = result && PQresultStatus(result) == PGRES_PIPELINE_SYNC;
        if (result && !is_last && next < awaited_count(link))
            take_result(link, result, awaited_at(link, next));
        PQclear(result);
        if (is_last)
            return true;
        if (!result && ++next > awaited_count(link))
            return pg_link_lose(link, "it ended the session", err);
    }
    return false;
}

/* The few statements in steady use are soon prepared again. */
static void limit_prepared(Link *link)
{
    if (link->prepared_count < STATEMENTS_MAX)
        return;
    json_object_clear(link->prepared);
    link->prepared_count = 0;
    await(link, PQsendQueryParams(link->connection, "DEALLOCATE ALL", 0, NULL, NULL, NULL, NULL, 0),
          (Awaited){ 0 });
}

bool pg_link_exchange(Link *link, Error **err)
{
    link->met_stale_plan = false;
    if (!link->connection)
        return pg_link_lose(link, "the connection broke", err);
    if (!PQpipelineSync(link->connection))
        return pg_link_lose(link, NULL, err);
    if (!receive(link, err))
        return false;
    clear_awaited(link);
    if (link->failure)
        return error_move(err, &link->failure);
    limit_prepared(link);
    return true;
}

bool pg_link_run(Link *link, Statement *statement, Error **err)
{
    pg_link_queue(link, statement);
    return pg_link_exchange(link, err);
}
