/* Templates in a cluster. A node learns of one when it first looks it up, and fetches its image
 * when a machine first needs it. It has a row in template_claims for each that it has learnt of,
 * and gives that up by the rules of a single host. The record goes after the last claim.
 *
 * A built-in template gets a record once something that other nodes can see depends on it. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "sandbox/templates/inside.h"
#include "sandbox/vault/inside.h"
#include "template/image.h"

/* After this long, a node that has not renewed its claims is not waited for. */
#define CLAIM_LIFETIME DAY

static DbTransaction *begin(Service *service, int64_t *now, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);

    return transaction && db_lock(service->db, "templates", err) && db_clock(service->db, now, err)
               ? TAKE(transaction)
               : NULL;
}

static bool claim(Service *service, const char *digest, int64_t now, Error **err)
{
    return db_run(service->db, err,
                  "INSERT INTO template_claims (digest, node_id, renewed_at) SELECT digest, ?2, ?3 "
                  "FROM templates WHERE digest = ?1 ON CONFLICT DO NOTHING",
                  DB_TEXT(digest), DB_TEXT(service->node_id.text), DB_INT(now));
}

static const Template *recall(void *context, const char *digest, Error **err)
{
    Service *service = context;
    int64_t now;
    AUTO_ROLLBACK DbTransaction *transaction = begin(service, &now, err);
    AUTO_JSON json_t *rows =
        transaction && claim(service, digest, now, err)
            ? db_query(service->db, err, "SELECT doc FROM templates WHERE digest = ?",
                       DB_TEXT(digest))
            : NULL;

    if (!rows || !db_commit(&transaction, err))
        return NULL;
    if (json_array_size(rows))
        return library_load(service, json_object_get(json_array_get(rows, 0), "doc"), err);
    error_fill(err, ERR_PRECONDITION, "the template image sha256:%s is not in this cluster",
               digest);
    error_add_detail(err, "reason", "template_release_not_found");
    return NULL;
}

static int fetch(void *context, const Template *template, Error **err)
{
    Service *service = context;
    int dir = service->library->images_dir;
    Digest image = { "" };

    digest_parse(template_image_digest(template), &image);
    AUTO_FREE char *name = image_file_name(&image);
    return vault_fetch_image(service, &image, dir, err) ? file_open(dir, name, O_RDONLY, err) : -1;
}

bool sharing_open(Service *service, const json_t *rows, Error **err)
{
    TemplateCatalog *catalog = service->runtime->config.catalog;
    AUTO_JSON json_t *claims =
        db_query(service->db, err, "SELECT digest FROM template_claims WHERE node_id = ?",
                 DB_TEXT(service->node_id.text));

    template_catalog_supply(catalog, (TemplateSupply){ recall, fetch, service });
    for (size_t i = 0; i < json_array_size(claims); i++)
        template_by_digest(catalog, json_get_text(json_array_get(claims, i), "digest"), NULL);
    /* Images without a claim are those of a single host that has become a node. */
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        Digest image = { "" };

        digest_parse(json_get_text(row, "image"), &image);
        AUTO_FREE char *name = image_file_name(&image);
        if (file_exists(service->library->images_dir, name))
            template_by_digest(catalog, json_get_text(row, "digest"), NULL);
    }
    return claims != NULL;
}

bool sharing_record(Service *service, const char *digest, const char *image, const json_t *manifest,
                    Error **err)
{
    int64_t now;
    AUTO_ROLLBACK DbTransaction *transaction = begin(service, &now, err);

    return transaction &&
           db_run(service->db, err,
                  "INSERT INTO templates (digest, image, doc) VALUES (?, ?, ?) ON CONFLICT DO "
                  "NOTHING",
                  DB_TEXT(digest), DB_TEXT(image), DB_JSON(manifest)) &&
           claim(service, digest, now, err) &&
           blob_hold(service->vault->store, digest, image_bundle_of(image).text, err) &&
           db_commit(&transaction, err);
}

bool library_publish(Service *service, const Template *template, Error **err)
{
    if (!service->vault)
        return true;
    const char *image = template_image_digest(template);
    AUTO_JSON json_t *manifest = json_copy(template->manifest);
    AUTO_CLOSE int file = template_copy_image(template);
    struct stat status;

    /* An image that is not here came to be known through the object store. */
    if (file >= 0 && !vault_store_image(service, image, file, err))
        return false;
    if (template_is_builtin(template) && file >= 0 && fstat(file, &status) == 0)
        json_object_set_new(manifest, BUILTIN_SIZE, json_integer(status.st_size));
    return sharing_record(service, template->digest, image, manifest, err);
}

bool library_store_all(Service *service, Error **err)
{
    if (!service->vault)
        return true;
    TemplateCatalog *catalog = service->runtime->config.catalog;
    AUTO_JSON json_t *digests = template_catalog_digests(catalog);
    AUTO_JSON json_t *rows = db_query(service->db, err, "SELECT digest FROM templates");
    bool is_stored = rows != NULL;

    /* Those that share a built-in image are not loaded yet. */
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append(digests, json_object_get(json_array_get(rows, i), "digest"));
    for (size_t i = 0; is_stored && i < json_array_size(digests); i++) {
        const char *digest = json_string_value(json_array_get(digests, i));
        bool is_used = true;

        if (template_builtin(catalog, digest) && !library_is_used(service, digest, &is_used, err))
            return false;
        const Template *template = is_used ? library_hold(service, digest, err) : NULL;
        is_stored = !is_used || (template && library_publish(service, template, err)) ||
                    error_wrap(err, "template sha256:%.12s", digest);
        library_release(service, template);
    }
    return is_stored;
}

json_t *library_local_digests(Service *service)
{
    return template_catalog_digests(service->runtime->config.catalog);
}

bool sharing_let_go(Service *service, const char *digest, Error **err)
{
    Db *db = service->db;
    int64_t now;
    bool is_used = true;
    AUTO_ROLLBACK DbTransaction *transaction = begin(service, &now, err);

    /* Its use is looked at last: a node keeps its claim until its use of it is on record. */
    AUTO_JSON json_t *others =
        transaction && db_run(db, err,
                              "DELETE FROM template_claims WHERE digest = ? AND (node_id = ? OR "
                              "renewed_at < ?)",
                              DB_TEXT(digest), DB_TEXT(service->node_id.text),
                              DB_INT(now - CLAIM_LIFETIME))
            ? db_query(db, err, "SELECT node_id FROM template_claims WHERE digest = ? LIMIT 1",
                       DB_TEXT(digest))
            : NULL;
    if (!others || (!json_array_size(others) && !library_is_used(service, digest, &is_used, err)))
        return false;
    return (is_used ||
            (db_run(db, err, "DELETE FROM templates WHERE digest = ?", DB_TEXT(digest)) &&
             blob_release(service->vault->store, digest, err))) &&
           db_commit(&transaction, err);
}

bool sharing_renew(Service *service, Error **err)
{
    int64_t now;

    return !service->vault ||
           (db_clock(service->db, &now, err) &&
            db_run(service->db, err,
                   "UPDATE template_claims SET renewed_at = ? WHERE node_id = ? AND renewed_at < ?",
                   DB_INT(now), DB_TEXT(service->node_id.text), DB_INT(now - HOUR)));
}

bool library_forget_node(Service *service, Id node_id, Error **err)
{
    return db_run(service->db, err, "DELETE FROM template_claims WHERE node_id = ?",
                  DB_ID(node_id)) &&
           db_run(service->db, err, "DELETE FROM shapes WHERE node_id = ?", DB_ID(node_id));
}
