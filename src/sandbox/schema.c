/* The tables. Each row is a record as JSON, beside the few columns that are searched. */
#include "sandbox/records.h"
#include "sandbox/templates/inside.h"

/* A released step never changes: add another. */
static const char *const steps[] = {
    "CREATE TABLE sandboxes (id TEXT PRIMARY KEY, org_id TEXT NOT NULL,"
    "  deleted_at BIGINT NOT NULL, doc TEXT NOT NULL);"
    "CREATE INDEX sandboxes_by_deletion ON sandboxes (deleted_at);"

    "CREATE TABLE operations (id TEXT PRIMARY KEY, org_id TEXT NOT NULL,"
    "  sandbox_id TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,"
    "  is_open INTEGER NOT NULL, doc TEXT NOT NULL);"
    "CREATE INDEX operations_by_sandbox ON operations (sandbox_id, id);"
    "CREATE INDEX operations_open ON operations (id) WHERE is_open = 1;"

    "CREATE TABLE operation_events (position INTEGER PRIMARY KEY,"
    "  sandbox_id TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,"
    "  operation_id TEXT NOT NULL, sequence BIGINT NOT NULL, type TEXT NOT NULL,"
    "  action TEXT NOT NULL, state TEXT NOT NULL, created_at BIGINT NOT NULL);"
    "CREATE INDEX operation_events_by_sandbox ON operation_events (sandbox_id, position);"

    "CREATE TABLE commands (id TEXT PRIMARY KEY, org_id TEXT NOT NULL,"
    "  sandbox_id TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,"
    "  is_open INTEGER NOT NULL, doc TEXT NOT NULL);"
    "CREATE INDEX commands_by_sandbox ON commands (sandbox_id, id);"
    "CREATE INDEX commands_open ON commands (sandbox_id) WHERE is_open = 1;"

    /* No reference: a labelled snapshot outlives its sandbox. */
    "CREATE TABLE snapshots (id TEXT PRIMARY KEY, org_id TEXT NOT NULL, sandbox_id TEXT NOT NULL,"
    "  label TEXT, periodic INTEGER NOT NULL, doc TEXT NOT NULL);"
    "CREATE INDEX snapshots_by_org ON snapshots (org_id, id);"
    "CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox_id, id);"

    "CREATE TABLE shapes (snapshot_id TEXT PRIMARY KEY);",

    "ALTER TABLE commands ADD COLUMN kind TEXT NOT NULL DEFAULT 'process';"
    "CREATE TABLE sessions (id TEXT PRIMARY KEY, org_id TEXT NOT NULL,"
    "  sandbox_id TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,"
    "  kind TEXT NOT NULL, ends_at BIGINT NOT NULL, doc TEXT NOT NULL);"
    "CREATE INDEX sessions_by_sandbox ON sessions (sandbox_id, id);"
    "CREATE INDEX sessions_by_end ON sessions (sandbox_id, ends_at);",

    "CREATE TABLE exposures (sandbox_id TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,"
    "  port INTEGER NOT NULL, closed_at BIGINT NOT NULL, doc TEXT NOT NULL,"
    "  PRIMARY KEY (sandbox_id, port));",

    "CREATE TABLE egress_ceilings (org_id TEXT PRIMARY KEY, doc TEXT NOT NULL);"

    "CREATE TABLE network_events (position INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  sandbox_id TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,"
    "  signature TEXT NOT NULL, doc TEXT NOT NULL, UNIQUE (sandbox_id, signature));"
    "CREATE INDEX network_events_by_sandbox ON network_events (sandbox_id, position);"

    "CREATE TABLE credentials (id TEXT PRIMARY KEY, org_id TEXT NOT NULL,"
    "  request_id TEXT NOT NULL, name TEXT, deleted_at BIGINT NOT NULL, doc TEXT NOT NULL,"
    "  UNIQUE (org_id, request_id));"
    "CREATE INDEX credentials_by_org ON credentials (org_id, deleted_at, id, name);",

    "ALTER TABLE shapes ADD COLUMN is_warm INTEGER NOT NULL DEFAULT 0;"
    "CREATE INDEX snapshots_by_label ON snapshots (org_id, label, id);"

    "CREATE TABLE templates (digest TEXT PRIMARY KEY, image TEXT NOT NULL, doc TEXT NOT NULL);"
    "CREATE TABLE template_releases (org_id TEXT NOT NULL, name TEXT NOT NULL,"
    "  digest TEXT NOT NULL, created_at BIGINT NOT NULL, PRIMARY KEY (org_id, name, digest));"
    "CREATE TABLE template_tags (org_id TEXT NOT NULL, name TEXT NOT NULL, tag TEXT NOT NULL,"
    "  digest TEXT NOT NULL, pool INTEGER NOT NULL, PRIMARY KEY (org_id, name, tag),"
    "  FOREIGN KEY (org_id, name, digest) REFERENCES template_releases ON DELETE CASCADE);"
    "CREATE TABLE template_cache (org_id TEXT NOT NULL, key TEXT NOT NULL, digest TEXT NOT NULL,"
    "  created_at BIGINT NOT NULL, PRIMARY KEY (org_id, key));"

    "CREATE TABLE template_builds (id TEXT PRIMARY KEY, org_id TEXT NOT NULL,"
    "  is_open INTEGER NOT NULL, doc TEXT NOT NULL);"
    "CREATE INDEX template_builds_by_org ON template_builds (org_id, id);",

    "ALTER TABLE snapshots ADD COLUMN owner_id TEXT NOT NULL DEFAULT '';"
    "CREATE TABLE quotas (account_id TEXT PRIMARY KEY, requests_paid_until BIGINT NOT NULL,"
    "  doc TEXT NOT NULL);"
    "CREATE TABLE accounts (id TEXT PRIMARY KEY, doc TEXT NOT NULL);"
    "CREATE TABLE charges (id TEXT PRIMARY KEY, doc TEXT NOT NULL);",

    "ALTER TABLE sandboxes ADD COLUMN owner_id TEXT NOT NULL DEFAULT '';"
    "ALTER TABLE sandboxes ADD COLUMN node_id TEXT NOT NULL DEFAULT '';"
    "ALTER TABLE sandboxes ADD COLUMN is_arriving INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE sandboxes ADD COLUMN stranded_on TEXT;"
    "CREATE INDEX sandboxes_listed ON sandboxes (org_id, owner_id, id) WHERE deleted_at = 0;"
    "CREATE INDEX sandboxes_live ON sandboxes (id) WHERE deleted_at = 0;"
    "CREATE INDEX sandboxes_by_node ON sandboxes (node_id) WHERE deleted_at = 0;"
    "CREATE INDEX sandboxes_arriving ON sandboxes (node_id) WHERE is_arriving = 1;"
    "CREATE INDEX sandboxes_stranded ON sandboxes (stranded_on) WHERE stranded_on IS NOT NULL;"
    "ALTER TABLE snapshots ADD COLUMN unsent_by TEXT;"
    "CREATE INDEX snapshots_unsent ON snapshots (unsent_by) WHERE unsent_by IS NOT NULL;"
    "ALTER TABLE template_builds ADD COLUMN node_id TEXT NOT NULL DEFAULT '';"
    "CREATE INDEX template_builds_open ON template_builds (node_id) WHERE is_open = 1;",

    /* A step for each table, or it could deadlock with nodes that lock them in another order. */
    "CREATE INDEX operation_events_by_operation ON operation_events (operation_id, sequence);",

    "DROP INDEX operations_open;"
    "CREATE INDEX operations_open ON operations (sandbox_id, id) WHERE is_open = 1;",

    "DROP INDEX commands_open;"
    "CREATE INDEX commands_open ON commands (sandbox_id, id) WHERE is_open = 1;",

    "DROP INDEX snapshots_by_org;"
    "CREATE INDEX snapshots_by_org ON snapshots (org_id, owner_id, id);"
    "DROP INDEX snapshots_by_label;"
    "CREATE INDEX snapshots_by_label ON snapshots (org_id, label, owner_id, id);",

    /* While it had the live ones too, SQLite took it for their list, and sorted all for a page. */
    "DROP INDEX sandboxes_by_deletion;"
    "CREATE INDEX sandboxes_by_deletion ON sandboxes (deleted_at) WHERE deleted_at > 0;",
};

bool records_migrate(Db *db, Error **err)
{
    return db_migrate(db, "sandbox", steps, COUNT_OF(steps), err) && library_migrate(db, err);
}

bool sandbox_record_save(Db *db, const SandboxRecord *record, Id node, Error **err)
{
    AUTO_JSON json_t *doc = members_to_json(sandbox_members, record);
    int64_t saved = db_change(
        db, err,
        "INSERT INTO sandboxes (id, org_id, owner_id, node_id, stranded_on, deleted_at, doc, "
        "template_digest) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
        "is_arriving = 0, template_digest = excluded.template_digest, "
        "stranded_on = excluded.stranded_on, deleted_at = excluded.deleted_at, doc = excluded.doc "
        "WHERE sandboxes.node_id = excluded.node_id",
        DB_ID(record->id), DB_ID(record->org_id), DB_TEXT(record->owner_id.text),
        DB_TEXT(node.text), DB_ID(record->stranded_on), DB_INT(record->deleted_at), DB_JSON(doc),
        DB_TEXT(record->template_digest));

    return saved ? saved > 0 : error_set(err, ERR_UNAVAILABLE, "another node has the sandbox now");
}

#define ON_CONFLICT_UPDATE                                                                         \
    "ON CONFLICT (id) DO UPDATE SET is_open = excluded.is_open, doc = excluded.doc"

bool operation_record_save(Db *db, const OperationRecord *record, Error **err)
{
    AUTO_JSON json_t *doc = members_to_json(operation_members, record);
    return db_run(db, err,
                  "INSERT INTO operations (id, org_id, sandbox_id, is_open, doc) "
                  "VALUES (?, ?, ?, ?, ?) " ON_CONFLICT_UPDATE,
                  DB_ID(record->id), DB_ID(record->org_id), DB_ID(record->sandbox_id),
                  DB_INT(!operation_has_ended(record)), DB_JSON(doc));
}

bool command_record_save(Db *db, const CommandRecord *record, Error **err)
{
    AUTO_JSON json_t *doc = members_to_json(command_members, record);
    return db_run(db, err,
                  "INSERT INTO commands (id, org_id, sandbox_id, is_open, kind, doc) "
                  "VALUES (?, ?, ?, ?, ?, ?) " ON_CONFLICT_UPDATE,
                  DB_ID(record->id), DB_ID(record->org_id), DB_ID(record->sandbox_id),
                  DB_INT(!command_has_ended(record)),
                  DB_TEXT(record->is_terminal ? "terminal" : "process"), DB_JSON(doc));
}

bool snapshot_record_save(Db *db, const SnapshotRecord *record, Error **err)
{
    AUTO_JSON json_t *doc = members_to_json(snapshot_record_members, record);
    return db_run(
        db, err,
        "INSERT INTO snapshots (id, org_id, owner_id, sandbox_id, label, periodic, unsent_by, doc, "
        "template_digest) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET doc = "
        "excluded.doc",
        DB_ID(record->id), DB_ID(record->org_id), DB_TEXT(record->owner_id.text),
        DB_ID(record->sandbox_id), DB_TEXT(record->label), DB_INT(record->periodic),
        DB_ID(record->node_id), DB_JSON(doc), DB_TEXT(record->template_digest));
}

bool record_from_row(const Member *table, json_t *row, const char *noun, void *record, Error **err)
{
    AUTO_JSON json_t *owned = row;

    if (!owned && err && (*err)->kind == ERR_NOT_FOUND)
        return error_set(err, ERR_NOT_FOUND, "no such %s", noun);
    return owned && members_from_json(table, json_object_get(owned, "doc"), record, err);
}

bool records_visit(const Member *table, size_t record_size, json_t *rows, RecordVisitor *visit,
                   void *context, Error **err)
{
    AUTO_JSON json_t *owned = rows;
    bool readable = owned != NULL;
    bool wanted = true;

    for (size_t i = 0; readable && wanted && i < json_array_size(owned); i++) {
        AUTO_FREE void *record = xcalloc(1, record_size);
        readable =
            members_from_json(table, json_object_get(json_array_get(owned, i), "doc"), record, err);
        wanted = readable && visit(record, context);
        members_free(table, record);
    }
    return readable;
}

bool records_visit_ids(Db *db, const char *select, const Member *table, size_t record_size,
                       json_t *ids, RecordVisitor *visit, void *context, Error **err)
{
    AUTO_JSON json_t *owned = ids;
    bool readable = owned != NULL;
    bool wanted = true;

    for (size_t i = 0; readable && wanted && i < json_array_size(owned); i++) {
        Id id = json_get_id(json_array_get(owned, i), "id");
        AUTO_JSON json_t *rows = db_query(db, err, select, DB_ID(id));
        const json_t *doc = json_object_get(json_array_get(rows, 0), "doc");

        readable = rows != NULL;
        if (!doc)
            continue; /* deleted in the meantime */
        AUTO_FREE void *record = xcalloc(1, record_size);
        readable = members_from_json(table, doc, record, err);
        wanted = readable && visit(record, context);
        members_free(table, record);
    }
    return readable;
}
