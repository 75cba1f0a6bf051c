/* The builds' records, their turns and their ends. */
#include <fcntl.h>

#include "base/file.h"
#include "base/log.h"
#include "sandbox/build/inside.h"
#include "sandbox/egress/inside.h"
#include "sandbox/metrics.h"
#include "sandbox/quota/inside.h"

bool build_has_ended(const json_t *record)
{
    return json_object_get(record, "completed_at") != NULL;
}

static bool save(Service *service, Id org_id, const json_t *record, Error **err)
{
    return db_run(service->db, err,
                  "INSERT INTO template_builds (id, org_id, node_id, is_open, doc) VALUES (?1, ?2, "
                  "?3, ?4, ?5) "
                  "ON CONFLICT (id) DO UPDATE SET is_open = ?4, doc = ?5",
                  DB_TEXT(json_get_text(record, "id")), DB_ID(org_id),
                  DB_TEXT(service->node_id.text), DB_INT(!build_has_ended(record)),
                  DB_JSON(record));
}

static void set_state(json_t *record, OperationState state, const char *time_key)
{
    json_object_set_new(record, "state", json_string(operation_state_names[state]));
    json_object_set_new(record, time_key, json_integer(clock_wall()));
}

/* With the lock. */
static bool has_turn(const Build *build)
{
    const Build *first_waiting = NULL;
    int64_t running = 0;

    for (const Build *each = build->service->builds->open; each; each = each->next) {
        running += each->is_running;
        first_waiting = first_waiting || each->is_running ? first_waiting : each;
    }
    return first_waiting == build && running < build->service->settings.builds;
}

static bool await_turn(Build *build, Error **err)
{
    Builds *builds = build->service->builds;
    LOCK_SCOPE(&builds->lock);

    while (!has_turn(build)) {
        if (!build_goes_on(build, err))
            return false;
        cond_wait_until(&builds->changed, &builds->lock, deadline_in(BUILD_GLANCE));
    }
    build->is_running = true;
    build->deadline = deadline_in(build->service->settings.build_timeout);
    set_state(build->record, OPERATION_RUNNING, "started_at");
    if (build->service->membership)
        save(build->service, build->org_id, build->record, NULL); /* for other nodes' lists */
    pthread_cond_broadcast(&builds->changed);
    return true;
}

static json_t *final_record(Build *build, OperationState state)
{
    LOCK_SCOPE(&build->service->builds->lock);
    json_t *record = json_deep_copy(build->record);

    set_state(record, state, "completed_at");
    json_object_set_new(record, "steps", json_integer(build->steps));
    json_object_set_new(record, "cached_steps", json_integer(build->cached_steps));
    return record;
}

static bool commit_success(Build *build, const Template *template, Error **err)
{
    Service *service = build->service;
    const json_t *tags = json_object_get(build->order, "tags");
    AUTO_JSON json_t *record = final_record(build, OPERATION_SUCCEEDED);
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);

    for (size_t i = 0; transaction && i < json_array_size(tags); i++) {
        TemplateReference tag;
        if (!template_reference_parse(json_string_value(json_array_get(tags, i)), &tag, err) ||
            !library_tag(service, build->org_id, &tag, template, err))
            return false;
    }
    json_object_set_new(record, "digest", json_string(template->digest));
    return transaction && save(service, build->org_id, record, err) && db_commit(&transaction, err);
}

static void commit_failure(Build *build, const Error *failure)
{
    AUTO_JSON json_t *record =
        final_record(build, build->is_canceled ? OPERATION_CANCELED : OPERATION_FAILED);

    metrics_note_build(build->is_canceled ? OPERATION_CANCELED : OPERATION_FAILED);
    json_object_set_new(record, "error", error_to_json(failure));
    while (!save(build->service, build->org_id, record, NULL))
        clock_sleep(200 * MILLISECOND); /* the disk is full */
}

static void forget_old(Service *service, Id org_id)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_LAZY, NULL);
    AUTO_JSON json_t *rows = db_query(
        service->db, NULL,
        "DELETE FROM template_builds WHERE org_id = ?1 AND is_open = 0 AND id <= (SELECT id FROM "
        "template_builds WHERE org_id = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2) RETURNING id",
        DB_ID(org_id), DB_INT(BUILDS_KEPT_PER_ORG));

    for (size_t i = 0; i < json_array_size(rows); i++)
        unlinkat(service->builds->logs_dir, json_get_id(json_array_get(rows, i), "id").text, 0);
    if (transaction)
        db_commit(&transaction, NULL);
}

static void retire(Build *build)
{
    Service *service = build->service;
    Builds *builds = service->builds;

    for (size_t i = 0; i < json_array_size(build->held); i++) {
        const char *digest = json_string_value(json_array_get(build->held, i));
        library_release(service,
                        template_by_digest(service->runtime->config.catalog, digest, NULL));
    }
    pthread_mutex_lock(&builds->lock);
    Build **place = &builds->open;
    while (*place && *place != build)
        place = &(*place)->next;
    *place = build->next;
    pthread_cond_broadcast(&builds->changed);
    pthread_mutex_unlock(&builds->lock);

    fd_close(&build->upload);
    contexts_free(build);
    fd_close(&build->log);
    json_decref(build->order);
    json_decref(build->held);
    json_decref(build->record);
    free(build);
}

static void *work(void *argument)
{
    Build *build = argument;
    Service *service = build->service;
    Id org_id = build->org_id;
    AUTO_ERROR Error *failure = NULL;
    const Template *template = await_turn(build, &failure) ? build_make(build, &failure) : NULL;

    /* Whatever failed, it may have been for this reason. */
    if (!build_goes_on(build, &failure) || !template || !commit_success(build, template, &failure))
        commit_failure(build, failure);
    else
        metrics_note_build(OPERATION_SUCCEEDED);
    retire(build);
    tag_pools_update(service);
    forget_old(service, org_id);
    service->busy_workers--;
    return NULL;
}

size_t builds_count_open(Service *service, Id org_id)
{
    LOCK_SCOPE(&service->builds->lock);
    size_t count = 0;

    for (const Build *each = service->builds->open; each; each = each->next)
        count += !id_is_set(org_id) || id_equal(each->org_id, org_id);
    return count;
}

/* So that a mistake shows now, and not after the steps that come before it. */
static bool check_order(Build *build, Error **err)
{
    Service *service = build->service;
    const json_t *builder = json_object_get(build->order, "builder");
    AUTO_SANDBOX_RECORD SandboxRecord record = build_sandbox_record(build);

    if (builds_count_open(service, build->org_id) >= OPEN_BUILDS_PER_ORG_MAX)
        return error_set(err, ERR_RATE_LIMITED, "%d builds are already under way",
                         OPEN_BUILDS_PER_ORG_MAX);
    return engine_choose_named(service->runtime, json_get_text(builder, "runtime"), err) &&
           egress_furnish(service, &record, json_object_get(builder, "profiles"), err) &&
           credentials_check(service, build->org_id, record.network_policy, err) &&
           credentials_check(
               service, build->org_id,
               json_object_get(json_object_get(build->order, "defaults"), "network_policy"), err);
}

static bool accept_build(Build *build, Id upload, const Idempotency *idempotency, Error **err)
{
    Service *service = build->service;

    if (!check_order(build, err) || !contexts_take(build, err) ||
        (id_is_set(upload) &&
         (build->upload = uploads_take(service, build->org_id, upload, err)) < 0) ||
        (build->log =
             file_open(service->builds->logs_dir, build->id.text, O_WRONLY | O_CREAT, err)) < 0)
        return false;
    set_state(build->record, OPERATION_QUEUED, "created_at");
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);
    return transaction && save(service, build->org_id, build->record, err) &&
           idempotency_save(service->db, idempotency, build->record, err) &&
           db_commit(&transaction, err);
}

static bool launch(Build *build, Error **err)
{
    Service *service = build->service;
    LOCK_SCOPE(&service->builds->lock);
    Build **place = &service->builds->open;

    while (*place)
        place = &(*place)->next;
    *place = build;
    service->busy_workers++;
    if (thread_start("build", work, build, NULL, err))
        return true;
    service->busy_workers--;
    return false;
}

static Idempotency note_key(Id org_id, Id id)
{
    return idempotency_of(org_id, "", "a reserved build", id.text, NULL);
}

bool builds_reserve(Service *service, Id org_id, const json_t *note, Id *out, Error **err)
{
    *out = id_new();
    Idempotency key = note_key(org_id, *out);
    return idempotency_save(service->db, &key, note, err);
}

json_t *builds_read_note(Service *service, Id org_id, Id id, Error **err)
{
    Idempotency key = note_key(org_id, id);
    json_t *note = NULL;

    if (idempotency_find(service->db, &key, &note, err) && !note)
        error_fill(err, ERR_NOT_FOUND, "no such build");
    return note;
}

json_t *builds_start(Service *service, Id org_id, json_t *order, Id upload,
                     const Idempotency *idempotency, Error **err)
{
    LOCK_SCOPE(&service->builds->start_lock);
    AUTO_JSON json_t *earlier = NULL;
    Id id = json_object_get(order, "id") ? json_get_id(order, "id") : id_new();

    if (!idempotency_find(service->db, idempotency, &earlier, err))
        return NULL;
    if (earlier)
        return builds_get(service, org_id, json_get_id(earlier, "id"), 0, err);
    if (!charge_has_room(service, org_id, 1, err))
        return NULL;

    const json_t *builder = json_object_get(order, "builder");
    AUTO_JSON json_t *sizes = json_pack("{sO* sO*}", "vcpus", json_object_get(builder, "vcpus"),
                                        "memory_mib", json_object_get(builder, "memory_mib"));
    Build *build = xcalloc(1, sizeof *build);
    *build = (Build){
        service,
        id,
        org_id,
        json_incref(order),
        -1,
        -1,
        NO_DEADLINE,
        .held = json_array(),
        .record = json_pack("{ss sO* so ss*}", "id", id.text, "builder", sizes, "tags",
                            json_deep_copy(json_object_get(order, "tags")), "image",
                            json_get_text(order, "image")),
    };
    bool is_accepted = accept_build(build, upload, idempotency, err);
    if (is_accepted && launch(build, err))
        return builds_get(service, org_id, id, 0, err);
    if (is_accepted)
        commit_failure(build, *err);
    retire(build);
    return NULL;
}

bool builds_abandon(Service *service, Id node, const char *cause, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(service->db, err,
                 "SELECT org_id, doc FROM template_builds WHERE is_open = 1 AND node_id = ?",
                 DB_TEXT(node.text));
    Error ending = { ERR_UNAVAILABLE, .text = (char *)cause };

    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        json_t *record = json_object_get(row, "doc");
        AUTO_ERROR Error *failure = NULL;
        set_state(record, OPERATION_FAILED, "completed_at");
        json_object_set_new(record, "error", error_to_json(&ending));
        if (!save(service, json_get_id(row, "org_id"), record, &failure))
            log_warning("end an interrupted build: %s", failure->text);
    }
    return rows != NULL;
}

bool builds_open(Service *service, Error **err)
{
    Builds *builds = service->builds = xcalloc(1, sizeof *builds);
    bool has_ended_old =
        builds_abandon(service, service->node_id,
                       "the server stopped; a new build goes on from the last finished step", err);

    *builds = (Builds){ has_ended_old ? dir_make(service->data_dir, "builds", 0700, err) : -1,
                        PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER };
    FOR_EACH_SANDBOX (service, sandbox) {
        LOCK_SCOPE(&sandbox->lock);
        if (id_equal(sandbox->org_id, BUILDERS))
            worker_submit(sandbox, ACTION_DELETE, ORIGIN_REQUEST, NULL);
    }
    return builds->logs_dir >= 0;
}
