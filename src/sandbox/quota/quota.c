#include "sandbox/quota/inside.h"

#define RECALL_TIME SECOND

/* So that a request by an account without a quota costs no query. */
static struct {
    pthread_mutex_t lock;
    json_t *quotas;
    int64_t forget_at;
    uint64_t changes;
} recalled = { .lock = PTHREAD_MUTEX_INITIALIZER };

bool quota_get(Service *service, Id account, Quota *out, Error **err)
{
    return ledger_get_quota(service->db, account, out, err);
}

bool quota_set(Service *service, Id account, const Quota *quota, Error **err)
{
    bool is_set = ledger_set_quota(service->db, account, quota, err);

    LOCK_SCOPE(&recalled.lock);
    recalled.forget_at = 0;
    recalled.changes++;
    return is_set;
}

bool quota_usage(Service *service, Id account, Usage *out, Error **err)
{
    return ledger_get_usage(service->db, account, clock_wall(), out, err);
}

static bool recall(Id account, Quota *out, uint64_t *changes)
{
    LOCK_SCOPE(&recalled.lock);

    if (clock_monotonic() >= recalled.forget_at) {
        json_decref(recalled.quotas);
        recalled.quotas = json_object();
        recalled.forget_at = deadline_in(RECALL_TIME);
    }
    const json_t *doc = json_object_get(recalled.quotas, account.text);
    *out = quota_from_json(doc);
    *changes = recalled.changes;
    return doc || !id_is_set(account);
}

Quota quota_lately(Service *service, Id account)
{
    uint64_t changes;
    Quota quota;

    if (recall(account, &quota, &changes) || !quota_get(service, account, &quota, NULL))
        return quota;
    LOCK_SCOPE(&recalled.lock);
    if (changes == recalled.changes)
        json_object_set_new(recalled.quotas, account.text, quota_to_json(&quota));
    return quota;
}

bool quota_admit_request(Service *service, Payer payer, Error **err)
{
    int64_t of_org = quota_lately(service, payer.org_id).requests_per_second;
    int64_t of_user = quota_lately(service, payer.user_id).requests_per_second;
    AUTO_ERROR Error *failure = NULL;
    Db *db = service->db;

    if (of_org == UNLIMITED && of_user == UNLIMITED)
        return true;
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_LAZY, &failure);
    int64_t now = clock_wall();
    if (transaction &&
        (of_org == UNLIMITED ||
         ledger_admit_request(db, payer.org_id, "organization", of_org, now, &failure)) &&
        (of_user == UNLIMITED ||
         ledger_admit_request(db, payer.user_id, "user", of_user, now, &failure)) &&
        db_commit(&transaction, &failure))
        return true;
    /* A full disk must not keep anyone from deleting. */
    return failure->kind != ERR_RATE_LIMITED || error_move(err, &failure);
}
