/* Templates by their digests: their images and manifests, and who holds them. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "sandbox/quota/inside.h"
#include "sandbox/templates/inside.h"
#include "template/image.h"

bool library_is_builtin(const char *name)
{
    return name_index(builtin_templates, name) >= 0;
}

/* A template that only changes a built-in one's settings shares its image. */
static const Template *load(Service *service, json_t *manifest, Error **err)
{
    TemplateCatalog *catalog = service->runtime->config.catalog;
    Digest digest = { "" };

    if (json_get_int(manifest, "format") > MANIFEST_FORMAT) {
        error_fill(err, ERR_PRECONDITION, "a later version of Berth made it");
        return NULL;
    }
    digest_parse(json_get_text(manifest, "image"), &digest);
    const Template *builtin = template_by_digest(catalog, digest.hex, NULL);
    AUTO_FREE char *name = image_file_name(&digest);
    int image = builtin ? fcntl(builtin->image, F_DUPFD_CLOEXEC, 0)
                        : openat(service->library->images_dir, name, O_RDONLY | O_CLOEXEC);
    if (image >= 0)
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
            unlinkat(library->images_dir, *name, 0);
    }
    return names != NULL;
}

bool library_open(Service *service, Error **err)
{
    Library *library = service->library = xcalloc(1, sizeof *library);
    AUTO_JSON json_t *rows = db_query(service->db, err, "SELECT digest, image, doc FROM templates");

    *library = (Library){
        .images_dir = rows ? dir_make(service->data_dir, "images", 0700, err) : -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .holds = json_object(),
        .pools_change_lock = PTHREAD_MUTEX_INITIALIZER,
        .pools_lock = PTHREAD_RWLOCK_INITIALIZER,
    };
    for (size_t i = 0; library->images_dir >= 0 && i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        AUTO_ERROR Error *failure = NULL;
        /* One lost image must not keep the other sandboxes from starting. */
        load(service, json_object_get(row, "doc"), &failure);
        if (failure)
            log_warning("template sha256:%s cannot be used: %s", json_get_text(row, "digest"),
                        failure->text);
    }
    return library->images_dir >= 0 && sweep(library, rows, err);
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

/* With the lock. */
static const Template *add(Service *service, json_t *manifest, Error **err)
{
    json_object_set_new(manifest, "format", json_integer(MANIFEST_FORMAT));
    Digest digest = manifest_digest(manifest);

    /* It matters only once something names it, and that commit is durable. */
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_LAZY, err);
    if (!transaction ||
        !db_run(
            service->db, err,
            "INSERT INTO templates (digest, image, doc) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            DB_TEXT(digest.hex), DB_TEXT(json_get_text(manifest, "image")), DB_JSON(manifest)) ||
        !db_commit(&transaction, err))
        return NULL;
    return count_holds(service->library, load(service, manifest, err), 1);
}

static bool describe_image(json_t *manifest, const char *digest, int image, Error **err)
{
    struct stat status;

    if (fstat(image, &status) < 0)
        return error_errno(err, "inspect the image");
    json_object_set_new(manifest, "image", json_string(digest));
    json_object_set_new(manifest, "size", json_integer(status.st_size));
    return true;
}

const Template *library_add_image(Service *service, int file, Id name, json_t *manifest,
                                  Error **err)
{
    int dir = service->library->images_dir;
    Digest digest;

    /* The disk writes while the processor hashes. */
    sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
    if (!digest_of_file(file, &digest, err) || !describe_image(manifest, digest.hex, file, err))
        return NULL;
    AUTO_FREE char *final_name = image_file_name(&digest);
    bool is_durable = fchmod(file, 0444) == 0 && fsync(file) == 0;
    LOCK_SCOPE(&service->library->lock);
    if (is_durable && renameat(dir, name.text, dir, final_name) == 0 && fsync(dir) == 0)
        return add(service, manifest, err);
    error_fill_errno(err, "store the image");
    return NULL;
}

const Template *library_derive(Service *service, const Template *base, json_t *manifest,
                               Error **err)
{
    const char *image = json_get_text(base->manifest, "image");
    LOCK_SCOPE(&service->library->lock);

    return describe_image(manifest, image ? image : base->digest, base->image, err)
               ? add(service, manifest, err)
               : NULL;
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
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_LAZY, err);

    return transaction &&
           db_run(service->db, err,
                  "INSERT INTO template_cache (org_id, key, digest, created_at) VALUES (?1, ?2, "
                  "?3, ?4) "
                  "ON CONFLICT (org_id, key) DO UPDATE SET digest = ?3, created_at = ?4",
                  DB_ID(org_id), DB_TEXT(key), DB_TEXT(template->digest), DB_INT(clock_wall())) &&
           charge_images(service, org_id, CHARGE_WITHIN, err) && db_commit(&transaction, err);
}
