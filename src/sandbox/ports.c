#include "sandbox/ports.h"

#include "sandbox/attachments.h"
#include "sandbox/channel_relay.h"

static const Member exposure_members[] = {
    MEMBER(PortRecord, port, MEMBER_INT),       MEMBER(PortRecord, is_open, MEMBER_BOOL),
    MEMBER(PortRecord, is_public, MEMBER_BOOL), MEMBER(PortRecord, created_at, MEMBER_INT),
    MEMBER(PortRecord, updated_at, MEMBER_INT), { 0 },
};

/* A port that was never opened reads as closed. */
static bool load(Db *db, Id sandbox_id, int64_t port, PortRecord *out, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(db, err, "SELECT doc FROM exposures WHERE sandbox_id = ? AND port = ?",
                 DB_ID(sandbox_id), DB_INT(port));
    const json_t *doc = json_object_get(json_array_get(rows, 0), "doc");

    *out = (PortRecord){ .port = port };
    return rows && (!doc || members_from_json(exposure_members, doc, out, err));
}

bool ports_list(Service *service, Id sandbox_id, RecordVisitor *visit, void *context, Error **err)
{
    json_t *rows =
        db_query(service->db, err, "SELECT doc FROM exposures WHERE sandbox_id = ? ORDER BY port",
                 DB_ID(sandbox_id));
    return records_visit(exposure_members, sizeof(PortRecord), rows, visit, context, err);
}

bool ports_recall(Service *service, Id sandbox_id, int64_t port, PortRecord *out)
{
    if (load(service->db, sandbox_id, port, out, NULL))
        return out->created_at != 0;
    *out = (PortRecord){ .port = port };
    return true;
}

bool ports_find_open(Service *service, Id sandbox_id, int64_t port, PortRecord *out, Id *org_id,
                     Error **err)
{
    AUTO_SANDBOX Sandbox *any = registry_get(service, sandbox_id);
    AUTO_SANDBOX Sandbox *sandbox =
        any ? registry_find(service, any->org_id, sandbox_id, NULL) : NULL;

    if (sandbox && !load(service->db, sandbox_id, port, out, err))
        return false;
    if (!sandbox || !out->is_open)
        return error_set(err, ERR_NOT_FOUND, "no open port has this host name");
    *org_id = sandbox->org_id;
    return true;
}

static bool has_room(Sandbox *sandbox, Error **err)
{
    AUTO_JSON json_t *row =
        db_row(sandbox->service->db, err,
               "SELECT count(*) AS count FROM exposures WHERE sandbox_id = ? AND closed_at = 0",
               DB_ID(sandbox->id));

    return row && (json_get_int(row, "count") < OPEN_PORTS_MAX ||
                   error_set(err, ERR_CONFLICT, "a sandbox has at most %d open ports: close one",
                             OPEN_PORTS_MAX));
}

/* Where traffic is public, only its record keeps a port closed. */
static bool is_open_by_default(const SandboxRecord *record)
{
    return json_get_bool(record->traffic, "is_public");
}

static bool put(Db *db, Id sandbox_id, const PortRecord *exposure, const json_t *doc, Error **err)
{
    return db_run(db, err,
                  "INSERT INTO exposures (sandbox_id, port, closed_at, doc) VALUES (?, ?, ?, ?) "
                  "ON CONFLICT (sandbox_id, port) DO UPDATE SET closed_at = excluded.closed_at, "
                  "doc = excluded.doc",
                  DB_ID(sandbox_id), DB_INT(exposure->port),
                  DB_INT(exposure->is_open ? 0 : exposure->updated_at), DB_JSON(doc));
}

bool ports_inherit(Db *db, const SandboxRecord *child, Error **err)
{
    if (!is_open_by_default(child))
        return true;

    AUTO_JSON json_t *rows = db_query(db, err, "SELECT doc FROM exposures WHERE sandbox_id = ?",
                                      DB_ID(child->parent_id));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        PortRecord exposure = { 0 };
        if (!members_from_json(exposure_members, json_object_get(json_array_get(rows, i), "doc"),
                               &exposure, err))
            return false;
        if (exposure.is_open && exposure.is_public)
            continue;
        exposure.is_open = exposure.is_public = false;
        AUTO_JSON json_t *doc = members_to_json(exposure_members, &exposure);
        if (!put(db, child->id, &exposure, doc, err))
            return false;
    }
    return rows != NULL;
}

static bool save(Sandbox *sandbox, const PortRecord *exposure, const json_t *doc, Error **err)
{
    Db *db = sandbox->service->db;

    if (!put(db, sandbox->id, exposure, doc, err))
        return false;
    return is_open_by_default(&sandbox->record) ||
           db_run(db, err,
                  "DELETE FROM exposures WHERE sandbox_id = ?1 AND closed_at > 0 AND port NOT IN "
                  "(SELECT port FROM exposures WHERE sandbox_id = ?1 ORDER BY closed_at DESC "
                  "LIMIT ?2)",
                  DB_ID(sandbox->id), DB_INT(OPEN_PORTS_MAX));
}

/* In the caller's transaction. Gives the ids of those that it has revoked. */
static json_t *revoke_sessions(Sandbox *sandbox, int64_t port, Error **err)
{
    Db *db = sandbox->service->db;
    AUTO_JSON json_t *revoked = json_array();
    AUTO_JSON json_t *rows =
        db_query(db, err, "SELECT doc FROM sessions WHERE sandbox_id = ? AND ends_at > 0",
                 DB_ID(sandbox->id));

    for (size_t i = 0; i < json_array_size(rows); i++) {
        AUTO_SESSION_RECORD SessionRecord session = { 0 };
        if (!members_from_json(session_members, json_object_get(json_array_get(rows, i), "doc"),
                               &session, err))
            return NULL;
        if (session.target_port != port)
            continue;
        session.state = SESSION_REVOKED;
        if (!session_save(db, &session, DB_LAZY, err))
            return NULL;
        json_array_append_new(revoked, json_id("", session.id));
    }
    return rows ? TAKE(revoked) : NULL;
}

static void cut_connections(Sandbox *sandbox, const PortRecord *exposure)
{
    AUTO_ERROR Error *cause = NULL;

    error_fill(&cause, ERR_CONFLICT, "port %d was %s", (int)exposure->port,
               exposure->is_open ? "made private" : "closed");
    error_add_detail(&cause, "reason", "port_closed");
    for (Channel *channel = sandbox->channels; channel; channel = channel->next) {
        if (channel->open.number == LINK_CHANNEL_PORT &&
            channel->open.process == (uint64_t)exposure->port)
            channel_set_failure(channel, cause);
    }
}

static bool change(Sandbox *sandbox, const PortRecord *wanted, const Idempotency *idempotency,
                   PortRecord *out, Error **err)
{
    Db *db = sandbox->service->db;
    AUTO_JSON json_t *revoked = NULL;
    PortRecord before;

    if (!load(db, sandbox->id, wanted->port, &before, err) ||
        (wanted->is_open && !before.is_open && !has_room(sandbox, err)))
        return false;
    *out = *wanted;
    out->is_public = wanted->is_open ? wanted->is_public : before.is_public;
    out->updated_at = clock_wall();
    out->created_at = before.created_at ?: out->updated_at;

    AUTO_JSON json_t *doc = members_to_json(exposure_members, out);
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_DURABLE, err);
    if (!transaction || !save(sandbox, out, doc, err))
        return false;
    revoked = out->is_open ? json_array() : revoke_sessions(sandbox, out->port, err);
    if (!revoked || !idempotency_save(db, idempotency, doc, err) || !db_commit(&transaction, err))
        return false;

    for (size_t i = 0; i < json_array_size(revoked); i++)
        attachments_revoke(sandbox, id_of(json_string_value(json_array_get(revoked, i))));
    if (!out->is_open || (before.is_open && before.is_public && !out->is_public))
        cut_connections(sandbox, out);
    return true;
}

static bool replay(Service *service, const Idempotency *idempotency, PortRecord *out, Error **err)
{
    AUTO_JSON json_t *earlier = NULL;

    *out = (PortRecord){ 0 };
    return idempotency_find(service->db, idempotency, &earlier, err) &&
           (!earlier || members_from_json(exposure_members, earlier, out, err));
}

bool ports_set(Service *service, Id org_id, Id sandbox_id, const PortRecord *wanted,
               const Idempotency *idempotency, PortRecord *out, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_find(service, org_id, sandbox_id, NULL);

    if (!sandbox)
        return replay(service, idempotency, out, err) &&
               (out->port || error_set(err, ERR_NOT_FOUND, "no such sandbox"));
    LOCK_SCOPE(&sandbox->lock);
    return replay(service, idempotency, out, err) &&
           (out->port || change(sandbox, wanted, idempotency, out, err));
}
