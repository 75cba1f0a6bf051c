#include "sandbox/egress/credentials.h"

#include "sandbox/egress/aws.h"
#include "sandbox/egress/inside.h"
#include "store/seal.h"

const char *const provider_names[] = { "local", "aws_secrets_manager", NULL };

#define LENT_PREFIX "berth-lent:"

static const Member members[] = {
    MEMBER(CredentialRecord, id, MEMBER_ID),
    MEMBER(CredentialRecord, org_id, MEMBER_ID),
    MEMBER_NAMED(CredentialRecord, provider, provider_names),
    MEMBER(CredentialRecord, request_id, MEMBER_TEXT),
    MEMBER(CredentialRecord, name, MEMBER_TEXT),
    MEMBER(CredentialRecord, secret_arn, MEMBER_TEXT),
    MEMBER(CredentialRecord, is_lent, MEMBER_BOOL),
    MEMBER(CredentialRecord, sealed, MEMBER_TEXT),
    MEMBER(CredentialRecord, fingerprint, MEMBER_TEXT),
    MEMBER(CredentialRecord, created_at, MEMBER_INT),
    MEMBER(CredentialRecord, updated_at, MEMBER_INT),
    MEMBER(CredentialRecord, deleted_at, MEMBER_INT),
    { 0 },
};

void credential_record_free(CredentialRecord *record)
{
    members_free(members, record);
}

static bool save(Db *db, const CredentialRecord *record, Error **err)
{
    AUTO_JSON json_t *doc = members_to_json(members, record);

    return db_run(db, err,
                  "INSERT INTO credentials (id, org_id, request_id, name, deleted_at, doc) "
                  "VALUES (?1, ?2, ?3, ?4, ?5, ?6) "
                  "ON CONFLICT (id) DO UPDATE SET name = ?4, deleted_at = ?5, doc = ?6",
                  DB_ID(record->id), DB_ID(record->org_id), DB_TEXT(record->request_id),
                  DB_TEXT(record->deleted_at ? NULL : record->name), DB_INT(record->deleted_at),
                  DB_JSON(doc));
}

static void set_value(const Service *service, CredentialRecord *record, const char *value)
{
    free(record->sealed);
    record->sealed =
        value ? seal(&service->egress->config->seal_key, record->id.text, bytes_of_text(value))
              : NULL;
    record->updated_at = clock_wall();
}

static char *fingerprint_of(const Service *service, const CredentialRecord *wanted,
                            const char *value)
{
    AUTO_JSON json_t *request = members_to_json(members, wanted);

    json_object_set_new(request, "value", json_text(value));
    AUTO_FREE char *text = json_dumps(request, JSON_COMPACT | JSON_SORT_KEYS);
    return seal_fingerprint(&service->egress->config->seal_key, bytes_of_text(text));
}

static bool replay(const json_t *row, const char *fingerprint, CredentialRecord *out, Error **err)
{
    if (!members_from_json(members, json_object_get(row, "doc"), out, err))
        return false;
    if (!text_equal(out->fingerprint, fingerprint))
        return error_set(err, ERR_CONFLICT, "this request_id was used for another credential");
    return !out->deleted_at ||
           error_set(err, ERR_CONFLICT, "the credential of this request_id has been deleted");
}

static bool has_room(Db *db, const CredentialRecord *wanted, Error **err)
{
    AUTO_JSON json_t *row =
        db_row(db, err,
               "SELECT count(*) AS held, count(CASE WHEN name = ? THEN 1 END) AS twins "
               "FROM credentials WHERE org_id = ? AND deleted_at = 0",
               DB_TEXT(wanted->name), DB_ID(wanted->org_id));

    if (json_get_int(row, "twins"))
        return error_set(err, ERR_CONFLICT, "a credential is named \"%s\" already", wanted->name);
    return row && (json_get_int(row, "held") < CREDENTIALS_MAX ||
                   error_set(err, ERR_PRECONDITION, "the organization has %d credentials already",
                             CREDENTIALS_MAX));
}

bool credentials_create(Service *service, const CredentialRecord *wanted, const char *value,
                        CredentialRecord *out, Error **err)
{
    AUTO_FREE char *fingerprint = fingerprint_of(service, wanted, value);
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);
    if (!transaction || !db_lock(service->db, wanted->org_id.text, err))
        return false;
    AUTO_JSON json_t *earlier = db_query(
        service->db, err, "SELECT doc FROM credentials WHERE org_id = ? AND request_id = ?",
        DB_ID(wanted->org_id), DB_TEXT(wanted->request_id));

    if (json_array_size(earlier))
        return replay(json_array_get(earlier, 0), fingerprint, out, err);
    if (!earlier || !has_room(service->db, wanted, err) ||
        (wanted->provider == PROVIDER_AWS &&
         !aws_permits(&service->egress->config->aws, wanted->org_id, wanted->secret_arn, err)))
        return false;
    *out = *wanted;
    members_own(members, out);
    out->id = id_new();
    out->fingerprint = TAKE(fingerprint);
    set_value(service, out, value);
    out->created_at = out->updated_at;
    return save(service->db, out, err) && db_commit(&transaction, err);
}

bool credentials_get(Service *service, Id org_id, Id id, CredentialRecord *out, Error **err)
{
    json_t *row =
        db_row(service->db, err,
               "SELECT doc FROM credentials WHERE id = ? AND org_id = ? AND deleted_at = 0",
               DB_ID(id), DB_ID(org_id));
    return record_from_row(members, row, "credential reference", out, err);
}

bool credentials_list(Service *service, Id org_id, Id before, size_t limit, RecordVisitor *visit,
                      void *context, Error **err)
{
    json_t *rows = db_query(service->db, err,
                            "SELECT id FROM credentials WHERE org_id = ?1 AND deleted_at = 0 AND "
                            "id < ?2 ORDER BY id DESC LIMIT ?3",
                            DB_ID(org_id), DB_BEFORE(before), DB_INT((int64_t)limit));
    return records_visit_ids(service->db, "SELECT doc FROM credentials WHERE id = ?", members,
                             sizeof(CredentialRecord), rows, visit, context, err);
}

static bool begin_change(Service *service, Id org_id, Id id, DbTransaction **transaction,
                         CredentialRecord *out, Error **err)
{
    return (*transaction = db_begin(service->db, DB_DURABLE, err)) &&
           db_lock(service->db, id.text, err) && credentials_get(service, org_id, id, out, err);
}

static bool end_change(Service *service, const CredentialRecord *record,
                       DbTransaction **transaction, Error **err)
{
    return save(service->db, record, err) && db_commit(transaction, err) &&
           egress_tell_all(service, "credential", record->id.text, err) >= 0;
}

bool credentials_replace_value(Service *service, Id org_id, Id id, const char *value,
                               CredentialRecord *out, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = NULL;

    if (!begin_change(service, org_id, id, &transaction, out, err))
        return false;
    if (out->provider != PROVIDER_LOCAL)
        return error_set(err, ERR_PRECONDITION, "only a local credential has a value here");
    set_value(service, out, value);
    return end_change(service, out, &transaction, err);
}

/* By credential, a sandbox whose policy names it or is about to; and "fork" while one is open. Of
 * one organization, or with no id of all. */
static json_t *find_named(Service *service, Id org_id, Error **err)
{
    /* One statement, so that a policy cannot pass unseen from an operation to its sandbox. */
    AUTO_JSON json_t *rows = db_query(service->db, err,
                                      "SELECT sandbox_id, doc FROM operations WHERE is_open = 1 "
                                      "AND (?1 IS NULL OR org_id = ?1) UNION ALL "
                                      "SELECT id, doc FROM sandboxes WHERE deleted_at = 0 AND (?1 "
                                      "IS NULL OR org_id = ?1) AND doc LIKE '%credential%'",
                                      DB_ID(org_id));
    json_t *named = rows ? json_object() : NULL;

    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const json_t *doc = json_object_get(row, "doc");
        AUTO_JSON json_t *ids = egress_policy_credentials(json_object_get(doc, "network_policy"));
        for (void *at = json_object_iter(ids); at; at = json_object_iter_next(ids, at))
            json_object_set(named, json_object_iter_key(at), json_object_get(row, "sandbox_id"));
        if (json_object_get(doc, "children"))
            json_object_set_new(named, "fork", json_true());
    }
    return named;
}

/* A sandbox that is accepted meanwhile is told too. */
bool credentials_delete(Service *service, Id org_id, Id id, Error **err)
{
    AUTO_CREDENTIAL_RECORD CredentialRecord record = { 0 };
    AUTO_JSON json_t *named = find_named(service, org_id, err);
    AUTO_ROLLBACK DbTransaction *transaction = NULL;

    if (!named || !begin_change(service, org_id, id, &transaction, &record, err))
        return false;
    if (json_object_get(named, id.text))
        return error_set(err, ERR_PRECONDITION, "the policy of sandbox sbx_%s still names it",
                         json_get_text(named, id.text));
    set_value(service, &record, NULL);
    record.deleted_at = record.updated_at;
    return end_change(service, &record, &transaction, err);
}

bool credentials_check(Service *service, Id org_id, const json_t *policy, Error **err)
{
    AUTO_JSON json_t *named = egress_policy_credentials(policy);
    const char *id;
    json_t *unused;

    json_object_foreach (named, id, unused) {
        AUTO_CREDENTIAL_RECORD CredentialRecord record = { 0 };
        AUTO_ERROR Error *failure = NULL;
        if (credentials_get(service, org_id, id_of(id), &record, &failure))
            continue;
        if (failure->kind != ERR_NOT_FOUND)
            return error_move(err, &failure);
        error_fill(err, ERR_INVALID,
                   "the policy names the credential reference %s, which does not "
                   "exist",
                   id);
        return error_detail(err, "field", "network_policy.network_credential_rules");
    }
    return true;
}

bool credentials_lend(Service *service, Id org_id, const char *value, Id *out, Error **err)
{
    AUTO_FREE char *request_id = xasprintf(LENT_PREFIX "%s", id_new().text);
    const CredentialRecord wanted = { .org_id = org_id, .request_id = request_id, .is_lent = true };
    AUTO_CREDENTIAL_RECORD CredentialRecord record = { 0 };

    if (!credentials_create(service, &wanted, value, &record, err))
        return false;
    *out = record.id;
    return true;
}

void credentials_collect(Service *service)
{
    AUTO_JSON json_t *rows =
        db_query(service->db, NULL, "SELECT id, doc FROM credentials WHERE request_id LIKE ?",
                 DB_TEXT(LENT_PREFIX "%"));
    AUTO_JSON json_t *named = json_array_size(rows) ? find_named(service, (Id){ 0 }, NULL) : NULL;

    if (!named)
        return;
    /* A fork's children cannot be seen yet, and a new one may be on its way into a policy. */
    for (size_t i = 0; i < json_array_size(rows) && !json_object_get(named, "fork"); i++) {
        const json_t *doc = json_object_get(json_array_get(rows, i), "doc");
        const char *id = json_get_text(doc, "id");
        if (json_get_bool(doc, "is_lent") && !json_object_get(named, id) &&
            clock_wall() - json_get_int(doc, "created_at") > MINUTE)
            db_run(service->db, NULL, "DELETE FROM credentials WHERE id = ?", DB_TEXT(id));
    }
}
