/* Templates by their digests: their images and manifests, and who holds them. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "sandbox/quota/inside.h"
#include "sandbox/templates/inside.h"
#include "sandbox/vault/inside.h"
#include "template/image.h"

bool library_is_builtin(const char *name)
{
    return name_index(builtin_templates, name) >= 0;
}

/* A released step never changes: add another. Where a row's template_digest is NULL, it is only in
 * the document. */
static const char *const steps[] = {
    "ALTER TABLE shapes ADD COLUMN node_id TEXT NOT NULL DEFAULT '';"
    "ALTER TABLE sandboxes ADD COLUMN template_digest TEXT;"
    "CREATE INDEX sandboxes_by_template ON sandboxes (template_digest, deleted_at);"
    "ALTER TABLE snapshots ADD COLUMN template_digest TEXT;"
    "CREATE INDEX snapshots_by_template ON snapshots (template_digest);"
    "CREATE TABLE template_claims (digest TEXT NOT NULL, node_id TEXT NOT NULL,"
    "  renewed_at BIGINT NOT NULL, PRIMARY KEY (digest, node_id));"
    "CREATE INDEX template_claims_by_node ON template_claims (node_id);"
    "CREATE INDEX template_releases_by_digest ON template_releases (digest);"
    "CREATE INDEX template_cache_by_digest ON template_cache (digest);",
};

bool library_migrate(Db *db, Error **err)
{
    return db_migrate(db, "library", steps, COUNT_OF(steps), err);
}

/* A template that only changes a built-in one's settings shares its image. */
const Template *library_load(Service *service, json_t *manifest, Error **err)
{
    TemplateCatalog *catalog = service->runtime->config.catalog;
    const char *own = json_get_text(manifest, "image");
    Digest digest = { "" };

    if (own && json_get_int(manifest, "format") > MANIFEST_FORMAT) {
        error_fill(err, ERR_PRECONDITION, "a later version of Berth made it");
        return NULL;
    }
    digest_parse(own ?: json_get_text(manifest, "digest"), &digest);
    const Template *builtin = template_builtin(catalog, digest.hex);
    AUTO_FREE char *name = image_file_name(&digest);
    int image = builtin ? template_copy_image(builtin)
                        : openat(service->library->images_dir, name, O_RDONLY | O_CLOEXEC);
    if (image >= 0 || (service->vault && errno == ENOENT))
        return template_catalog_add(catalog, manifest, image);
    error_fill_errno(err, "open the image %s", name);
    return NULL;
}

static bool sweep(const Library *library, const json_t *rows, Error **err)
{
    AUTO_NAMES char **names = dir_list(library->images_dir, ".", err);
    AUTO_JSON json_t *claimed = json_object();

    for (size_t i = 0; i < json_array_size(rows); i++)
        json_object_set_new(claimed, json_get_text(json_array_get(rows, i), "image"), json_true());
    for (char **name = names; name && *name; name++) {
        AUTO_FREE char *stem = xstrndup(*name, strcspn(*name, "."));
        if (!json_object_get(claimed, stem))
            tree_remove(library->images_dir, *name, NULL);
    }
    return names != NULL;
}

bool library_open(Service *service, Error **err)
{
    Library *library = service->library = xcalloc(1, sizeof *library);
    AUTO_JSON json_t *rows =
        library_migrate(service->db, err)
            ? db_query(service->db, err, "SELECT digest, image, doc FROM templates")
            : NULL;

    *library = (Library){
        .images_dir = rows ? dir_make(service->data_dir, "images", 0700, err) : -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .holds = json_object(),
        .pools_change_lock = PTHREAD_MUTEX_INITIALIZER,
        .pools_lock = PTHREAD_RWLOCK_INITIALIZER,
        .news = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER },
    };
    if (library->images_dir < 0 || !sweep(library, rows, err))
        return false;
    if (service->vault)
        return sharing_open(service, rows, err);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        AUTO_ERROR Error *failure = NULL;
        /* One lost image must not keep the other sandboxes from starting. */
        library_load(service, json_object_get(row, "doc"), &failure);
        if (failure)
            log_warning("template sha256:%s cannot be used: %s", json_get_text(row, "digest"),
                        failure->text);
    }
    return true;
}

/* With the lock. */
static const Template *count_holds(Library *library, const Template *template, int change)
{
    int64_t holds = template ? json_get_int(library->holds, template->digest) + change : 0;

    if (holds)
        json_object_set_new(library->holds, template->digest, json_integer(holds));
    else if (template)
        json_object_del(library->holds, template->digest);
    return template;
}

/* With the lock. */
static const Template *hold(Service *service, const char *digest, Error **err)
{
    return count_holds(service->library,
                       template_by_digest(service->runtime->config.catalog, digest, err), 1);
}

const Template *library_hold(Service *service, const char *digest, Error **err)
{
    LOCK_SCOPE(&service->library->lock);
    return hold(service, digest, err);
}

void library_release(Service *service, const Template *template)
{
    LOCK_SCOPE(&service->library->lock);
    count_holds(service->library, template, -1);
}

static bool refuse(Service *service, Id org_id, const TemplateReference *reference, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(service->db, err,
                 "SELECT digest FROM template_releases WHERE org_id = ? AND name = ? LIMIT 1",
                 DB_ID(org_id), DB_TEXT(reference->name));

    if (json_array_size(rows))
        return template_refuse_release(reference, err);
    return rows && error_set(err, ERR_NOT_FOUND, "there is no template named %s", reference->name);
}

const Template *library_resolve(Service *service, Id org_id, const TemplateReference *reference,
                                Error **err)
{
    LOCK_SCOPE(&service->library->lock);

    if (library_is_builtin(reference->name))
        return count_holds(service->library,
                           template_resolve(service->runtime->config.catalog, reference, err), 1);

    AUTO_FREE char *pattern =
        xasprintf("%s%%", text_equal(reference->algorithm, "sha256") ? reference->digest : "-");
    AUTO_JSON json_t *rows =
        *reference->digest
            ? db_query(service->db, err,
                       "SELECT digest FROM template_releases WHERE org_id = ? AND name = ? "
                       "AND digest LIKE ? ORDER BY created_at",
                       DB_ID(org_id), DB_TEXT(reference->name), DB_TEXT(pattern))
            : db_query(service->db, err,
                       "SELECT digest FROM template_tags WHERE org_id = ? AND name = ? AND tag = ?",
                       DB_ID(org_id), DB_TEXT(reference->name), DB_TEXT(reference->tag));
    if (json_array_size(rows))
        return hold(service, json_get_text(json_array_get(rows, 0), "digest"), err);
    if (rows)
        refuse(service, org_id, reference, err);
    return NULL;
}

int library_make_file(Service *service, Id *name, Error **err)
{
    int dir = service->library->images_dir;
    Id id = id_new();
    int file = file_open(dir, id.text, O_RDWR | O_CREAT | O_EXCL, err);

    if (name && file >= 0)
        *name = id;
    else
        unlinkat(dir, id.text, 0);
    return file;
}

static bool record_locally(Service *service, const char *digest, const char *image,
                           const json_t *manifest, Error **err)
{
    /* It matters only once something names it, and that commit is durable. */
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_LAZY, err);

    return transaction &&
           db_run(
               service->db, err,
               "INSERT INTO templates (digest, image, doc) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
               DB_TEXT(digest), DB_TEXT(image), DB_JSON(manifest)) &&
           db_commit(&transaction, err);
}

/* With the lock. */
static const Template *add(Service *service, json_t *manifest, const char *image, int64_t size,
                           Error **err)
{
    json_object_set_new(manifest, "image", json_string(image));
    json_object_set_new(manifest, "size", json_integer(size));
    json_object_set_new(manifest, "format", json_integer(MANIFEST_FORMAT));
    Digest digest = manifest_digest(manifest);

    return (service->vault ? sharing_record : record_locally)(service, digest.hex, image, manifest,
                                                              err)
               ? count_holds(service->library, library_load(service, manifest, err), 1)
               : NULL;
}

const Template *library_add_image(Service *service, int file, Id name, json_t *manifest,
                                  Error **err)
{
    int dir = service->library->images_dir;
    struct stat status;
    Digest digest;

    /* The disk writes while the processor hashes. */
    sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
    if (!digest_of_file(file, &digest, err) ||
        (service->vault && !vault_store_image(service, digest.hex, file, err)))
        return NULL;
    AUTO_FREE char *final_name = image_file_name(&digest);
    bool is_durable = fstat(file, &status) == 0 && fchmod(file, 0444) == 0 && fsync(file) == 0;
    LOCK_SCOPE(&service->library->lock);
    if (is_durable && renameat(dir, name.text, dir, final_name) == 0 && fsync(dir) == 0)
        return add(service, manifest, digest.hex, status.st_size, err);
    error_fill_errno(err, "store the image");
    return NULL;
}

int64_t library_image_size(const Template *template)
{
    AUTO_CLOSE int image = template_copy_image(template);
    struct stat status;

    if (image >= 0 && fstat(image, &status) == 0)
        return status.st_size;
    return json_get_int(template->manifest, template_is_builtin(template) ? BUILTIN_SIZE : "size");
}

const Template *library_derive(Service *service, const Template *base, json_t *manifest,
                               Error **err)
{
    if (!library_publish(service, base, err))
        return NULL;
    LOCK_SCOPE(&service->library->lock);
    return add(service, manifest, template_image_digest(base), library_image_size(base), err);
}

const Template *library_recall(Service *service, Id org_id, const char *key)
{
    LOCK_SCOPE(&service->library->lock);
    AUTO_JSON json_t *row =
        db_row(service->db, NULL, "SELECT digest FROM template_cache WHERE org_id = ? AND key = ?",
               DB_ID(org_id), DB_TEXT(key));

    return row ? hold(service, json_get_text(row, "digest"), NULL) : NULL;
}

bool library_remember(Service *service, Id org_id, const char *key, const Template *template,
                      Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction =
        library_publish(service, template, err) ? db_begin(service->db, DB_LAZY, err) : NULL;

    return transaction &&
           db_run(service->db, err,
                  "INSERT INTO template_cache (org_id, key, digest, created_at) VALUES (?1, ?2, "
                  "?3, ?4) "
                  "ON CONFLICT (org_id, key) DO UPDATE SET digest = ?3, created_at = ?4",
                  DB_ID(org_id), DB_TEXT(key), DB_TEXT(template->digest), DB_INT(clock_wall())) &&
           charge_images(service, org_id, CHARGE_WITHIN, err) && db_commit(&transaction, err);
}
