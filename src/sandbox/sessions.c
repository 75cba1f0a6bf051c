#include "sandbox/attachments.h"
#include "sandbox/relay.h"

const char *const session_kind_names[] = { "process", "terminal", "file_watch",
                                           "port",    "protocol", NULL };
const char *const session_state_names[] = { "pending", "attaching", "open", "closed",
                                            "failed",  "revoked",   NULL };

const Member session_members[] = {
    MEMBER(SessionRecord, id, MEMBER_ID),
    MEMBER(SessionRecord, org_id, MEMBER_ID),
    MEMBER(SessionRecord, sandbox_id, MEMBER_ID),
    MEMBER_NAMED(SessionRecord, kind, session_kind_names),
    MEMBER(SessionRecord, target_port, MEMBER_INT),
    MEMBER(SessionRecord, target_protocol, MEMBER_TEXT),
    MEMBER(SessionRecord, target_path, MEMBER_TEXT),
    MEMBER(SessionRecord, options, MEMBER_JSON),
    MEMBER_NAMED(SessionRecord, state, session_state_names),
    MEMBER(SessionRecord, reconnect_count, MEMBER_INT),
    MEMBER(SessionRecord, created_at, MEMBER_INT),
    MEMBER(SessionRecord, updated_at, MEMBER_INT),
    MEMBER(SessionRecord, expires_at, MEMBER_INT),
    { 0 },
};

void session_record_free(SessionRecord *record)
{
    members_free(session_members, record);
}

SessionRecord session_of_command(const CommandRecord *command)
{
    return (SessionRecord){
        .id = command->id,
        .org_id = command->org_id,
        .sandbox_id = command->sandbox_id,
        .kind = command->is_terminal ? SESSION_TERMINAL : SESSION_PROCESS,
        .state = command->is_revoked ? SESSION_REVOKED : (SessionState)command->state,
        .reconnect_count = command->reconnect_count,
        .created_at = command->created_at,
        .updated_at = command->updated_at,
        .expires_at = command->created_at + SESSION_LIFETIME,
    };
}

bool session_has_ended(SessionState state, Error **err)
{
    error_fill(err, ERR_CONFLICT, "this session %s",
               state == SESSION_REVOKED ? "was revoked" : "has expired");
    return error_detail(err, "reason", "session_ended");
}

static bool is_usable(const SessionRecord *record, Error **err)
{
    return record->state < SESSION_CLOSED || session_has_ended(record->state, err);
}

bool session_save(Db *db, SessionRecord *record, DbDurability durability, Error **err)
{
    record->updated_at = clock_wall();
    AUTO_JSON json_t *doc = members_to_json(session_members, record);
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, durability, err);

    return transaction &&
           db_run(db, err,
                  "INSERT INTO sessions (id, org_id, sandbox_id, kind, ends_at, doc) "
                  "VALUES (?, ?, ?, ?, ?, ?) "
                  "ON CONFLICT (id) DO UPDATE SET ends_at = excluded.ends_at, doc = excluded.doc",
                  DB_ID(record->id), DB_ID(record->org_id), DB_ID(record->sandbox_id),
                  DB_TEXT(session_kind_names[record->kind]),
                  DB_INT(record->state == SESSION_REVOKED ? 0 : record->expires_at),
                  DB_JSON(doc)) &&
           db_commit(&transaction, err);
}

#define SELECT_ONE(is_command, table)                                                              \
    "SELECT " is_command " AS is_command, doc FROM " table                                         \
    " WHERE id = ?1 AND org_id = ?2 AND (?3 IS NULL OR sandbox_id = ?3)"

bool sessions_get(Service *service, Id org_id, Id sandbox_id, Id id, SessionRecord *out,
                  Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord command = { 0 };
    json_t *row = db_row(service->db, err,
                         SELECT_ONE("1", "commands") " UNION ALL " SELECT_ONE("0", "sessions"),
                         DB_ID(id), DB_ID(org_id), DB_ID(sandbox_id));

    if (json_get_int(row, "is_command")) {
        if (!record_from_row(command_members, row, "session", &command, err))
            return false;
        *out = session_of_command(&command);
        return true;
    }
    if (!record_from_row(session_members, row, "session", out, err))
        return false;
    if (out->state < SESSION_CLOSED && out->expires_at <= clock_wall())
        out->state = SESSION_CLOSED;
    return true;
}

#define SELECT_IDS(table)                                                                          \
    "SELECT id FROM " table " WHERE sandbox_id = ?1 AND org_id = ?2 AND id < ?3"                   \
    " AND (?4 IS NULL OR kind = ?4)"

bool sessions_list(Service *service, Id org_id, Id sandbox_id, SessionKind kind, Id before,
                   size_t limit, RecordVisitor *visit, void *context, Error **err)
{
    AUTO_JSON json_t *ids = db_query(
        service->db, err,
        SELECT_IDS("commands") " UNION ALL " SELECT_IDS("sessions") " ORDER BY id DESC LIMIT ?5",
        DB_ID(sandbox_id), DB_ID(org_id), DB_BEFORE(before), DB_TEXT(session_kind_names[kind]),
        DB_INT((int64_t)limit));

    for (size_t i = 0; i < json_array_size(ids); i++) {
        AUTO_SESSION_RECORD SessionRecord record = { 0 };
        Id id = json_get_id(json_array_get(ids, i), "id");
        if (!sessions_get(service, org_id, sandbox_id, id, &record, err))
            return false;
        if (!visit(&record, context))
            break;
    }
    return ids != NULL;
}

static bool has_room(Sandbox *sandbox, Error **err)
{
    AUTO_JSON json_t *row =
        db_row(sandbox->service->db, err,
               "SELECT count(*) AS count FROM sessions WHERE sandbox_id = ? AND ends_at > ?",
               DB_ID(sandbox->id), DB_INT(clock_wall()));

    return row && (json_get_int(row, "count") < SESSIONS_PER_SANDBOX_MAX ||
                   error_set(err, ERR_RATE_LIMITED,
                             "a sandbox has at most %d watch, port and protocol sessions: revoke "
                             "those that are no longer used",
                             SESSIONS_PER_SANDBOX_MAX));
}

static bool record_new(Sandbox *sandbox, const SessionRecord *wanted,
                       const Idempotency *idempotency, SessionRecord *out, Token *token,
                       Error **err)
{
    Service *service = sandbox->service;

    if (!has_room(sandbox, err) || !access_request(sandbox, ACTIVITY_ACCESS, err))
        return false;
    *out = *wanted;
    members_own(session_members, out);
    out->id = id_new();
    out->created_at = clock_wall();
    out->expires_at = out->created_at + SESSION_LIFETIME;

    AUTO_JSON json_t *result = json_pack("{so}", "id", json_id("", out->id));
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);
    return transaction && session_save(service->db, out, DB_LAZY, err) &&
           idempotency_save(service->db, idempotency, result, err) &&
           auth_attach_issue(service->auth, out->org_id, out->id, token, err) &&
           db_commit(&transaction, err);
}

bool sessions_create(Service *service, const SessionRecord *wanted, const Idempotency *idempotency,
                     SessionRecord *out, Token *token, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox =
        registry_find(service, wanted->org_id, wanted->sandbox_id, NULL);
    AUTO_JSON json_t *earlier = NULL;

    if (!sandbox) {
        if (!idempotency_find(service->db, idempotency, &earlier, err))
            return false;
        if (!earlier)
            return error_set(err, ERR_NOT_FOUND, "no such sandbox");
        error_fill(err, ERR_CONFLICT, "this session ended when its sandbox was deleted");
        return error_detail(err, "reason", "session_ended");
    }

    /* Twins name the same sandbox, so its lock puts them in order. */
    LOCK_SCOPE(&sandbox->lock);
    if (!idempotency_find(service->db, idempotency, &earlier, err))
        return false;
    if (!earlier)
        return record_new(sandbox, wanted, idempotency, out, token, err);
    return sessions_get(service, sandbox->org_id, sandbox->id, json_get_id(earlier, "id"), out,
                        err) &&
           is_usable(out, err) &&
           auth_attach_issue(service->auth, out->org_id, out->id, token, err);
}

bool session_note_attach(Sandbox *sandbox, Id id, bool counts, Error **err)
{
    AUTO_SESSION_RECORD SessionRecord record = { 0 };

    if (!sessions_get(sandbox->service, sandbox->org_id, sandbox->id, id, &record, err) ||
        !is_usable(&record, err))
        return false;
    if (record.state == SESSION_OPEN && !counts)
        return true;
    record.reconnect_count += record.state == SESSION_OPEN;
    record.state = SESSION_OPEN;
    session_save(sandbox->service->db, &record, DB_LAZY,
                 NULL); /* a full disk must not lock anyone out */
    return true;
}

bool sessions_revoke(Service *service, Id org_id, Id sandbox_id, Id id, SessionRecord *out,
                     Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_find(service, org_id, sandbox_id, err);
    if (!sandbox)
        return false;

    LOCK_SCOPE(&sandbox->lock);
    if (!sessions_get(service, org_id, sandbox_id, id, out, err))
        return false;
    if (out->state == SESSION_REVOKED)
        return true;
    out->state = SESSION_REVOKED;
    bool is_command = out->kind == SESSION_PROCESS || out->kind == SESSION_TERMINAL;
    if (is_command ? !command_revoke(sandbox, id, err)
                   : !session_save(service->db, out, DB_DURABLE, err))
        return false;
    attachments_revoke(sandbox, id);
    return !is_command || sessions_get(service, org_id, sandbox_id, id, out, err);
}
