/* Equal events share a row, which moves to the end each time. So a busy guest's repetitions push
 * nothing else out. */
#include "base/log.h"
#include "sandbox/egress/inside.h"
#include "store/digest.h"

enum { EVENT_TEXT_MAX = 4096 };

/* All but its count and times. */
static json_t *substance_of(const json_t *event)
{
    static const char *const keys[] = { "verdict", "protocol",       "host",   "address",
                                        "port",    "rule",           "source", "reason",
                                        "hint",    "credential_rule" };
    json_t *substance = json_object();

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set_new(substance, keys[i], json_or_null(json_object_get(event, keys[i])));
    return substance;
}

static bool store(Db *db, Id sandbox_id, const json_t *event, Error **err)
{
    AUTO_JSON json_t *doc = substance_of(event);
    AUTO_FREE char *text = json_compact(doc);
    Bytes substance = bytes_of_text(text);
    char signature[DIGEST_TEXT_SIZE];

    if (substance.len > EVENT_TEXT_MAX)
        return true;
    digest_text(substance, signature);
    AUTO_JSON json_t *rows = db_query(
        db, err, "DELETE FROM network_events WHERE sandbox_id = ? AND signature = ? RETURNING doc",
        DB_ID(sandbox_id), DB_TEXT(signature));
    const json_t *earlier = json_object_get(json_array_get(rows, 0), "doc");

    json_object_set_new(doc, "time", json_integer(json_get_int(earlier ? earlier : event, "time")));
    json_object_set_new(doc, "last_time", json_integer(json_get_int(event, "last_time")));
    json_object_set_new(
        doc, "count", json_integer(json_get_int(earlier, "count") + json_get_int(event, "count")));
    return rows && db_run(db, err,
                          "INSERT INTO network_events (sandbox_id, signature, doc) "
                          "SELECT id, ?, ? FROM sandboxes WHERE id = ?",
                          DB_TEXT(signature), DB_JSON(doc), DB_ID(sandbox_id));
}

static bool trim(Db *db, Id sandbox_id, Error **err)
{
    return db_run(
        db, err,
        "DELETE FROM network_events WHERE sandbox_id = ?1 AND position <= (SELECT position "
        "FROM network_events WHERE sandbox_id = ?1 ORDER BY position DESC LIMIT 1 OFFSET ?2)",
        DB_ID(sandbox_id), DB_INT(NETWORK_EVENTS_MAX));
}

/* One sandbox's, which come together, from *next on. */
static bool store_run(Db *db, const json_t *events, size_t *next, Error **err)
{
    Id sandbox_id = json_get_id(json_array_get(events, *next), "sandbox_id");
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_LAZY, err);

    for (; transaction && *next < json_array_size(events); ++*next) {
        const json_t *event = json_array_get(events, *next);
        if (!id_equal(json_get_id(event, "sandbox_id"), sandbox_id))
            break;
        if (!store(db, sandbox_id, event, err))
            return false;
    }
    return transaction && trim(db, sandbox_id, err) && db_commit(&transaction, err);
}

void egress_store_events(const json_t *events, void *context)
{
    const Service *service = context;
    AUTO_ERROR Error *failure = NULL;

    for (size_t next = 0; next < json_array_size(events) && !failure;)
        store_run(service->db, events, &next, &failure);
    if (failure)
        log_warning("network events are lost: %s", failure->text);
}

void egress_hand_in_events(Service *service)
{
    if (service->membership)
        gateway_flush_events(service->egress->gateway);
}

json_t *egress_events(Service *service, Id sandbox_id, int64_t after, size_t limit, Error **err)
{
    gateway_flush_events(service->egress->gateway);
    return db_query(
        service->db, err,
        "SELECT position, doc FROM network_events WHERE sandbox_id = ? AND position > ? "
        "ORDER BY position LIMIT ?",
        DB_ID(sandbox_id), DB_INT(after), DB_INT((int64_t)limit));
}
