#include "sandbox/inventory.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "sandbox/records.h"
#include "store/reader.h"

enum { ATTEMPTS_MAX = 100 };

typedef struct {
    Db *reader;
    int data_dir;
    json_t *files;
    json_t *disks;
    json_t *templates;
    json_t *running;
    json_t *sandboxes; /* by id: the suspension's id, or "" */
} Inventory;

PRINTF_LIKE(2) static json_t *add(json_t *list, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    json_t *file = json_pack("{so}", "path", json_vsprintf(format, args));
    va_end(args);
    json_array_append_new(list, file);
    return file;
}

static void mark(json_t *object, const char *key)
{
    if (key)
        json_object_set_new(object, key, json_true());
}

static void add_snapshot(Inventory *inventory, Id id)
{
    AUTO_FREE char *dir = xasprintf("snapshots/%s", id.text);
    AUTO_NAMES char **parts = dir_list(inventory->data_dir, dir, NULL);

    add(inventory->files, "data/%s/manifest.json", dir);
    for (char **part = parts; part && *part; part++) {
        if (!strchr(*part, '.'))
            add(inventory->files, "data/%s/%s", dir, *part);
    }
    add(inventory->disks, "disks/%s", id.text);
}

/* A machine ends only after the commit that stops its sandbox, and a container writes as it ends.
 */
static void add_disk(Inventory *inventory, Id id, bool has_machine)
{
    AUTO_FREE char *machine = xasprintf("machines/%s", id.text);
    json_t *disk = add(inventory->disks, "disks/%s", id.text);

    if (has_machine || file_exists(inventory->data_dir, machine))
        mark(disk, "is_mounted");
}

static bool add_sandbox(const void *stored, void *context)
{
    const SandboxRecord *record = stored;
    Inventory *inventory = context;
    bool has_machine = id_is_set(record->machine);

    /* Its files are on their way out, and the next server finishes that. */
    if (record->state == SANDBOX_DELETING)
        return true;
    json_object_set_new(inventory->sandboxes, record->id.text,
                        json_string(record->suspension.text));
    mark(inventory->templates, record->template_digest);
    if (has_machine && !id_is_set(record->builds_for))
        json_array_append_new(inventory->running, json_string(record->id.text));
    if (id_is_set(record->disk))
        add_disk(inventory, record->disk, has_machine);
    if (id_is_set(record->suspension))
        add_snapshot(inventory, record->suspension);
    return true;
}

/* A suspended process resumes its output where its journal ended then, so that end is noted. If
 * the sandbox has woken since the instant, it may be past that: *is_stale is set. */
static bool add_open_journals(Inventory *inventory, Db *witness, bool *is_stale, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(inventory->reader, err, "SELECT id, sandbox_id FROM commands WHERE is_open = 1");

    for (size_t i = 0; i < json_array_size(rows) && !*is_stale; i++) {
        Id sandbox = json_get_id(json_array_get(rows, i), "sandbox_id");
        const char *suspension = json_get_text(inventory->sandboxes, sandbox.text);
        AUTO_FREE char *path = xasprintf("journals/%s/%s", sandbox.text,
                                         json_get_id(json_array_get(rows, i), "id").text);
        struct stat status;

        if (suspension && fstatat(inventory->data_dir, path, &status, AT_SYMLINK_NOFOLLOW) == 0) {
            json_t *file = add(inventory->files, "data/%s", path);
            mark(file, "is_growing");
            if (*suspension)
                json_object_set_new(file, "size", json_integer(status.st_size));
        }
        if (!suspension || !*suspension)
            continue;
        AUTO_JSON json_t *now =
            db_query(witness, err, "SELECT doc FROM sandboxes WHERE id = ?", DB_ID(sandbox));
        if (!now)
            return false;
        const json_t *doc = json_object_get(json_array_get(now, 0), "doc");
        *is_stale = !text_equal(json_get_text(doc, "suspension"), suspension);
    }
    return rows != NULL;
}

/* A command with no output has none. */
static bool add_closed_journals(Inventory *inventory, Error **err)
{
    const char *sandbox;
    const json_t *unused;

    json_object_foreach (inventory->sandboxes, sandbox, unused) {
        AUTO_JSON json_t *rows = db_query(
            inventory->reader, err, "SELECT id FROM commands WHERE sandbox_id = ? AND is_open = 0",
            DB_TEXT(sandbox));
        if (!rows)
            return false;
        for (size_t i = 0; i < json_array_size(rows); i++)
            mark(add(inventory->files, "data/journals/%s/%s", sandbox,
                     json_get_id(json_array_get(rows, i), "id").text),
                 "is_optional");
    }
    return true;
}

static bool add_snapshots(Inventory *inventory, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(inventory->reader, err,
                 "SELECT id, doc FROM snapshots UNION ALL SELECT snapshot_id, '{}' FROM shapes");

    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        add_snapshot(inventory, json_get_id(row, "id"));
        mark(inventory->templates, json_get_text(json_object_get(row, "doc"), "template_digest"));
    }
    return rows != NULL;
}

/* A template that only changes a built-in one's settings has that one's image. */
static bool add_images(Inventory *inventory, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(inventory->reader, err, "SELECT digest, image FROM templates ORDER BY image");
    const char *previous = NULL;

    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *image = json_get_text(json_array_get(rows, i), "image");
        AUTO_FREE char *path = xasprintf("images/%s.erofs", image);

        json_object_del(inventory->templates, json_get_text(json_array_get(rows, i), "digest"));
        if (!file_exists(inventory->data_dir, path))
            mark(inventory->templates, image);
        else if (!text_equal(image, previous))
            add(inventory->files, "data/%s", path);
        previous = image;
    }
    return rows != NULL;
}

static bool add_build_logs(Inventory *inventory, Error **err)
{
    AUTO_JSON json_t *rows = db_query(inventory->reader, err, "SELECT id FROM template_builds");

    for (size_t i = 0; i < json_array_size(rows); i++)
        mark(add(inventory->files, "data/builds/%s",
                 json_get_id(json_array_get(rows, i), "id").text),
             "is_optional");
    return rows != NULL;
}

static json_t *attempt(Db *reader, Db *witness, int data_dir, bool *is_stale, Error **err)
{
    AUTO_JSON json_t *files = json_array();
    AUTO_JSON json_t *disks = json_array();
    AUTO_JSON json_t *templates = json_object();
    AUTO_JSON json_t *running = json_array();
    AUTO_JSON json_t *sandboxes = json_object();
    Inventory inventory = { reader, data_dir, files, disks, templates, running, sandboxes };

    if (!db_fix_instant(reader, err))
        return NULL;
    json_t *rows = db_query(reader, err, "SELECT doc FROM sandboxes WHERE deleted_at = 0");
    if (!records_visit(sandbox_members, sizeof(SandboxRecord), rows, add_sandbox, &inventory,
                       err) ||
        !add_open_journals(&inventory, witness, is_stale, err) || *is_stale ||
        !add_closed_journals(&inventory, err) || !add_snapshots(&inventory, err) ||
        !add_images(&inventory, err) || !add_build_logs(&inventory, err))
        return NULL;
    json_array_extend(files, disks);
    return json_pack("{sO sO sO sI}", "files", files, "templates", templates, "running", running,
                     "sandboxes", (json_int_t)json_object_size(sandboxes));
}

/* While removals are held, a sandbox that wakes can do nothing further, so this soon settles. */
json_t *inventory_take(Db *reader, Db *witness, int data_dir, Error **err)
{
    for (int i = 0; i < ATTEMPTS_MAX; i++) {
        bool is_stale = false;
        json_t *inventory = attempt(reader, witness, data_dir, &is_stale, err);
        if (!is_stale)
            return inventory;
    }
    error_fill(err, ERR_CONFLICT, "sandboxes woke during each of %d readings of the records",
               ATTEMPTS_MAX);
    return NULL;
}
