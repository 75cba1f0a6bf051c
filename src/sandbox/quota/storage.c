/* What snapshots and templates count for. */
#include "base/log.h"
#include "sandbox/quota/inside.h"

#define HELD_DIGESTS                                                                               \
    "(SELECT org_id, digest FROM template_releases UNION SELECT org_id, digest FROM "              \
    "template_cache) held"

static bool charge_bytes(Service *service, Id item, Payer payer, int64_t bytes, ChargeMode mode,
                         Error **err)
{
    return ledger_charge(service->db, item, payer, (Amounts){ { [RESOURCE_STORED_BYTES] = bytes } },
                         mode, clock_wall(), err);
}

bool charge_has_room(Service *service, Id org_id, int64_t bytes, Error **err)
{
    return quota_lately(service, org_id).most.of[RESOURCE_STORED_BYTES] == UNLIMITED ||
           charge_bytes(service, (Id){ 0 }, (Payer){ .org_id = org_id }, bytes, CHARGE_TRY, err);
}

static Payer payer_of(const SnapshotRecord *record)
{
    return (Payer){ id_is_set(record->builds_for) ? record->builds_for : record->org_id,
                    record->user_id };
}

bool charge_snapshot(Service *service, const SnapshotRecord *record, Error **err)
{
    return charge_bytes(service, record->id, payer_of(record), record->size_bytes, CHARGE_WITHIN,
                        err);
}

bool refund_snapshot(Service *service, const SnapshotRecord *record, Error **err)
{
    return charge_bytes(service, record->id, payer_of(record), 0, CHARGE_ANYWAY, err);
}

/* All its images are one charge, under the organization's own id. */
bool charge_images(Service *service, Id org_id, ChargeMode mode, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_LAZY, err);
    AUTO_JSON json_t *rows =
        transaction ? db_query(service->db, err,
                               "SELECT MIN(t.doc) AS doc FROM templates t JOIN " HELD_DIGESTS
                               " ON held.digest = t.digest WHERE held.org_id = ? GROUP BY t.image",
                               DB_ID(org_id))
                    : NULL;
    int64_t bytes = 0;

    for (size_t i = 0; i < json_array_size(rows); i++)
        bytes += json_get_int(json_object_get(json_array_get(rows, i), "doc"), "size");
    return rows && charge_bytes(service, org_id, (Payer){ .org_id = org_id }, bytes, mode, err) &&
           db_commit(&transaction, err);
}

void charge_all_images(Service *service)
{
    AUTO_ERROR Error *failure = NULL;
    AUTO_JSON json_t *rows = db_query(
        service->db, &failure, "SELECT id FROM accounts WHERE id IN (SELECT id FROM charges)");

    for (size_t i = 0; i < json_array_size(rows) && !failure; i++)
        charge_images(service, json_get_id(json_array_get(rows, i), "id"), CHARGE_ANYWAY, &failure);
    if (failure)
        log_warning("measure the templates: %s", failure->text);
}
