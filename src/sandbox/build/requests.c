/* What a client can ask about a build that has been accepted. */
#include <fcntl.h>

#include "base/file.h"
#include "sandbox/build/inside.h"

#define LOG_PIECE (256 * KIB)

/* With the lock. */
static Build *find_open(const Builds *builds, Id org_id, Id id)
{
    Build *build = builds->open;

    while (build && !(id_equal(build->id, id) && id_equal(build->org_id, org_id)))
        build = build->next;
    return build;
}

/* Waits until it has ended, or its log is longer than that. */
static json_t *await_record(Service *service, Id org_id, Id id, int64_t log_size, int64_t deadline,
                            Error **err)
{
    Builds *builds = service->builds;
    json_t *record = NULL;

    pthread_mutex_lock(&builds->lock);
    for (const Build *build; !record && (build = find_open(builds, org_id, id));) {
        if (build->log_size > log_size || clock_monotonic() >= deadline)
            record = json_deep_copy(build->record);
        else
            cond_wait_until(&builds->changed, &builds->lock, deadline);
    }
    pthread_mutex_unlock(&builds->lock);
    if (record)
        return record;

    AUTO_JSON json_t *rows =
        db_query(service->db, err, "SELECT doc FROM template_builds WHERE id = ? AND org_id = ?",
                 DB_ID(id), DB_ID(org_id));
    if (rows && !json_array_size(rows))
        error_fill(err, ERR_NOT_FOUND, "no such build");
    return json_incref(json_object_get(json_array_get(rows, 0), "doc"));
}

json_t *builds_get(Service *service, Id org_id, Id id, int64_t deadline, Error **err)
{
    return await_record(service, org_id, id, INT64_MAX, deadline, err);
}

json_t *builds_list(Service *service, Id org_id, Id before, size_t limit, Error **err)
{
    AUTO_JSON json_t *rows = db_query(service->db, err,
                                      "SELECT id FROM template_builds WHERE org_id = ?1 AND "
                                      "id < ?2 ORDER BY id DESC LIMIT ?3",
                                      DB_ID(org_id), DB_BEFORE(before), DB_INT((int64_t)limit));
    json_t *records = rows ? json_array() : NULL;

    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append_new(
            records,
            builds_get(service, org_id, json_get_id(json_array_get(rows, i), "id"), 0, NULL));
    return records;
}

json_t *builds_read_log(Service *service, Id org_id, Id id, int64_t offset, int64_t deadline,
                        Buffer *out, Error **err)
{
    json_t *record = await_record(service, org_id, id, offset, deadline, err);
    AUTO_CLOSE int log =
        record ? file_open(service->builds->logs_dir, id.text, O_RDONLY, NULL) : -1;
    ssize_t got = log < 0 ? 0 : pread(log, buffer_reserve(out, LOG_PIECE), LOG_PIECE, offset);

    if (got > 0)
        buffer_commit(out, (size_t)got);
    return record;
}

bool builds_cancel(Service *service, Id org_id, Id id, Error **err)
{
    AUTO_JSON json_t *record = builds_get(service, org_id, id, 0, err);
    LOCK_SCOPE(&service->builds->lock);
    Build *build = find_open(service->builds, org_id, id);

    if (build)
        build->is_canceled = true;
    return record != NULL;
}
