/* Freeing what no name, sandbox, snapshot or build needs any more. */
#include <sys/stat.h>

#include "base/log.h"
#include "sandbox/build/inside.h"
#include "sandbox/quota/inside.h"
#include "sandbox/snapshots.h"
#include "template/image.h"

#define CACHE_LIFETIME (14 * DAY)

#define UNUSED_IN(table, rows)                                                                     \
    " AND NOT EXISTS (SELECT 1 FROM " table " WHERE " rows "template_digest = t.digest)"           \
    " AND NOT EXISTS (SELECT 1 FROM " table " s WHERE " rows "template_digest IS NULL AND "        \
    "s.doc LIKE '%' || t.digest || '%')"
#define WHERE_UNUSED                                                                               \
    " WHERE NOT EXISTS (SELECT 1 FROM template_releases r WHERE r.digest = t.digest)"              \
    " AND NOT EXISTS (SELECT 1 FROM template_cache c WHERE c.digest = t.digest)" UNUSED_IN(        \
        "sandboxes", "deleted_at = 0 AND ") UNUSED_IN("snapshots", "")

bool library_is_used(Service *service, const char *digest, bool *is_used, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(service->db, err, "SELECT digest FROM (SELECT ? AS digest) t" WHERE_UNUSED,
                 DB_TEXT(digest));

    *is_used = !json_array_size(rows);
    return rows != NULL;
}

/* A create from a snapshot that has just been deleted has its template in no record yet. */
static json_t *find_unused(Service *service, Error **err)
{
    LOCK_SCOPE(&service->pin_lock);

    if (json_object_size(service->snapshot_pins))
        return json_array();
    return db_query(service->db, err, "SELECT digest, image FROM templates t" WHERE_UNUSED);
}

/* The templates that this host needs the image for. */
static json_t *find_sharers(Service *service, const char *image, Error **err)
{
    if (!service->vault)
        return db_query(service->db, err, "SELECT digest FROM templates WHERE image = ? LIMIT 1",
                        DB_TEXT(image));
    return db_query(service->db, err,
                    "SELECT digest FROM templates JOIN template_claims USING (digest) "
                    "WHERE image = ? AND node_id = ? LIMIT 1",
                    DB_TEXT(image), DB_TEXT(service->node_id.text));
}

static int64_t remove_template(Service *service, const json_t *row, Error **err)
{
    TemplateCatalog *catalog = service->runtime->config.catalog;
    const char *digest = json_get_text(row, "digest");
    Digest image = { "" };
    struct stat status;

    if (service->vault
            ? !sharing_let_go(service, digest, err)
            : !db_run(service->db, err, "DELETE FROM templates WHERE digest = ?", DB_TEXT(digest)))
        return 0;
    if (!template_builtin(catalog, digest))
        shapes_retire(service->shapes, digest);
    template_catalog_drop(catalog, digest);

    digest_parse(json_get_text(row, "image"), &image);
    AUTO_FREE char *name = image_file_name(&image);
    AUTO_JSON json_t *sharers = find_sharers(service, image.hex, err);
    int dir = service->library->images_dir;
    return sharers && !json_array_size(sharers) && fstatat(dir, name, &status, 0) == 0 &&
                   unlinkat(dir, name, 0) == 0
               ? status.st_size
               : 0;
}

int64_t library_free_unused(Service *service)
{
    LOCK_SCOPE(&service->library->lock);
    AUTO_ERROR Error *failure = NULL;
    AUTO_JSON json_t *rows = find_unused(service, &failure);
    int64_t freed = 0;

    for (size_t i = 0; i < json_array_size(rows) && !failure; i++) {
        const json_t *row = json_array_get(rows, i);
        if (!json_object_get(service->library->holds, json_get_text(row, "digest")))
            freed += remove_template(service, row, &failure);
    }
    if (failure)
        log_warning("remove unused templates: %s", failure->text);
    return freed;
}

int64_t library_collect(Service *service)
{
    int64_t freed = library_free_unused(service);

    charge_all_images(service);
    return freed;
}

/* Of one organization, or with no id of all. Gives how many steps went, or -1. */
static int64_t drop_cache(Service *service, Id org_id, int64_t before, Error **err)
{
    AUTO_FREE char *labels = xasprintf("%s%%", org_id.text);
    AUTO_JSON json_t *rows = db_query(
        service->db, err, "SELECT id, doc FROM snapshots WHERE org_id = ? AND label LIKE ?",
        DB_ID(BUILDERS), DB_TEXT(labels));
    int64_t count = 0;

    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (json_get_int(json_object_get(row, "doc"), "created_at") >= before)
            continue;
        if (!snapshots_delete(service, json_get_id(row, "id"), err))
            return -1;
        count++;
    }
    return rows && db_run(service->db, err,
                          "DELETE FROM template_cache WHERE (?1 IS NULL OR org_id = ?1) AND "
                          "created_at < ?2",
                          DB_ID(org_id), DB_INT(before))
               ? count
               : -1;
}

void library_tidy(Service *service)
{
    AUTO_ERROR Error *failure = NULL;

    if (!builds_count_open(service, (Id){ 0 }) &&
        drop_cache(service, (Id){ 0 }, clock_wall() - CACHE_LIFETIME, &failure) < 0)
        log_warning("drop old steps of builds: %s", failure->text);
    if (!sharing_renew(service, &failure))
        log_warning("renew this node's claims on templates: %s", failure->text);
    library_collect(service);
}

json_t *templates_prune(Service *service, Id org_id, Error **err)
{
    if (builds_count_open(service, org_id)) {
        error_fill(err, ERR_CONFLICT, "a build is under way, and may need what would be pruned");
        return NULL;
    }
    int64_t steps = drop_cache(service, org_id, clock_wall(), err);
    int64_t releases =
        steps < 0
            ? -1
            : db_change(service->db, err,
                        "DELETE FROM template_releases WHERE org_id = ?1 AND (name, digest) NOT IN "
                        "(SELECT name, digest FROM template_tags WHERE org_id = ?1)",
                        DB_ID(org_id));
    return releases < 0 || !news_announce(service, true, err)
               ? NULL
               : json_pack("{sI sI sI}", "releases", (json_int_t)releases, "cached_steps",
                           (json_int_t)steps, "freed_bytes", (json_int_t)library_collect(service));
}
