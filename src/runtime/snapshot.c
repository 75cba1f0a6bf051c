#include "runtime/snapshot.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/thread.h"
#include "runtime/disk.h"
#include "runtime/pairs.h"
#include "runtime/sparse.h"

enum { MANIFEST_FORMAT = 1 };

static const Member snapshot_members[] = {
    MEMBER(Snapshot, id, MEMBER_ID),
    MEMBER(Snapshot, has_memory, MEMBER_BOOL),
    MEMBER(Snapshot, pages_checksum, MEMBER_TEXT),
    MEMBER(Snapshot, devices_checksum, MEMBER_TEXT),
    MEMBER(Snapshot, disk_checksum, MEMBER_TEXT),
    MEMBER(Snapshot, size_bytes, MEMBER_INT),
    MEMBER(Snapshot, private_bytes, MEMBER_INT),
    { 0 },
};

void snapshot_free(Snapshot *snapshot)
{
    members_free(snapshot_members, snapshot);
    members_free(hardware_members, &snapshot->hardware);
}

char *snapshot_path(Id id, const char *part)
{
    return xasprintf("%s/%s", id.text, part);
}

int snapshot_open_part(const Runtime *runtime, Id id, const char *part, int flags, Error **err)
{
    AUTO_FREE char *path = snapshot_path(id, part);
    return file_open(runtime->snapshots_dir, path, flags, err);
}

bool snapshot_map_part(const Runtime *runtime, Id id, const char *part, Mapping *out, Error **err)
{
    AUTO_CLOSE int fd = snapshot_open_part(runtime, id, part, O_RDONLY, err);
    struct stat status;

    if (fd < 0)
        return false;
    if (fstat(fd, &status) < 0)
        return error_errno(err, "inspect %s", part);
    size_t size = (size_t)status.st_size;
    if (!size)
        return true;
    void *data = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED)
        return error_errno(err, "map %s", part);
    out->bytes = (Bytes){ data, size };
    /* An unreadable block shows here as an error, and not later as SIGBUS. */
    return madvise(data, size, MADV_POPULATE_READ) == 0 || error_errno(err, "read %s", part);
}

void mapping_free(Mapping *mapping)
{
    if (mapping->bytes.len)
        munmap((void *)mapping->bytes.data, mapping->bytes.len);
    *mapping = (Mapping){ 0 };
}

static Checksum manifest_checksum(const json_t *manifest)
{
    AUTO_FREE char *text = json_dumps(manifest, JSON_COMPACT | JSON_SORT_KEYS);
    return checksum_of(bytes_of_text(text ? text : ""));
}

bool snapshot_write_manifest(const Runtime *runtime, const Snapshot *snapshot, Error **err)
{
    AUTO_JSON json_t *manifest = members_to_json(snapshot_members, snapshot);
    json_object_set_new(manifest, "format", json_integer(MANIFEST_FORMAT));
    json_object_set_new(manifest, "hardware",
                        members_to_json(hardware_members, &snapshot->hardware));
    Checksum checksum = manifest_checksum(manifest);
    json_object_set_new(manifest, "checksum", json_string(checksum.text));

    if (snapshot->has_memory)
        pairs_hold(runtime->pairs, snapshot->id, &snapshot->hardware);
    AUTO_CLOSE int dir = snapshot_open_part(runtime, snapshot->id, ".", O_RDONLY, err);
    return dir >= 0 && json_file_write(dir, SNAPSHOT_MANIFEST, manifest, 0600, err) &&
           (fsync(runtime->snapshots_dir) == 0 || error_errno(err, "sync the snapshots"));
}

static bool read_manifest(const Runtime *runtime, Id id, Snapshot *out, Error **err)
{
    AUTO_CLOSE int dir = snapshot_open_part(runtime, id, ".", O_RDONLY, err);
    AUTO_JSON json_t *manifest =
        dir < 0 ? NULL : json_file_read(dir, SNAPSHOT_MANIFEST, MANIFEST_FORMAT, err);
    if (!manifest)
        return false;

    AUTO_FREE char *recorded = xstrdup(json_get_text(manifest, "checksum"));
    json_object_del(manifest, "checksum");
    Checksum actual = manifest_checksum(manifest);
    if (!text_equal(recorded, actual.text) || !id_equal(json_get_id(manifest, "id"), id))
        return error_set(err, ERR_PRECONDITION,
                         SNAPSHOT_MANIFEST " is damaged: its checksum differs");
    return members_from_json(snapshot_members, manifest, out, err) &&
           members_from_json(hardware_members, json_object_get(manifest, "hardware"),
                             &out->hardware, err);
}

bool snapshot_open(const Runtime *runtime, Id id, Snapshot *out, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    if (read_manifest(runtime, id, out, &failure))
        return true;
    if (failure->kind == ERR_NOT_FOUND)
        return error_set(err, ERR_PRECONDITION, "the snapshot is damaged: %s", failure->text);
    error_prefix(&failure, "snapshot");
    return error_move(err, &failure);
}

bool snapshot_apply_pages(const Runtime *runtime, const Snapshot *snapshot,
                          const GuestMemory *memory, int base, Error **err)
{
    if (!snapshot->pages_checksum)
        return true;
    AUTO_MAPPING Mapping pages = { 0 };
    AUTO_CLOSE int disk = disk_open(runtime, snapshot->id, O_RDONLY, err);
    return disk >= 0 && snapshot_map_part(runtime, snapshot->id, SNAPSHOT_PAGES, &pages, err) &&
           pages_apply(pages.bytes, memory, base, disk, err);
}

bool snapshot_remove(const Runtime *runtime, Id id, Error **err)
{
    if (!id_is_set(id))
        return true;
    if (!disk_remove(runtime, id, err) || !tree_remove(runtime->snapshots_dir, id.text, err))
        return false;
    pairs_release(runtime->pairs, id);
    return true;
}

FdList *snapshot_linger(const Runtime *runtime, Id id)
{
    FdList *files = xcalloc(1, sizeof *files);
    const int opened[] = { disk_open(runtime, id, O_RDONLY, NULL),
                           snapshot_open_part(runtime, id, SNAPSHOT_PAGES, O_RDONLY, NULL) };

    for (size_t i = 0; i < COUNT_OF(opened); i++) {
        if (opened[i] >= 0)
            files->fds[files->count++] = opened[i];
    }
    return files;
}

static void *close_files(void *files)
{
    fd_list_close(files);
    free(files);
    return NULL;
}

void snapshot_release(FdList **files)
{
    FdList *released = TAKE(*files);

    if (!thread_start("release", close_files, released, NULL, NULL))
        close_files(released);
}
