#include "store/idempotency.h"

#include <string.h>

#include "base/buffer.h"
#include "store/connection.h"
#include "store/digest.h"

enum { PRUNE_BATCH = 500 };

Idempotency idempotency_of(Id org_id, const char *method, const char *route, const char *key,
                           const json_t *request)
{
    const char *parts[] = { org_id.text, method, route, key };
    AUTO_BUFFER Buffer scope = { 0 };
    Idempotency idempotency;

    for (size_t i = 0; i < COUNT_OF(parts); i++)
        buffer_add(&scope, parts[i], strlen(parts[i]) + 1);
    digest_text(buffer_bytes(&scope), idempotency.scope);

    AUTO_FREE char *canonical = json_dumps(request ? request : json_null(),
                                           JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);
    if (!canonical)
        abort();
    digest_text(bytes_of_text(canonical), idempotency.fingerprint);
    return idempotency;
}

bool idempotency_find(Db *db, const Idempotency *idempotency, json_t **result, Error **err)
{
    *result = NULL;
    if (!idempotency->scope[0])
        return true;
    /* A twin on another node waits, and then finds the result. */
    if (db_in_transaction(db) && !db_lock(db, idempotency->scope, err))
        return false;

    AUTO_JSON json_t *rows = db_query(
        db, err, "SELECT fingerprint, doc FROM idempotency WHERE scope = ? AND expires_at > ?",
        DB_TEXT(idempotency->scope), DB_INT(clock_wall()));
    if (!rows)
        return false;
    const json_t *row = json_array_get(rows, 0);
    if (row && !text_equal(json_get_text(row, "fingerprint"), idempotency->fingerprint))
        return error_set(err, ERR_IDEMPOTENCY,
                         "this Idempotency-Key was already used for a different request");
    *result = json_incref(json_object_get(row, "doc"));
    return true;
}

bool idempotency_save(Db *db, const Idempotency *idempotency, const json_t *result, Error **err)
{
    if (!idempotency->scope[0])
        return true;

    int64_t now = clock_wall();
    int64_t saved = db_change(
        db, err,
        "INSERT INTO idempotency (scope, fingerprint, doc, expires_at) VALUES (?1, ?2, ?3, ?4)"
        " ON CONFLICT (scope) DO UPDATE SET fingerprint = ?2, doc = ?3, expires_at = ?4"
        " WHERE idempotency.expires_at <= ?5",
        DB_TEXT(idempotency->scope), DB_TEXT(idempotency->fingerprint), DB_JSON(result),
        DB_INT(now + IDEMPOTENCY_LIFETIME), DB_INT(now));
    if (saved == 0)
        return error_set(err, ERR_IDEMPOTENCY, "this Idempotency-Key already has a result");
    return saved > 0;
}

static int64_t prune_batch(Db *db, int64_t now, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_LAZY, err);
    int64_t removed =
        transaction ? db_change(db, err,
                                "DELETE FROM idempotency WHERE scope IN"
                                " (SELECT scope FROM idempotency WHERE expires_at <= ? LIMIT ?)",
                                DB_INT(now), DB_INT(PRUNE_BATCH))
                    : -1;

    return removed >= 0 && db_commit(&transaction, err) ? removed : -1;
}

bool idempotency_prune(Db *db, int64_t now, Error **err)
{
    int64_t removed;

    /* In batches, so that requests get their turn. */
    do
        removed = prune_batch(db, now, err);
    while (removed == PRUNE_BATCH);
    return removed >= 0;
}
