#include "sandbox/shapes.h"

#include "base/file.h"
#include "base/log.h"
#include "runtime/container.h"
#include "sandbox/capacity.h"
#include "sandbox/templates/inside.h"

#define BOOT_TIME (5 * MINUTE)
#define UNUSED_TIME DAY

enum { SHAPES_KEPT = 32 };

/* What these read is cached in the snapshot, and so shared by all of its clones. */
static const Bytes first_commands[] = {
    ARGV("/bin/echo\0warm"),
    ARGV("bash\0-lc\0/bin/sh -c 'cat /etc/hostname; ls /; uname; sleep 0' > /tmp/.warm; rm "
         "/tmp/.warm"),
    ARGV("python3\0-c\0pass"),
    { 0 },
};

typedef struct Saved {
    Snapshot snapshot;
    bool is_warm;
    int users;
    bool is_retired;
    int64_t used_at;
    struct Saved *next;
} Saved;

struct Shapes {
    Service *service;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    /* The lanes in use. Each boots one at a time, since that takes all of its memory. Start
     * commands, which may be slow, have a lane for each organization. */
    json_t *lanes;
    Saved *saved; /* the most recently used first */
};

Hardware shape_hardware(const Runtime *runtime, const Shape *shape)
{
    Hardware hardware =
        hardware_for(runtime, shape->engine, shape->template, shape->vcpus, shape->memory_mib);

    hardware.disk_mib = defaults_disk_mib(shape->template);
    return hardware;
}

static bool is_shape(const Saved *saved, const Shape *shape)
{
    const Hardware *hardware = &saved->snapshot.hardware;
    return shape->engine->vmm && text_equal(hardware->vmm_digest, shape->engine->vmm->digest) &&
           text_equal(hardware->template_digest, shape->template->digest) &&
           saved->is_warm == shape->is_warm && hardware->vcpus == shape->vcpus &&
           hardware->memory_mib == shape->memory_mib;
}

static void forget(Service *service, Id id)
{
    if (db_run(service->db, NULL, "DELETE FROM shapes WHERE snapshot_id = ?", DB_ID(id)))
        snapshot_remove(service->runtime, id, NULL);
}

/* Takes over the snapshot's members. */
static Saved *add(Shapes *shapes, Snapshot *snapshot, bool is_warm, int users)
{
    Saved *saved = xcalloc(1, sizeof *saved);
    LOCK_SCOPE(&shapes->lock);

    *saved = (Saved){ *snapshot, is_warm, users, false, clock_monotonic(), shapes->saved };
    *snapshot = (Snapshot){ 0 };
    shapes->saved = saved;
    return saved;
}

static bool is_current(const Runtime *runtime, const Snapshot *snapshot)
{
    const Engine *engine = engine_by_digest(runtime, snapshot->hardware.vmm_digest);

    return snapshot_check_host(runtime, snapshot, NULL) && engine->vmm->is_current &&
           snapshot->hardware.accelerator == engine->accelerator &&
           text_equal(snapshot->hardware.kernel_digest,
                      template_kernel(runtime->config.catalog)->digest);
}

/* Those from when this node was a single host. */
static bool adopt_earlier(Service *service, Error **err)
{
    if (!id_is_set(service->node_id))
        return true;
    AUTO_JSON json_t *rows =
        db_query(service->db, err, "SELECT snapshot_id FROM shapes WHERE node_id = ''");

    for (size_t i = 0; i < json_array_size(rows); i++) {
        Id id = json_get_id(json_array_get(rows, i), "snapshot_id");
        if (file_exists(service->runtime->snapshots_dir, id.text) &&
            !db_run(service->db, err, "UPDATE shapes SET node_id = ? WHERE snapshot_id = ?",
                    DB_ID(service->node_id), DB_ID(id)))
            return false;
    }
    return rows != NULL;
}

Shapes *shapes_open(Service *service, Error **err)
{
    AUTO_JSON json_t *rows =
        adopt_earlier(service, err)
            ? db_query(service->db, err,
                       "SELECT snapshot_id, is_warm FROM shapes WHERE node_id = ?",
                       DB_TEXT(service->node_id.text))
            : NULL;
    if (!rows)
        return NULL;

    Shapes *shapes = xcalloc(1, sizeof *shapes);
    *shapes = (Shapes){ service, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                        .lanes = json_object() };
    for (size_t i = 0; i < json_array_size(rows); i++) {
        Id id = json_get_id(json_array_get(rows, i), "snapshot_id");
        AUTO_SNAPSHOT Snapshot snapshot = { 0 };
        if (snapshot_open(service->runtime, id, &snapshot, NULL) &&
            is_current(service->runtime, &snapshot))
            add(shapes, &snapshot, json_get_int(json_array_get(rows, i), "is_warm"), 0);
        else
            forget(service, id);
    }
    return shapes;
}

static Saved *use(Shapes *shapes, const Shape *shape)
{
    LOCK_SCOPE(&shapes->lock);

    for (Saved **place = &shapes->saved; *place; place = &(*place)->next) {
        Saved *saved = *place;
        if (saved->is_retired || !is_shape(saved, shape))
            continue;
        *place = saved->next;
        saved->next = shapes->saved;
        shapes->saved = saved;
        saved->users++;
        saved->used_at = clock_monotonic();
        return saved;
    }
    return NULL;
}

static void put_back(Shapes *shapes, Saved *saved, bool retire)
{
    LOCK_SCOPE(&shapes->lock);
    saved->users--;
    saved->is_retired |= retire;
}

static bool capture_boot(Service *service, const Shape *shape, Id id, Snapshot *out, Error **err)
{
    Runtime *runtime = service->runtime;
    Hardware hardware = shape_hardware(runtime, shape);
    AUTO_MACHINE Machine *machine = machine_boot(runtime, &hardware, deadline_in(BOOT_TIME), err);

    /* Flushed, or each clone would write the same blocks for itself a few seconds later. */
    if (!machine || !machine_warm(machine, shape->template->user, first_commands, err) ||
        (shape->is_warm && !template_start(service, shape, NULL, machine, err)) ||
        !machine_flush(machine, true, deadline_in(BOOT_TIME), err))
        return false;
    guest_link_close(TAKE(machine->link));
    return machine_freeze(machine, err) && snapshot_capture(machine, id, true, out, err);
}

static Saved *boot(Shapes *shapes, const Shape *shape, Error **err)
{
    Service *service = shapes->service;
    AUTO_SNAPSHOT Snapshot captured = { 0 };
    AUTO_SNAPSHOT Snapshot flat = { 0 };
    Id captured_id = id_new();
    Id id = id_new();

    if (!capacity_allows_boot(service->capacity, shape->memory_mib, err))
        return NULL;
    log_info("booting a guest with %lld vCPUs and %lld MiB once, to clone sandboxes from",
             (long long)shape->vcpus, (long long)shape->memory_mib);
    bool saved = capture_boot(service, shape, captured_id, &captured, err) &&
                 snapshot_flatten(service->runtime, &captured, id, &flat, err);
    snapshot_remove(service->runtime, captured_id, NULL);
    if (saved && snapshot_seal(service->runtime, &flat, err) &&
        db_run(service->db, err,
               "INSERT INTO shapes (snapshot_id, is_warm, node_id) VALUES (?, ?, ?)", DB_ID(id),
               DB_INT(shape->is_warm), DB_TEXT(service->node_id.text)))
        return add(shapes, &flat, shape->is_warm, 1);
    snapshot_remove(service->runtime, id, NULL);
    return NULL;
}

static bool enter_lane(Shapes *shapes, const char *lane, Patience patience, Error **err)
{
    LOCK_SCOPE(&shapes->lock);

    while (json_object_get(shapes->lanes, lane)) {
        if (patience_has_ended(patience))
            return error_set(err, ERR_CONFLICT, "the wait for another template's start was ended");
        cond_wait_until(&shapes->changed, &shapes->lock, deadline_in(100 * MILLISECOND));
    }
    return json_object_set_new(shapes->lanes, lane, json_true()) == 0;
}

static Saved *obtain(Shapes *shapes, const Shape *shape, Error **err)
{
    Saved *saved = use(shapes, shape);
    if (saved)
        return saved;

    const char *lane =
        shape->is_warm ? json_get_text(shape->template->manifest, "org_id") ?: "built-in" : "cold";
    /* Before the lane, where a download would keep other templates waiting. */
    if (!template_fetch(shapes->service->runtime->config.catalog, shape->template->digest, err) ||
        !enter_lane(shapes, lane, shape->patience, err))
        return NULL;
    saved = use(shapes, shape) ?: boot(shapes, shape, err);

    LOCK_SCOPE(&shapes->lock);
    json_object_del(shapes->lanes, lane);
    pthread_cond_broadcast(&shapes->changed);
    return saved;
}

bool shapes_prepare(Shapes *shapes, const Shape *shape, Error **err)
{
    if (shape->engine->kind == ENGINE_CONTAINER) {
        AUTO_MACHINE Machine *trial = shapes_clone(shapes, shape, err);
        return trial != NULL;
    }
    Saved *saved = obtain(shapes, shape, err);
    if (saved)
        put_back(shapes, saved, false);
    return saved != NULL;
}

/* A damaged snapshot is retired, and the shape boots again. */
static Machine *restore(Shapes *shapes, const Shape *shape, Error **err)
{
    for (int attempt = 0;; attempt++) {
        AUTO_ERROR Error *failure = NULL;
        Saved *saved = obtain(shapes, shape, err);
        if (!saved)
            return NULL;

        Machine *machine = snapshot_restore(shapes->service->runtime, &saved->snapshot,
                                            SNAPSHOT_UNVERIFIED, &failure);
        bool is_damaged = !machine && failure->kind == ERR_PRECONDITION;
        put_back(shapes, saved, is_damaged);
        if (!is_damaged || attempt > 0) {
            if (!machine)
                error_move(err, &failure);
            return machine;
        }
        log_warning("a saved shape is of no use: %s", failure->text);
    }
}

Machine *shapes_clone(Shapes *shapes, const Shape *shape, Error **err)
{
    if (shape->engine->kind == ENGINE_CONTAINER) {
        Hardware hardware = shape_hardware(shapes->service->runtime, shape);
        AUTO_MACHINE Machine *machine =
            container_start(shapes->service->runtime, &hardware, (Id){ 0 }, NULL, err);
        return machine && (!shape->is_warm ||
                           template_start(shapes->service, shape, NULL, machine, err))
                   ? TAKE(machine)
                   : NULL;
    }
    AUTO_MACHINE Machine *machine = restore(shapes, shape, err);
    if (!machine)
        return NULL;
    if (machine_thaw(machine, err) && machine_renew(machine, NULL, err))
        return TAKE(machine);
    machine_explain(machine, err);
    return NULL;
}

json_t *shapes_describe(Shapes *shapes, const char *template_digest)
{
    LOCK_SCOPE(&shapes->lock);
    json_t *list = json_array();

    for (const Saved *saved = shapes->saved; saved; saved = saved->next) {
        const Hardware *hardware = &saved->snapshot.hardware;
        if (!saved->is_retired && text_equal(hardware->template_digest, template_digest))
            json_array_append_new(list,
                                  json_pack("{sI sI ss sI}", "vcpus", (json_int_t)hardware->vcpus,
                                            "memory_mib", (json_int_t)hardware->memory_mib,
                                            "snapshot_id", saved->snapshot.id.text, "size",
                                            (json_int_t)saved->snapshot.size_bytes));
    }
    return list;
}

void shapes_retire(Shapes *shapes, const char *template_digest)
{
    LOCK_SCOPE(&shapes->lock);

    for (Saved *saved = shapes->saved; saved; saved = saved->next)
        saved->is_retired |= text_equal(saved->snapshot.hardware.template_digest, template_digest);
}

static Saved *take_unwanted(Shapes *shapes, const Shape *kept)
{
    LOCK_SCOPE(&shapes->lock);
    size_t rank = 0;

    for (Saved **place = &shapes->saved; *place; place = &(*place)->next) {
        Saved *saved = *place;
        bool is_stale = rank++ >= SHAPES_KEPT || clock_monotonic() - saved->used_at > UNUSED_TIME;
        if (!saved->users && (saved->is_retired || (is_stale && !is_shape(saved, kept)))) {
            *place = saved->next;
            return saved;
        }
    }
    return NULL;
}

void shapes_collect(Shapes *shapes, const Shape *kept)
{
    for (Saved *saved; (saved = take_unwanted(shapes, kept));) {
        forget(shapes->service, saved->snapshot.id);
        snapshot_free(&saved->snapshot);
        free(saved);
    }
}
