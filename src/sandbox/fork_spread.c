#include "base/log.h"
#include "sandbox/custody/inside.h"
#include "sandbox/fork.h"
#include "sandbox/ports.h"
#include "sandbox/quota/inside.h"
#include "sandbox/vault/vault.h"

/* Fewer are made here sooner than their snapshot could travel. */
enum { SPREAD_LEAST = 8 };

static bool send_child(const Fork *fork, Id id, Id node, Error **err)
{
    Service *service = fork->parent->service;
    SandboxRecord first = fork_child_record(fork, id);
    AUTO_SANDBOX Sandbox *child = sandbox_new(service, &first);
    SandboxRecord *record = &child->record;
    OperationRecord create = { .action = ACTION_CREATE,
                               .is_discarded_on_failure = true,
                               .forked_from = fork->snapshot->id,
                               .commands = (json_t *)fork->commands };
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);

    return transaction && charge_sandbox(child, true, record->vcpus, record->memory_mib, err) &&
           sandbox_record_save(service->db, record, service->node_id, err) &&
           ports_inherit(service->db, record, err) && operation_prepare(child, &create, err) &&
           custody_assign(service, id, node, err) && db_commit(&transaction, err);
}

void fork_spread(Fork *fork, Snapshot *snapshot)
{
    Service *service = fork->parent->service;
    const Membership *membership = service->membership;
    size_t count = json_array_size(fork->operation->children);
    Needs needs = { .runtime = fork->origin.asked_runtime,
                    .saved = snapshot->has_memory ? &snapshot->hardware : NULL,
                    .memory_mib = fork->origin.memory_mib };
    AUTO_ERROR Error *failure = NULL;
    bool is_stored = false;
    Id node;

    for (size_t i = 0; membership && count >= SPREAD_LEAST && i < count; i++) {
        if (!membership->place(membership->context, &needs, &node, NULL) ||
            id_equal(node, service->node_id))
            continue;
        is_stored = is_stored || (snapshot_seal(service->runtime, snapshot, &failure) &&
                                  vault_store_snapshot(service, snapshot->id, &failure));
        if (!is_stored) {
            log_warning("sandbox %s: its children stay on this node: %s", fork->parent->id.text,
                        failure->text);
            return;
        }
        fork->is_away[i] = send_child(fork, fork_child_id(fork, i), node, NULL);
    }
}

/* A child that was made here has no create of its own. */
static bool has_settled(Service *service, Id id, Error **failure)
{
    AUTO_JSON json_t *rows =
        db_query(service->db, NULL,
                 "SELECT doc FROM operations WHERE sandbox_id = ? ORDER BY id LIMIT 1", DB_ID(id));
    const json_t *create = json_object_get(json_array_get(rows, 0), "doc");

    if (!json_object_get(create, "forked_from"))
        return rows != NULL;
    if (json_object_get(create, "error"))
        error_from_json(json_object_get(create, "error"), failure);
    return json_get_int(create, "completed_at") != 0;
}

void fork_gather(Fork *fork, Id snapshot_id)
{
    Service *service = fork->parent->service;
    size_t count = json_array_size(fork->operation->children);

    if (!service->membership || count < SPREAD_LEAST)
        return;
    for (size_t i = 0; i < count; i++) {
        while (fork->is_away[i] &&
               !has_settled(service, fork_child_id(fork, i), &fork->failures[i]))
            clock_sleep(20 * MILLISECOND);
    }
    vault_drop(service, snapshot_id);
    db_notify(service->db, SNAPSHOTS_CHANNEL, snapshot_id.text, NULL);
}
