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
    if (!transaction)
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
                            "(?2 IS NULL OR id < ?2) ORDER BY id DESC LIMIT ?3",
                            DB_ID(org_id), DB_ID(before), DB_INT((int64_t)limit));
    return records_visit_ids(service->db, "SELECT doc FROM credentials WHERE id = ?", members,
                             sizeof(CredentialRecord), rows, visit, context, err);
}

bool credentials_replace_value(Service *service, Id org_id, Id id, const char *value,
                               CredentialRecord *out, Error **err)
{
    LOCK_SCOPE(&service->egress->change_lock);

    if (!credentials_get(service, org_id, id, out, err))
        return false;
    if (out->provider != PROVIDER_LOCAL)
        return error_set(err, ERR_PRECONDITION, "only a local credential has a value here");
    set_value(service, out, value);
    if (!save(service->db, out, err))
        return false;
    values_spread(service, id);
    return true;
}

static bool names(const json_t *policy, Id id)
{
    AUTO_JSON json_t *named = egress_policy_credentials(policy);
    return json_object_get(named, id.text) != NULL;
}

static bool is_used_by(Sandbox *sandbox, Id id)
{
    LOCK_SCOPE(&sandbox->lock);
    bool is_used = names(sandbox->record.network_policy, id);

    for (const Operation *operation = sandbox->queue; operation; operation = operation->next)
        is_used |= names(operation->record.network_policy, id);
    return is_used && sandbox->record.state != SANDBOX_DELETED;
}

bool credentials_delete(Service *service, Id org_id, Id id, Error **err)
{
    LOCK_SCOPE(&service->egress->change_lock);
    AUTO_CREDENTIAL_RECORD CredentialRecord record = { 0 };

    if (!credentials_get(service, org_id, id, &record, err))
        return false;
    FOR_EACH_SANDBOX (service, sandbox) {
        if (id_equal(sandbox->org_id, org_id) && is_used_by(sandbox, id))
            return error_set(err, ERR_PRECONDITION, "the policy of sandbox sbx_%s still names it",
                             sandbox->id.text);
    }
    set_value(service, &record, NULL);
    record.deleted_at = record.updated_at;
    if (!save(service->db, &record, err))
        return false;
    values_spread(service, id); /* to a sandbox that was accepted meanwhile */
    return true;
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

static void add_named(Sandbox *sandbox, json_t *named)
{
    LOCK_SCOPE(&sandbox->lock);

    json_object_update_new(named, egress_policy_credentials(sandbox->record.network_policy));
    for (const Operation *each = sandbox->queue; each; each = each->next) {
        json_object_update_new(named, egress_policy_credentials(each->record.network_policy));
        if (each->record.action == ACTION_FORK)
            json_object_set_new(named, "fork", json_true());
    }
}

void credentials_collect(Service *service)
{
    AUTO_JSON json_t *rows =
        db_query(service->db, NULL, "SELECT id, doc FROM credentials WHERE request_id LIKE ?",
                 DB_TEXT(LENT_PREFIX "%"));
    AUTO_JSON json_t *named = json_object();

    if (!json_array_size(rows))
        return;
    FOR_EACH_SANDBOX (service, sandbox)
        add_named(sandbox, named);
    /* A fork's children cannot be seen yet, and a new one may be on its way into a policy. */
    for (size_t i = 0; i < json_array_size(rows) && !json_object_get(named, "fork"); i++) {
        const json_t *doc = json_object_get(json_array_get(rows, i), "doc");
        const char *id = json_get_text(doc, "id");
        if (json_get_bool(doc, "is_lent") && !json_object_get(named, id) &&
            clock_wall() - json_get_int(doc, "created_at") > MINUTE)
            db_run(service->db, NULL, "DELETE FROM credentials WHERE id = ?", DB_TEXT(id));
    }
}
