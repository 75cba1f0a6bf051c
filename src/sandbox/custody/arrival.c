/* Sandboxes that come to this node: placed here, handed over, or taken from a lost node. */
#include "base/log.h"
#include "sandbox/build/builds.h"
#include "sandbox/capacity.h"
#include "sandbox/custody/inside.h"
#include "sandbox/snapshots.h"
#include "sandbox/templates/inside.h"
#include "sandbox/vault/vault.h"

#define ARRIVAL_TIME (2 * MINUTE)

enum { CLAIM_BATCH = 16, RECEIVERS_MAX = 8 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    json_t *under_way; /* by id */
    json_t *waiting;
    int receivers;
} arrivals = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, NULL, 0 };

static char *channel_of(Id node)
{
    return xasprintf("node_%s", id_bare(node).text);
}

bool custody_assign(Service *service, Id sandbox_id, Id node, Error **err)
{
    AUTO_FREE char *channel = channel_of(node);

    return db_run(service->db, err,
                  "UPDATE sandboxes SET node_id = ?, is_arriving = 1 WHERE id = ?", DB_ID(node),
                  DB_ID(sandbox_id)) &&
           db_notify(service->db, channel, sandbox_id.text, err);
}

/* It may be on its way out still, and come back at once. */
static bool is_here(Service *service, Id id, bool *is_leaving)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_get(service, id);

    *is_leaving = sandbox && sandbox->has_left;
    return sandbox && !*is_leaving;
}

static bool load(Service *service, Id id, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = { 0 };
    AUTO_JSON json_t *rows =
        db_query(service->db, err,
                 "SELECT doc FROM sandboxes WHERE id = ? AND node_id = ? AND is_arriving = 1",
                 DB_ID(id), DB_ID(service->node_id));
    AUTO_ERROR Error *failure = NULL;

    if (!json_array_size(rows))
        return rows != NULL;
    if (!members_from_json(sandbox_members, json_object_get(json_array_get(rows, 0), "doc"),
                           &record, err))
        return false;
    if (record.durable_at && !vault_fetch_journals(service, id, &failure) &&
        failure->kind != ERR_NOT_FOUND)
        return error_move(err, &failure);
    AUTO_SANDBOX Sandbox *sandbox = sandbox_new(service, &record);
    return recovery_take_up(sandbox, err);
}

static bool await_turn(Service *service, Id id, Error **err)
{
    int64_t deadline = deadline_in(ARRIVAL_TIME);
    bool is_leaving;

    LOCK_SCOPE(&arrivals.lock);
    while (json_object_get(arrivals.under_way, id.text) ||
           (!is_here(service, id, &is_leaving) && is_leaving)) {
        if (clock_monotonic() > deadline)
            return error_set(err, ERR_NOT_READY, "the sandbox is still moving to this node");
        cond_wait_until(&arrivals.changed, &arrivals.lock, deadline_in(10 * MILLISECOND));
    }
    json_object_set_new(arrivals.under_way, id.text, json_true());
    return true;
}

static void end_turn(Id id)
{
    LOCK_SCOPE(&arrivals.lock);
    json_object_del(arrivals.under_way, id.text);
    pthread_cond_broadcast(&arrivals.changed);
}

bool custody_remove_unless_here(Service *service, const SandboxRecord *record, Error **err)
{
    bool is_leaving;

    if (!await_turn(service, record->id, err))
        return false;
    if (!is_here(service, record->id, &is_leaving))
        belongings_remove(service, record);
    end_turn(record->id);
    return true;
}

static bool take_up(Service *service, Id id, Error **err)
{
    bool is_leaving;

    if (!await_turn(service, id, err))
        return false;
    bool is_taken = is_here(service, id, &is_leaving) || load(service, id, err);

    end_turn(id);
    return is_taken;
}

bool custody_locate(Service *service, Id sandbox_id, Id *node, Error **err)
{
    bool is_leaving;

    *node = (Id){ 0 };
    if (!service->membership || !id_is_set(sandbox_id) || is_here(service, sandbox_id, &is_leaving))
        return true;
    AUTO_JSON json_t *rows =
        db_query(service->db, err, "SELECT node_id FROM sandboxes WHERE id = ? AND deleted_at = 0",
                 DB_ID(sandbox_id));
    Id holder = json_get_id(json_array_get(rows, 0), "node_id");

    if (id_equal(holder, service->node_id))
        return take_up(service, sandbox_id, err);
    *node = holder;
    return rows != NULL;
}

bool custody_locate_session(Service *service, Id session_id, Id *node, Error **err)
{
    AUTO_JSON json_t *rows = db_query(service->db, err,
                                      "SELECT sandbox_id FROM commands WHERE id = ?1 UNION ALL "
                                      "SELECT sandbox_id FROM sessions WHERE id = ?1",
                                      DB_ID(session_id));

    return rows &&
           custody_locate(service, json_get_id(json_array_get(rows, 0), "sandbox_id"), node, err);
}

bool custody_locate_build(Service *service, Id build_id, Id *node, Error **err)
{
    AUTO_JSON json_t *rows = db_query(
        service->db, err, "SELECT node_id FROM template_builds WHERE id = ? AND node_id <> ?",
        DB_ID(build_id), DB_ID(service->node_id));

    *node = json_get_id(json_array_get(rows, 0), "node_id");
    return rows != NULL;
}

static Id next_waiting(void)
{
    LOCK_SCOPE(&arrivals.lock);
    Id id = id_of(json_object_iter_key(json_object_iter(arrivals.waiting)));

    json_object_del(arrivals.waiting, id.text);
    arrivals.receivers -= !id_is_set(id);
    return id;
}

static void *receive_waiting(void *argument)
{
    Service *service = argument;

    for (Id id; id_is_set(id = next_waiting());) {
        AUTO_ERROR Error *failure = NULL;
        if (!service->stopping && !take_up(service, id, &failure))
            log_warning("sandbox %s has yet to arrive: %s", id.text, failure->text);
    }
    return NULL;
}

static void expect(Service *service, Id id)
{
    LOCK_SCOPE(&arrivals.lock);

    if (!id_is_set(id) || json_object_get(arrivals.under_way, id.text))
        return;
    json_object_set_new(arrivals.waiting, id.text, json_true());
    if (arrivals.receivers < RECEIVERS_MAX)
        arrivals.receivers += thread_start("arrival", receive_waiting, service, NULL, NULL);
}

void custody_receive(Service *service)
{
    AUTO_JSON json_t *rows = db_query(
        service->db, NULL, "SELECT id FROM sandboxes WHERE node_id = ? AND is_arriving = 1",
        DB_ID(service->node_id));

    for (size_t i = 0; i < json_array_size(rows); i++)
        expect(service, json_get_id(json_array_get(rows, i), "id"));
}

/* What is missed is found by the next custody_receive. */
static void hear_arrival(const char *payload, void *service)
{
    expect(service, id_of(payload));
}

/* What is missed goes at the next start. */
static void hear_deletion(const char *payload, void *service)
{
    if (id_is_set(id_of(payload)))
        snapshots_drop_copy(service, id_of(payload));
}

bool custody_start(Service *service, Error **err)
{
    if (!service->membership)
        return true;
    AUTO_FREE char *channel = channel_of(service->node_id);

    arrivals.under_way = json_object();
    arrivals.waiting = json_object();
    db_listen(service->db, channel, hear_arrival, service);
    db_listen(service->db, SNAPSHOTS_CHANNEL, hear_deletion, service);
    return archive_start(service, err);
}

static void mark_lost(SandboxRecord *record, Id lost, const char *name)
{
    bool ran = record->state == SANDBOX_RUNNING || record->state == SANDBOX_PAUSED;

    if (!record->durable_at && !id_is_set(record->stranded_on) && id_is_set(resting_files(record)))
        record->stranded_on = lost;
    record->machine = (Id){ 0 };
    if (!ran)
        return;
    free(record->failure_reason);
    record->failure_reason = xasprintf("it was lost with its node, %s, whose lease ran out; roll "
                                       "it back to a snapshot, or start it "
                                       "from its disk once that node is back",
                                       name);
    record->state = SANDBOX_FAILED;
    record->generation++;
    record->updated_at = clock_wall();
}

int64_t custody_claim(Service *service, Id lost, const char *name, Error **err)
{
    /* A deleted one too, if its operations have yet to end. */
    AUTO_JSON json_t *rows = db_query(
        service->db, err,
        "SELECT doc FROM sandboxes WHERE node_id = ?1 AND deleted_at = 0 UNION ALL SELECT doc FROM "
        "sandboxes WHERE id IN (SELECT sandbox_id FROM operations WHERE is_open = 1) AND node_id = "
        "?1 "
        "AND deleted_at > 0 LIMIT ?2",
        DB_ID(lost), DB_INT(CLAIM_BATCH));

    for (size_t i = 0; i < json_array_size(rows); i++) {
        AUTO_SANDBOX_RECORD SandboxRecord record = { 0 };
        if (!members_from_json(sandbox_members, json_object_get(json_array_get(rows, i), "doc"),
                               &record, err))
            return -1;
        mark_lost(&record, lost, name);
        if (!sandbox_record_save(service->db, &record, lost, err) ||
            !custody_assign(service, record.id, service->node_id, err))
            return -1;
        log_warning("sandbox %s is taken from the lost node %s, and is %s", record.id.text, name,
                    sandbox_state_names[record.state]);
    }
    return rows && builds_abandon(service, lost, "its node was lost", err)
               ? (int64_t)json_array_size(rows)
               : -1;
}

bool custody_forget(Service *service, Id node, Error **err)
{
    return library_forget_node(service, node, err);
}

json_t *custody_load(Service *service)
{
    json_t *load = capacity_describe(service->capacity);

    json_object_set_new(load, "templates", library_local_digests(service));
    return load;
}
