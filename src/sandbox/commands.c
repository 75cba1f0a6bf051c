#include "sandbox/commands.h"

#include <string.h>

#include "sandbox/attachments.h"
#include "sandbox/quota/inside.h"
#include "sandbox/relay.h"

#define SIGNAL_TIME (30 * SECOND)

bool commands_get(Service *service, Id org_id, Id sandbox_id, Id id, CommandRecord *out,
                  Error **err)
{
    json_t *row = db_row(service->db, err,
                         "SELECT doc FROM commands WHERE id = ?1 AND org_id = ?2 "
                         "AND (?3 IS NULL OR sandbox_id = ?3)",
                         DB_ID(id), DB_ID(org_id), DB_ID(sandbox_id));
    return record_from_row(command_members, row, "command", out, err);
}

bool commands_list(Service *service, Id org_id, Id sandbox_id, Id before, size_t limit,
                   RecordVisitor *visit, void *context, Error **err)
{
    json_t *ids =
        db_query(service->db, err,
                 "SELECT id FROM commands WHERE sandbox_id = ? AND org_id = ? AND id < ? "
                 "ORDER BY id DESC LIMIT ?",
                 DB_ID(sandbox_id), DB_ID(org_id), DB_BEFORE(before), DB_INT((int64_t)limit));
    return records_visit_ids(service->db, COMMAND_BY_ID, command_members, sizeof(CommandRecord),
                             ids, visit, context, err);
}

typedef struct {
    Db *db;
    bool has_room;
} Clearing;

/* Stops at the oldest pending one, which goes if its first token has expired. */
static bool abandon_oldest(const void *stored, void *context)
{
    AUTO_COMMAND_RECORD CommandRecord record = *(const CommandRecord *)stored;
    Clearing *clearing = context;

    members_own(command_members, &record);
    if (record.state != COMMAND_PENDING)
        return true;
    if (clock_wall() - record.created_at >= AUTH_ATTACH_LIFETIME) {
        command_abandon(&record,
                        "nothing attached to this command, and a newer one took its place");
        clearing->has_room = command_record_save(clearing->db, &record, NULL);
    }
    return false;
}

#define OPEN_COMMANDS " FROM commands WHERE sandbox_id = ? AND is_open = 1"

static bool make_room(Sandbox *sandbox, Error **err)
{
    Clearing clearing = { .db = sandbox->service->db };
    AUTO_JSON json_t *row =
        db_row(clearing.db, err, "SELECT count(*) AS count" OPEN_COMMANDS, DB_ID(sandbox->id));

    if (!row)
        return false;
    if (json_get_int(row, "count") - (int64_t)sandbox->command_count < PENDING_COMMANDS_MAX)
        return true;
    json_t *ids =
        db_query(clearing.db, err, "SELECT id" OPEN_COMMANDS " ORDER BY id", DB_ID(sandbox->id));
    return records_visit_ids(clearing.db, COMMAND_BY_ID, command_members, sizeof(CommandRecord),
                             ids, abandon_oldest, &clearing, err) &&
           (clearing.has_room ||
            error_set(err, ERR_RATE_LIMITED,
                      "a sandbox has at most %d commands that wait for their first attach",
                      PENDING_COMMANDS_MAX));
}

static bool record_new(Sandbox *sandbox, const CommandRecord *wanted,
                       const Idempotency *idempotency, CommandRecord *out, Token *token,
                       Error **err)
{
    Service *service = sandbox->service;

    if (!charge_allows_command(sandbox, err) || !make_room(sandbox, err) ||
        !access_request(sandbox, ACTIVITY_COMMAND, err))
        return false;
    *out = *wanted;
    members_own(command_members, out);
    out->id = id_new();
    out->generation = sandbox->record.generation;
    out->created_at = out->updated_at = clock_wall();

    AUTO_JSON json_t *result = json_pack("{so}", "id", json_id("", out->id));
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);
    return transaction && command_record_save(service->db, out, err) &&
           idempotency_save(service->db, idempotency, result, err) &&
           auth_attach_issue(service->auth, out->org_id, out->id, token, err) &&
           db_commit(&transaction, err);
}

bool commands_create(Service *service, const CommandRecord *wanted, const Idempotency *idempotency,
                     CommandRecord *out, Token *token, Error **err)
{
    AUTO_ERROR Error *absence = NULL;
    AUTO_SANDBOX Sandbox *sandbox =
        registry_find(service, wanted->org_id, wanted->sandbox_id, &absence);
    AUTO_JSON json_t *earlier = NULL;

    if (absence && absence->kind != ERR_NOT_FOUND)
        return error_move(err, &absence);

    /* Twins name the same sandbox, so its lock puts them in order. */
    if (sandbox)
        pthread_mutex_lock(&sandbox->lock);
    bool done = idempotency_find(service->db, idempotency, &earlier, err);
    if (done && !earlier)
        done = sandbox ? record_new(sandbox, wanted, idempotency, out, token, err)
                       : error_set(err, ERR_NOT_FOUND, "no such sandbox");
    if (sandbox)
        pthread_mutex_unlock(&sandbox->lock);
    if (!done || !earlier)
        return done;

    if (!sandbox) {
        error_fill(err, ERR_CONFLICT, "this command ended when its sandbox was deleted");
        return error_detail(err, "reason", "session_ended");
    }
    return commands_get(service, wanted->org_id, wanted->sandbox_id, json_get_id(earlier, "id"),
                        out, err) &&
           (!out->is_revoked || session_has_ended(SESSION_REVOKED, err)) &&
           auth_attach_issue(service->auth, out->org_id, out->id, token, err);
}

bool processes_list(Service *service, Id org_id, Id sandbox_id, Id after, RecordVisitor *visit,
                    void *context, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_find(service, org_id, sandbox_id, err);
    if (!sandbox)
        return false;

    LOCK_SCOPE(&sandbox->lock);
    if (!access_await(sandbox, ACTIVITY_ACCESS, err))
        return false;
    for (const Command *command = sandbox->commands; command; command = command->next) {
        const CommandRecord *record = &command->record;
        if (record->state == COMMAND_OPEN && strcmp(record->id.text, after.text) > 0 &&
            !visit(record, context))
            break;
    }
    return true;
}

bool processes_get(Service *service, Id org_id, Id sandbox_id, Id id, CommandRecord *out,
                   Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_find(service, org_id, sandbox_id, err);
    if (!sandbox)
        return false;

    LOCK_SCOPE(&sandbox->lock);
    return access_await(sandbox, ACTIVITY_ACCESS, err) &&
           commands_get(service, org_id, sandbox_id, id, out, err) &&
           (out->started_at || error_set(err, ERR_NOT_FOUND, "that command has not started"));
}

static bool submit_signal(Sandbox *sandbox, Id id, int signal, LinkCall *call, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    if (!access_await(sandbox, ACTIVITY_ACCESS, err))
        return false;

    const Command *command = command_find(sandbox, id);
    if (!command || command->record.state != COMMAND_OPEN)
        return error_set(err, ERR_NOT_FOUND, "no such process is running");
    LinkMessage request = { .type = LINK_SIGNAL,
                            .process = (uint64_t)command->record.process,
                            .number = (uint64_t)signal };
    guest_link_submit(sandbox->link, request, call);
    return true;
}

bool processes_signal(Service *service, Id org_id, Id sandbox_id, Id id, int signal, Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_find(service, org_id, sandbox_id, err);
    LinkCall call;

    return sandbox && submit_signal(sandbox, id, signal, &call, err) &&
           guest_link_await(&call, deadline_in(SIGNAL_TIME), err);
}
