#include "sandbox/quota/ledger.h"

#include <string.h>

#include "base/clock.h"

const char *const resource_names[RESOURCE_COUNT] = { "sandboxes", "vcpus", "memory_mib",
                                                     "stored_bytes" };

static json_t *limit_to_json(int64_t limit)
{
    return limit == UNLIMITED ? json_null() : json_integer(limit);
}

static int64_t limit_from_json(const json_t *doc, const char *key)
{
    const json_t *value = json_object_get(doc, key);
    return json_is_integer(value) ? json_integer_value(value) : UNLIMITED;
}

json_t *quota_to_json(const Quota *quota)
{
    json_t *doc = json_object();

    for (Resource each = 0; each < RESOURCE_COUNT; each++)
        json_object_set_new(doc, resource_names[each], limit_to_json(quota->most.of[each]));
    json_object_set_new(doc, "requests_per_second", limit_to_json(quota->requests_per_second));
    json_object_set_new(doc, "share", limit_to_json(quota->share));
    return doc;
}

Quota quota_from_json(const json_t *doc)
{
    Quota quota = { .requests_per_second = limit_from_json(doc, "requests_per_second"),
                    .share = limit_from_json(doc, "share") };

    for (Resource each = 0; each < RESOURCE_COUNT; each++)
        quota.most.of[each] = limit_from_json(doc, resource_names[each]);
    return quota;
}

static const json_t *first_doc(const json_t *rows)
{
    return json_object_get(json_array_get(rows, 0), "doc");
}

bool ledger_get_quota(Db *db, Id account, Quota *out, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(db, err, "SELECT doc FROM quotas WHERE account_id = ?", DB_ID(account));

    *out = quota_from_json(first_doc(rows));
    return rows != NULL;
}

bool ledger_set_quota(Db *db, Id account, const Quota *quota, Error **err)
{
    AUTO_JSON json_t *doc = quota_to_json(quota);

    return db_run(
        db, err,
        "INSERT INTO quotas (account_id, requests_paid_until, doc) VALUES (?, 0, ?) "
        "ON CONFLICT (account_id) DO UPDATE SET requests_paid_until = 0, doc = excluded.doc",
        DB_ID(account), DB_JSON(doc));
}

static Amounts amounts_from_json(const json_t *doc)
{
    Amounts amounts;

    for (Resource each = 0; each < RESOURCE_COUNT; each++)
        amounts.of[each] = json_get_int(doc, resource_names[each]);
    return amounts;
}

static json_t *amounts_to_json(Amounts amounts)
{
    json_t *doc = json_object();

    for (Resource each = 0; each < RESOURCE_COUNT; each++)
        json_object_set_new(doc, resource_names[each], json_integer(amounts.of[each]));
    return doc;
}

static Usage usage_at(const json_t *doc, int64_t now)
{
    Usage usage = { amounts_from_json(doc), json_get_int(doc, "sandboxes_created"),
                    json_number_value(json_object_get(doc, "vcpu_seconds")),
                    json_number_value(json_object_get(doc, "memory_mib_seconds")) };
    double seconds = (double)MAX_OF(now - json_get_int(doc, "counted_until"), 0) / SECOND;

    usage.vcpu_seconds += seconds * (double)usage.used.of[RESOURCE_VCPUS];
    usage.memory_mib_seconds += seconds * (double)usage.used.of[RESOURCE_MEMORY_MIB];
    return usage;
}

bool ledger_get_usage(Db *db, Id account, int64_t now, Usage *out, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(db, err, "SELECT doc FROM accounts WHERE id = ?", DB_ID(account));

    *out = usage_at(first_doc(rows), now);
    return rows != NULL;
}

typedef struct {
    const char *noun;
    Id id;
    Quota quota;
    Usage usage;
    int64_t counted_until;
} Account;

/* The write keeps every other server from this row until the transaction ends. */
static bool open_account(Db *db, Account *account, int64_t now, Error **err)
{
    if (!id_is_set(account->id))
        return true;
    AUTO_JSON json_t *row =
        db_row(db, err,
               "INSERT INTO accounts (id, doc) VALUES (?1, '{}') "
               "ON CONFLICT (id) DO UPDATE SET doc = accounts.doc RETURNING doc, "
               "(SELECT doc FROM quotas WHERE account_id = ?1) AS quota_doc",
               DB_ID(account->id));
    const json_t *doc = json_object_get(row, "doc");

    account->quota = quota_from_json(json_object_get(row, "quota_doc"));
    account->usage = usage_at(doc, now);
    account->counted_until = MAX_OF(now, json_get_int(doc, "counted_until"));
    return row != NULL;
}

static bool fits(const Account *account, Amounts change, Error **err)
{
    for (Resource each = 0; id_is_set(account->id) && each < RESOURCE_COUNT; each++) {
        long long most = account->quota.most.of[each];
        long long used = account->usage.used.of[each];
        if (most == UNLIMITED || change.of[each] <= 0 || change.of[each] <= most - used)
            continue;
        error_fill(err, ERR_QUOTA,
                   "the %s's quota of %s is %lld, with %lld in use; this needs %lld", account->noun,
                   resource_names[each], most, used, (long long)change.of[each]);
        error_add_detail(err, "quota", resource_names[each]);
        return error_detail(err, "scope", account->noun);
    }
    return true;
}

static bool save_account(Db *db, const Account *account, Amounts change, ChargeMode mode,
                         Error **err)
{
    Usage usage = account->usage;

    if (!id_is_set(account->id))
        return true;
    for (Resource each = 0; each < RESOURCE_COUNT; each++)
        usage.used.of[each] += change.of[each];
    if (change.of[RESOURCE_SANDBOXES] > 0 || mode == CHARGE_UNDO)
        usage.sandboxes_created += change.of[RESOURCE_SANDBOXES];

    AUTO_JSON json_t *doc = amounts_to_json(usage.used);
    json_object_update_new(doc, json_pack("{sI sf sf sI}", "sandboxes_created",
                                          (json_int_t)usage.sandboxes_created, "vcpu_seconds",
                                          usage.vcpu_seconds, "memory_mib_seconds",
                                          usage.memory_mib_seconds, "counted_until",
                                          (json_int_t)account->counted_until));
    return db_run(db, err, "UPDATE accounts SET doc = ? WHERE id = ?", DB_JSON(doc),
                  DB_ID(account->id));
}

static bool is_nothing(Amounts amounts)
{
    return memcmp(&amounts, &(Amounts){ 0 }, sizeof amounts) == 0;
}

static bool save_charge(Db *db, Id item, Amounts amounts, Error **err)
{
    AUTO_JSON json_t *doc = amounts_to_json(amounts);

    if (is_nothing(amounts))
        return db_run(db, err, "DELETE FROM charges WHERE id = ?", DB_ID(item));
    return db_run(db, err,
                  "INSERT INTO charges (id, doc) VALUES (?, ?) "
                  "ON CONFLICT (id) DO UPDATE SET doc = excluded.doc",
                  DB_ID(item), DB_JSON(doc));
}

bool ledger_charge(Db *db, Id item, Payer payer, Amounts amounts, ChargeMode mode, int64_t now,
                   Error **err)
{
    Account org = { .noun = "organization", .id = payer.org_id };
    Account user = { .noun = "user", .id = payer.user_id };

    if (!id_is_set(org.id))
        return true;
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_LAZY, err);
    AUTO_JSON json_t *rows =
        transaction && open_account(db, &org, now, err) && open_account(db, &user, now, err)
            ? db_query(db, err, "SELECT doc FROM charges WHERE id = ?", DB_ID(item))
            : NULL;
    Amounts change = amounts_from_json(first_doc(rows));

    for (Resource each = 0; each < RESOURCE_COUNT; each++)
        change.of[each] = amounts.of[each] - change.of[each];
    if (!rows || (mode <= CHARGE_WITHIN && !(fits(&org, change, err) && fits(&user, change, err))))
        return false;
    return mode == CHARGE_TRY || is_nothing(change) ||
           (save_account(db, &org, change, mode, err) &&
            save_account(db, &user, change, mode, err) && save_charge(db, item, amounts, err) &&
            db_commit(&transaction, err));
}

bool ledger_admit_request(Db *db, Id account, const char *noun, int64_t rate, int64_t now,
                          Error **err)
{
    /* Each request adds its part of a second. Far ahead means that the clock was set back. */
    int64_t changed = db_change(
        db, err,
        "UPDATE quotas SET requests_paid_until = ?3 + CASE WHEN requests_paid_until BETWEEN ?2 AND "
        "?4 "
        "THEN requests_paid_until ELSE ?2 END "
        "WHERE account_id = ?1 AND (requests_paid_until + ?3 <= ?4 OR requests_paid_until > ?5)",
        DB_ID(account), DB_INT(now), DB_INT(SECOND / rate), DB_INT(now + SECOND),
        DB_INT(now + MINUTE));

    if (changed)
        return changed > 0;
    error_fill(err, ERR_RATE_LIMITED, "the %s may make %lld requests a second", noun,
               (long long)rate);
    return error_detail(err, "scope", noun);
}
