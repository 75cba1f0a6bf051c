/* Snapshots and resting disks. A bundle's note is {"is_snapshot", "template", "memory"?}. */
#include "base/file.h"
#include "runtime/disk.h"
#include "runtime/pairs.h"
#include "sandbox/templates/inside.h"
#include "sandbox/vault/inside.h"

#define ROOM_AHEAD (64 * MIB)

static bool has_snapshot(const Runtime *runtime, Id id)
{
    AUTO_FREE char *path = snapshot_path(id, SNAPSHOT_MANIFEST);
    return file_exists(runtime->snapshots_dir, path);
}

static bool has_disk(const Runtime *runtime, Id id)
{
    return file_exists(runtime->config.disks_dir, id.text);
}

/* `memory` is the bundle of a snapshot's memory file, or NULL. */
static bool put(Service *service, BlobBundle bundle, const char *template_digest,
                const char *memory, Error **err)
{
    const Template *template = template_digest ? library_hold(service, template_digest, err) : NULL;
    ImageBundle image = image_bundle_of(template ? template_image_digest(template) : "");
    AUTO_JSON json_t *note = json_pack("{sb ss* ss*}", "is_snapshot", bundle.file_count > 1,
                                       "template", template_digest, "memory", memory);

    bundle.note = note;
    bundle.needs[0] = template ? image.text : NULL;
    bundle.needs[1] = memory;
    bool is_stored = (!template_digest || (template && library_publish(service, template, err))) &&
                     blob_put(service->vault->store, &bundle, err);
    library_release(service, template);
    return is_stored;
}

static bool put_snapshot(Service *service, Id id, Error **err)
{
    const Runtime *runtime = service->runtime;
    AUTO_SNAPSHOT Snapshot snapshot = { 0 };
    AUTO_FREE char *memory = NULL;

    /* A copy that is called durable must be one that can be restored. */
    if (!snapshot_open(runtime, id, &snapshot, err) || !snapshot_verify(runtime, &snapshot, err) ||
        (snapshot.has_memory && !(memory = vault_store_memory(service, &snapshot, err))))
        return false;
    AUTO_CLOSE int dir = snapshot_open_part(runtime, id, ".", 0, err);
    const BlobFile files[] = {
        { VAULT_DISK, runtime->config.disks_dir, id.text, NULL },
        { SNAPSHOT_MANIFEST, dir, SNAPSHOT_MANIFEST, NULL },
        { SNAPSHOT_DEVICES, dir, SNAPSHOT_DEVICES, NULL },
        { SNAPSHOT_PAGES, dir, SNAPSHOT_PAGES, pages_measure_run },
    };
    size_t count = COUNT_OF(files) - !snapshot.has_memory - !snapshot.pages_checksum;
    return dir >= 0 && put(service, (BlobBundle){ id.text, files, .file_count = count },
                           snapshot.hardware.template_digest, memory, err);
}

/* A removal takes the disk first, and explains whatever went wrong meanwhile. Always false. */
static bool fail_store(Service *service, Id id, const char *noun, Error **err)
{
    if (!has_disk(service->runtime, id))
        return error_set(err, ERR_NOT_FOUND, "the %s %s is not on this node", noun, id.text);
    return error_wrap(err, "store the %s", noun);
}

bool vault_store_snapshot(Service *service, Id id, Error **err)
{
    if (!service->vault)
        return true;
    AUTO_TURN Turn turn = turn_take(service->vault, id.text);
    bool has;

    return vault_has(service, id.text, &has, err) &&
           (has || put_snapshot(service, id, err) || fail_store(service, id, "snapshot", err));
}

bool vault_store_disk(Service *service, Id disk, const char *template_digest, Error **err)
{
    if (!service->vault)
        return true;
    AUTO_TURN Turn turn = turn_take(service->vault, disk.text);
    BlobFile file = { VAULT_DISK, service->runtime->config.disks_dir, disk.text, NULL };
    bool has;

    return vault_has(service, disk.text, &has, err) &&
           (has ||
            put(service, (BlobBundle){ disk.text, &file, .file_count = 1 }, template_digest, NULL,
                err) ||
            fail_store(service, disk, "disk", err));
}

typedef struct {
    const Runtime *runtime;
    Staging disk;
    Staging snapshot;
} Arrival;

static void arrival_remove(Arrival *arrival)
{
    staging_remove(&arrival->disk);
    staging_remove(&arrival->snapshot);
}

static int place(const char *file, void *context)
{
    const Arrival *arrival = context;

    if (!text_equal(file, VAULT_DISK))
        return arrival->snapshot.dir;
    /* Asked before each write, so the volume grows ahead of the disk. */
    disk_volume_make_extra_room(arrival->runtime, ROOM_AHEAD, NULL);
    return arrival->disk.dir;
}

/* The directory goes last: with its manifest the snapshot exists. */
static bool publish_snapshot(Service *service, Id id, const Arrival *arrival, const char *memory,
                             Error **err)
{
    Runtime *runtime = service->runtime;
    /* Until the snapshot is in place, where the next fetch can find its memory file. */
    AUTO_TURN Turn turn = memory ? turn_take(service->vault, memory) : (Turn){ 0 };
    AUTO_SNAPSHOT Snapshot snapshot = { 0 };

    if (memory && !vault_fetch_memory(service, memory, arrival->snapshot.dir, err))
        return false;
    if (!tree_remove(runtime->snapshots_dir, id.text, err) ||
        !staging_publish(&arrival->disk, VAULT_DISK, id.text, err) ||
        !staging_publish(&arrival->snapshot, NULL, id.text, err) ||
        !snapshot_open(runtime, id, &snapshot, err)) {
        snapshot_remove(runtime, id, NULL);
        return false;
    }
    if (snapshot.has_memory)
        pairs_hold(runtime->pairs, id, &snapshot.hardware);
    return true;
}

static bool get(Service *service, Id id, const json_t *found, Error **err)
{
    const Runtime *runtime = service->runtime;
    const json_t *note = json_object_get(found, "note_doc");
    const char *digest = json_get_text(note, "template");
    bool is_snapshot = json_get_bool(note, "is_snapshot");
    __attribute__((cleanup(arrival_remove))) Arrival arrival = { runtime, NO_STAGING, NO_STAGING };

    if ((digest && !template_fetch(runtime->config.catalog, digest, err)) ||
        !staging_open(&arrival.disk, runtime->config.disks_dir, err) ||
        (is_snapshot && !staging_open(&arrival.snapshot, runtime->snapshots_dir, err)) ||
        !blob_get(service->vault->store, found, place, &arrival, err))
        return false;
    return is_snapshot ? publish_snapshot(service, id, &arrival, json_get_text(note, "memory"), err)
                       : staging_publish(&arrival.disk, VAULT_DISK, id.text, err);
}

static bool fetch(Service *service, Id id, bool (*is_here)(const Runtime *, Id), Error **err)
{
    /* Its turn may be that of a long store. */
    if (!service->vault || is_here(service->runtime, id))
        return true;
    AUTO_TURN Turn turn = turn_take(service->vault, id.text);
    if (is_here(service->runtime, id))
        return true;

    AUTO_JSON json_t *found = blob_find(service->vault->store, id.text, err);
    bool is_kept = true;
    if (!found || !get(service, id, found, err))
        return false;
    if (!vault_has(service, id.text, &is_kept, NULL) || is_kept)
        return true;
    snapshot_remove(service->runtime, id, NULL);
    return error_set(err, ERR_NOT_FOUND, "it was removed meanwhile");
}

bool vault_fetch_snapshot(Service *service, Id id, Error **err)
{
    return fetch(service, id, has_snapshot, err) || error_wrap(err, "fetch the snapshot");
}

bool vault_fetch_disk(Service *service, Id disk, Error **err)
{
    return fetch(service, disk, has_disk, err) || error_wrap(err, "fetch the disk");
}
