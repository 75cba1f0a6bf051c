/* Memory files, which many snapshots link. One is known by its checksum and by the time at which it
 * was written, which its copies keep. The checksum alone will not do: a guest decides what is in
 * the file of its fork, and could make it collide with a file that other tenants map. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "sandbox/vault/inside.h"

static int64_t written_at(const struct stat *status)
{
    return status->st_mtim.tv_sec * SECOND + status->st_mtim.tv_nsec;
}

static char *name_of(const char *checksum, int64_t time)
{
    return xasprintf("memory/%s/%lld", checksum ?: "", (long long)time);
}

char *vault_store_memory(Service *service, const Snapshot *snapshot, Error **err)
{
    AUTO_FREE char *path = snapshot_path(snapshot->id, SNAPSHOT_MEMORY);
    BlobFile file = { SNAPSHOT_MEMORY, service->runtime->snapshots_dir, path, NULL };
    struct stat status;

    if (fstatat(file.dir, path, &status, 0) < 0) {
        error_fill_errno(err, "inspect the memory file");
        return NULL;
    }
    AUTO_FREE char *name = name_of(snapshot->hardware.memory_checksum, written_at(&status));
    return vault_share(service, name, &file, err) ? TAKE(name) : NULL;
}

/* The checksum of the memory file that a snapshot or a machine has, or NULL. */
static char *read_checksum(const Runtime *runtime, int dir, Id id)
{
    AUTO_SNAPSHOT Snapshot snapshot = { 0 };

    if (dir == runtime->snapshots_dir)
        snapshot_open(runtime, id, &snapshot, NULL);
    else
        machine_read_hardware(runtime, id, &snapshot.hardware, NULL);
    return TAKE(snapshot.hardware.memory_checksum);
}

static bool link_from(const Runtime *runtime, int from, const char *file, const char *name,
                      int64_t time, int to)
{
    AUTO_NAMES char **ids = dir_list(from, ".", NULL);

    for (char **id = ids; id && *id; id++) {
        AUTO_FREE char *path = xasprintf("%s/%s", *id, file);
        struct stat status;

        if (fstatat(from, path, &status, 0) < 0 || written_at(&status) != time)
            continue;
        AUTO_FREE char *checksum = read_checksum(runtime, from, id_of(*id));
        AUTO_FREE char *its_name = name_of(checksum, time);
        if (text_equal(its_name, name) && linkat(from, path, to, SNAPSHOT_MEMORY, 0) == 0)
            return true;
    }
    return false;
}

bool vault_fetch_memory(Service *service, const char *name, int dir, Error **err)
{
    const Runtime *runtime = service->runtime;
    const char *suffix = strrchr(name, '/');
    uint64_t time = 0;

    if (!suffix || !parse_decimal(suffix + 1, INT64_MAX, &time))
        return error_set(err, ERR_PRECONDITION, "%s names no memory file", name);
    if (link_from(runtime, runtime->snapshots_dir, SNAPSHOT_MEMORY, name, (int64_t)time, dir) ||
        link_from(runtime, runtime->machines_dir, MACHINE_MEMORY_FILE, name, (int64_t)time, dir))
        return true;

    AUTO_JSON json_t *found = blob_find(service->vault->store, name, err);
    struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, timespec_of((int64_t)time) };
    if (!found || !blob_get(service->vault->store, found, blob_place_in, &dir, err))
        return false;
    AUTO_CLOSE int file = file_open(dir, SNAPSHOT_MEMORY, O_RDONLY, err);
    return file >= 0 && ((fchmod(file, MEMORY_FILE_MODE) == 0 && futimens(file, times) == 0 &&
                          fsync(file) == 0) ||
                         error_errno(err, "finish the memory file"));
}
