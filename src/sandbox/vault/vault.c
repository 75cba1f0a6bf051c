#include <fcntl.h>
#include <stdio.h>

#include "base/file.h"
#include "base/log.h"
#include "sandbox/vault/inside.h"

#define TICK (2 * SECOND)
#define COLLECT_INTERVAL (5 * MINUTE)

/* A sandbox's id is not spent by a drop: it may have journals to store again. */
static bool apply_drop(Service *service, Id id, Error **err)
{
    AUTO_JSON json_t *living = db_query(
        service->db, err, "SELECT id FROM sandboxes WHERE id = ? AND deleted_at = 0", DB_ID(id));

    if (!living || !blob_drop(service->vault->store, id.text, !json_array_size(living), err))
        return false;
    unlinkat(service->vault->drops_dir, id.text, 0);
    return true;
}

bool vault_check(Service *service, Error **err)
{
    return !service->vault || blob_check(service->vault->store, err);
}

void vault_drop(Service *service, Id id)
{
    if (!service->vault || !id_is_set(id))
        return;
    int dir = service->vault->drops_dir;
    AUTO_ERROR Error *failure = NULL;
    AUTO_CLOSE int note = file_open(dir, id.text, O_WRONLY | O_CREAT, NULL);

    if (!apply_drop(service, id, &failure) && (note < 0 || fsync(note) < 0 || fsync(dir) < 0))
        log_warning("%s stays in the object store: %s", id.text, failure->text);
}

static void *tend(void *argument)
{
    Service *service = argument;

    for (int64_t collect_at = deadline_in(TICK); !service->stopping; clock_sleep(TICK)) {
        AUTO_NAMES char **notes = dir_list(service->vault->drops_dir, ".", NULL);
        AUTO_ERROR Error *failure = NULL;

        for (char **note = notes; note && *note && !failure; note++) {
            if (id_is_set(id_of(*note)))
                apply_drop(service, id_of(*note), &failure);
        }
        if (failure || clock_monotonic() < collect_at)
            continue;
        if (!blob_collect(service->vault->store, COLLECT_INTERVAL, &failure))
            log_warning("collect garbage in the object store: %s", failure->text);
        collect_at = deadline_in(COLLECT_INTERVAL);
    }
    return NULL;
}

bool vault_open(Service *service, const BlobConfig *config, Error **err)
{
    if (!config)
        return true;
    AUTO_CLOSE int cache = dir_make(service->data_dir, "chunks", 0700, err);
    AUTO_CLOSE int drops = cache < 0 ? -1 : dir_make(service->data_dir, "drops", 0700, err);
    BlobStore *store = drops < 0 ? NULL : blob_store_open(config, service->db, cache, err);
    AUTO_ERROR Error *failure = NULL;

    if (!store)
        return false;
    /* A node must be able to take its sandboxes back during an outage. */
    if (!blob_check(store, &failure) && failure->kind != ERR_UNAVAILABLE) {
        blob_store_close(store);
        return error_move(err, &failure);
    }
    if (failure)
        log_warning("%s", failure->text);
    service->vault = xcalloc(1, sizeof *service->vault);
    *service->vault = (Vault){ store, fd_take(&drops), PTHREAD_MUTEX_INITIALIZER,
                               PTHREAD_COND_INITIALIZER, json_object() };
    return thread_start("vault", tend, service, NULL, err);
}

void vault_write_metrics(Service *service, Buffer *out)
{
    if (service->vault)
        blob_write_metrics(service->vault->store, out);
}

bool vault_has(Service *service, const char *name, bool *has, Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    AUTO_JSON json_t *found = blob_find(service->vault->store, name, &failure);

    *has = found != NULL;
    return found || failure->kind == ERR_NOT_FOUND || error_move(err, &failure);
}

bool vault_share(Service *service, const char *name, const BlobFile *file, Error **err)
{
    BlobStore *store = service->vault->store;
    AUTO_ERROR Error *failure = NULL;

    /* Its turn may be that of a fetch, which is not worth waiting for. */
    if (blob_touch(store, name, &failure))
        return true;
    if (failure->kind != ERR_NOT_FOUND)
        return error_move(err, &failure);
    AUTO_TURN Turn turn = turn_take(service->vault, name);
    return blob_touch(store, name, NULL) ||
           blob_put(store, &(BlobBundle){ name, file, 1, .is_shared = true }, err);
}

Turn turn_take(Vault *vault, const char *name)
{
    LOCK_SCOPE(&vault->lock);

    while (json_object_get(vault->busy, name))
        pthread_cond_wait(&vault->changed, &vault->lock);
    json_object_set_new(vault->busy, name, json_true());
    return (Turn){ vault, name };
}

void turn_end(Turn *turn)
{
    if (!turn->vault)
        return;
    LOCK_SCOPE(&turn->vault->lock);
    json_object_del(turn->vault->busy, turn->name);
    pthread_cond_broadcast(&turn->vault->changed);
}

bool staging_open(Staging *staging, int parent, Error **err)
{
    staging->parent = parent;
    staging->name = id_new();
    staging->dir = dir_make(parent, staging->name.text, 0700, err);
    return staging->dir >= 0;
}

bool staging_publish(const Staging *staging, const char *file, const char *name, Error **err)
{
    return (fsync(staging->dir) == 0 &&
            renameat(file ? staging->dir : staging->parent, file ?: staging->name.text,
                     staging->parent, name) == 0 &&
            fsync(staging->parent) == 0) ||
           error_errno(err, "put %s in place", name);
}

void staging_remove(Staging *staging)
{
    fd_close(&staging->dir);
    if (staging->parent >= 0)
        tree_remove(staging->parent, staging->name.text, NULL);
}
