/* Makes snapshots, and sandboxes at rest, durable off their node. */
#include "base/log.h"
#include "sandbox/custody/inside.h"
#include "sandbox/templates/inside.h"
#include "sandbox/vault/vault.h"

#define UNSENT_TEMPLATES "node with unsent templates"
#define TICK (200 * MILLISECOND)
#define RETRY_PAUSE (2 * SECOND)

bool custody_migrate(Db *db, Error **err)
{
    return records_migrate(db, err) && library_migrate(db, err) && blob_migrate(db, err);
}

bool custody_assign_all(Db *db, Id node, Error **err)
{
    return db_run(db, err, "UPDATE sandboxes SET node_id = ?", DB_ID(node)) &&
           db_run(db, err, "UPDATE template_builds SET node_id = ?", DB_ID(node)) &&
           db_run(db, err, "UPDATE snapshots SET unsent_by = ? WHERE org_id <> ?", DB_ID(node),
                  DB_ID(BUILDERS)) &&
           db_run(db, err, "INSERT INTO secrets (name, value) VALUES (?, ?)",
                  DB_TEXT(UNSENT_TEMPLATES), DB_ID(node));
}

static bool send_first_templates(Service *service, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(service->db, err, "SELECT name FROM secrets WHERE name = ? AND value = ?",
                 DB_TEXT(UNSENT_TEMPLATES), DB_ID(service->node_id));

    return rows && (!json_array_size(rows) ||
                    (library_store_all(service, err) &&
                     db_run(service->db, err, "DELETE FROM secrets WHERE name = ?",
                            DB_TEXT(UNSENT_TEMPLATES))));
}

static bool note_durable(Service *service, Id id, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);
    AUTO_JSON json_t *rows =
        transaction ? db_query(service->db, err,
                               "UPDATE snapshots SET unsent_by = NULL WHERE id = ? RETURNING doc",
                               DB_ID(id))
                    : NULL;
    json_t *doc = json_object_get(json_array_get(rows, 0), "doc");

    json_object_set_new(doc, "durable_at", json_integer(clock_wall()));
    return rows &&
           (!doc || db_run(service->db, err, "UPDATE snapshots SET doc = ? WHERE id = ?",
                           DB_JSON(doc), DB_ID(id))) &&
           db_commit(&transaction, err);
}

/* One that fails must not hold up the others. */
static void send_snapshots(Service *service, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(service->db, err, "SELECT id FROM snapshots WHERE unsent_by = ? ORDER BY id",
                 DB_ID(service->node_id));

    for (size_t i = 0; i < json_array_size(rows) && !service->stopping; i++) {
        Id id = json_get_id(json_array_get(rows, i), "id");
        AUTO_ERROR Error *failure = NULL;
        if (!(vault_store_snapshot(service, id, &failure) && note_durable(service, id, &failure)) &&
            failure->kind != ERR_NOT_FOUND)
            error_move(err, &failure);
    }
}

static bool is_unsent(const Sandbox *sandbox)
{
    const SandboxRecord *record = &sandbox->record;

    return is_at_rest(record) && id_is_set(resting_files(record)) && !record->durable_at &&
           !id_is_set(record->stranded_on) && !id_equal(record->org_id, BUILDERS) &&
           record->state != SANDBOX_DELETING && !sandbox->has_left;
}

static void send_sandbox(Sandbox *sandbox, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord sent = { 0 };
    AUTO_ERROR Error *failure = NULL;

    pthread_mutex_lock(&sandbox->lock);
    if (is_unsent(sandbox) && !sandbox->has_worker)
        sent = sandbox_draft(sandbox);
    pthread_mutex_unlock(&sandbox->lock);
    if (!id_is_set(sent.id))
        return;
    belongings_store(sandbox->service, &sent, &failure);

    LOCK_SCOPE(&sandbox->lock);
    AUTO_SANDBOX_RECORD SandboxRecord draft = sandbox_draft(sandbox);
    if (!is_unsent(sandbox) || !id_equal(resting_files(&draft), resting_files(&sent)))
        return;
    draft.durable_at = clock_wall();
    if (failure || !sandbox_save(sandbox, &draft, DB_DURABLE, &failure))
        error_move(err, &failure);
}

json_t *archive_stranded(Service *service, Error **err)
{
    return db_query(service->db, err, "SELECT doc FROM sandboxes WHERE stranded_on = ?",
                    DB_ID(service->node_id));
}

typedef struct {
    Service *service;
    Error **err;
} Rescue;

static bool rescue(const void *stored, void *context)
{
    const SandboxRecord *record = stored;
    const Rescue *how = context;
    AUTO_ERROR Error *failure = NULL;
    /* After a rollback, its newer journals must not be replaced by these. */
    AUTO_JSON json_t *still = db_query(how->service->db, how->err,
                                       "SELECT id FROM sandboxes WHERE id = ? AND stranded_on = ?",
                                       DB_ID(record->id), DB_ID(how->service->node_id));

    if (!still)
        return true;
    if (json_array_size(still) && !belongings_store(how->service, record, &failure) &&
        failure->kind != ERR_NOT_FOUND)
        error_move(how->err, &failure);
    else
        custody_remove_unless_here(how->service, record, how->err);
    return true;
}

static void *keep_archive(void *argument)
{
    Service *service = argument;
    bool has_rescued = false;
    bool has_warned = false;

    while (!service->stopping) {
        AUTO_ERROR Error *failure = NULL;
        if (!has_rescued) {
            records_visit(sandbox_members, sizeof(SandboxRecord),
                          archive_stranded(service, &failure), rescue,
                          &(Rescue){ service, &failure }, &failure);
            has_rescued = !failure && send_first_templates(service, &failure);
        }
        if (atomic_exchange(&service->has_unsent_snapshots, false))
            send_snapshots(service, &failure);
        FOR_EACH_SANDBOX (service, sandbox)
            send_sandbox(sandbox, &failure);
        if (failure)
            service->has_unsent_snapshots = true;
        if (failure && !has_warned)
            log_warning("not all is durable off this node yet: %s", failure->text);
        has_warned = failure != NULL;
        clock_sleep(failure ? RETRY_PAUSE : TICK);
    }
    return NULL;
}

bool archive_start(Service *service, Error **err)
{
    service->has_unsent_snapshots = true;
    return thread_start("archive", keep_archive, service, NULL, err);
}
