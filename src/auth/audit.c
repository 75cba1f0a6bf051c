#include "auth/audit.h"

#include "auth/credential.h"
#include "auth/internal.h"
#include "base/utf8.h"

enum { PRUNE_BATCH = 10000 };

static const char *const outcome_names[] = { "ok", "denied", "failed" };
static const Pace failures = { AUDIT_FAILURES_BURST, MINUTE };
static const Pace skip_marks = { 1, HOUR };

void audit_set_retention(Auth *auth, int64_t retention)
{
    auth->audit_retention = retention;
}

/* Clients choose these, and may paste a secret where an id belongs. */
static char *harmless(Auth *auth, const char *text)
{
    /* Only what could begin in the part that is kept, since each candidate is looked up. */
    AUTO_FREE char *searched = text ? xstrndup(text, AUDIT_TARGET_MAX + sizeof(Token)) : NULL;
    Buffer printable = { 0 };

    if (!text || auth_finds_credential(auth, searched))
        return NULL;
    Bytes start = bytes_of_text(text);
    start.len = MIN_OF(start.len, (size_t)AUDIT_TARGET_MAX);
    utf8_add_printable(&printable, start);
    return buffer_take_text(&printable);
}

static bool insert(Auth *auth, const AuditEvent *event, DbDurability durability, Error **err)
{
    AUTO_FREE char *target = harmless(auth, event->target);
    AUTO_FREE char *request_id = harmless(auth, event->request_id);
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(auth->db, durability, err);

    return transaction &&
           db_run(auth->db, err,
                  "INSERT INTO audit_events (id, created_at, org_id, actor_id, key_id, action,"
                  " target, outcome, address, request_id) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                  DB_ID(id_new()), DB_INT(clock_wall()), DB_ID(event->org_id),
                  DB_ID(event->actor_id), DB_ID(event->key_id), DB_TEXT(event->action),
                  DB_TEXT(target), DB_TEXT(outcome_names[event->outcome]), DB_TEXT(event->address),
                  DB_TEXT(request_id)) &&
           db_commit(&transaction, err);
}

static bool has_room(Auth *auth, Pace pace, const char *kind, const AuditEvent *event)
{
    /* Anyone can fail to log in as a user, which must not hide what that user is refused. */
    Charge charge = throttle_charge(auth->audit_failures, pace, "%s %s %d", kind,
                                    event->actor_id.text, text_equal(event->action, "login"));
    return !throttle_take(auth->audit_failures, &charge, 1, clock_monotonic());
}

bool audit_record(Auth *auth, const AuditEvent *event, DbDurability durability, Error **err)
{
    if (event->outcome == AUDIT_OK || has_room(auth, failures, "failure", event))
        return insert(auth, event, durability, err);

    AuditEvent mark = *event;
    mark.action = "audit.skip";
    mark.target = event->action;
    return !has_room(auth, skip_marks, "skip", event) || insert(auth, &mark, DB_LAZY, err);
}

json_t *audit_list(Auth *auth, const AuditFilter *filter, Error **err)
{
    const struct {
        const char *sql;
        DbValue value;
    } conditions[] = {
        { " AND e.org_id = ?", DB_ID(filter->org_id) },
        { " AND e.id < ?", DB_ID(filter->before) },
        { " AND e.action = ?", DB_TEXT(filter->action) },
    };
    DbValue values[COUNT_OF(conditions) + 3] = { DB_INT(clock_wall() - auth->audit_retention) };
    AUTO_BUFFER Buffer sql = { 0 };
    size_t count = 1;

    buffer_add_text(&sql, "SELECT e.id, e.created_at, e.org_id, e.actor_id, u.email AS actor_email,"
                          " e.key_id, e.action, e.target, e.outcome, e.address, e.request_id"
                          " FROM audit_events e LEFT JOIN users u ON u.id = e.actor_id"
                          " WHERE e.created_at > ?");
    for (size_t i = 0; i < COUNT_OF(conditions); i++) {
        if (!conditions[i].value.text)
            continue;
        buffer_add_text(&sql, conditions[i].sql);
        values[count++] = conditions[i].value;
    }
    buffer_add_text(&sql, " ORDER BY e.id DESC LIMIT ?");
    values[count] = DB_INT((int64_t)filter->limit);
    return rows_present(db_query_values(auth->db, err, buffer_text(&sql), values), row_present);
}

/* Ids sort by time, so this needs no index of its own. */
bool audit_prune(Auth *auth, int64_t now, Error **err)
{
    return db_run(auth->db, err,
                  "DELETE FROM audit_events WHERE created_at <= ? AND id IN"
                  " (SELECT id FROM audit_events ORDER BY id LIMIT ?)",
                  DB_INT(now - auth->audit_retention), DB_INT(PRUNE_BATCH));
}
