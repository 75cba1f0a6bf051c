/* The names of templates. */
#include <string.h>
#include <sys/stat.h>

#include "sandbox/quota/inside.h"
#include "sandbox/templates/inside.h"
#include "template/image.h"

#define OF_NAME "WHERE org_id = ?1 AND name = ?2 "

static const Template *builtin(const Service *service, const char *name, Error **err)
{
    TemplateReference latest = { .tag = "latest" };

    text_copy(latest.name, sizeof latest.name, name);
    return template_resolve(service->runtime->config.catalog, &latest, err);
}

json_t *templates_names(Service *service, Id org_id, const char *after, size_t limit, Error **err)
{
    AUTO_JSON json_t *rows =
        db_query(service->db, err,
                 "SELECT DISTINCT name FROM template_releases WHERE org_id = ? "
                 "AND name > ? ORDER BY name LIMIT ?",
                 DB_ID(org_id), DB_TEXT(after), DB_INT((int64_t)limit));
    json_t *names = rows ? json_array() : NULL;

    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append(names, json_object_get(json_array_get(rows, i), "name"));
    for (const char *const *name = builtin_templates; names && *name; name++) {
        size_t place = 0;
        while (place < json_array_size(names) &&
               strcmp(json_string_value(json_array_get(names, place)), *name) < 0)
            place++;
        if (strcmp(*name, after) > 0 && builtin(service, *name, NULL)) {
            json_array_insert_new(names, place, json_string(*name));
            json_array_remove(names, limit);
        }
    }
    return names;
}

static void complete_row(Service *service, json_t *row)
{
    const Template *template = library_hold(service, json_get_text(row, "digest"), NULL);
    struct stat image;

    if (template) {
        json_object_update_new(
            row,
            json_pack("{sI sI so so so}", "size", (json_int_t)library_image_size(template),
                      "pooled", (json_int_t)tag_pools_count(service, template->digest), "manifest",
                      json_deep_copy(template->manifest), "config", config_of_template(template),
                      "shapes", shapes_describe(service->shapes, template->digest)));
    }
    /* Only a built-in one of this host has no row that says so. */
    if (template && !json_object_get(row, "created_at") && fstat(template->image, &image) == 0)
        json_object_set_new(row, "created_at", json_integer(image.st_mtime * SECOND));
    library_release(service, template);
}

static json_t *rows_of(Service *service, Id org_id, const char *name, Error **err)
{
    if (!library_is_builtin(name))
        return db_query(service->db, err,
                        "SELECT tag, digest, created_at, pool FROM template_releases "
                        "LEFT JOIN template_tags USING (org_id, name, digest) " OF_NAME
                        "ORDER BY created_at DESC, tag",
                        DB_ID(org_id), DB_TEXT(name));
    const Template *template = builtin(service, name, err);
    bool is_default = text_after(DEFAULT_TEMPLATE, image_recipe(name));
    return template ? json_pack("[{ss ss sI}]", "tag", "latest", "digest", template->digest, "pool",
                                (json_int_t)(is_default ? service->settings.pool_size : 0))
                    : NULL;
}

json_t *templates_describe(Service *service, Id org_id, const char *name, Error **err)
{
    AUTO_JSON json_t *rows = rows_of(service, org_id, name, err);

    if (rows && !json_array_size(rows)) {
        error_fill(err, ERR_NOT_FOUND, "there is no template named %s", name);
        return NULL;
    }
    for (size_t i = 0; i < json_array_size(rows); i++)
        complete_row(service, json_array_get(rows, i));
    return TAKE(rows);
}

json_t *templates_look_up(Service *service, Id org_id, const TemplateReference *reference,
                          Error **err)
{
    const Template *template = library_resolve(service, org_id, reference, err);
    json_t *found = template ? json_pack("{ss so so sb}", "digest", template->digest, "manifest",
                                         json_deep_copy(template->manifest), "config",
                                         config_of_template(template), "is_builtin",
                                         library_is_builtin(reference->name))
                             : NULL;

    library_release(service, template);
    return found;
}

static bool check_own(const TemplateReference *reference, Error **err)
{
    return !library_is_builtin(reference->name) ||
           error_set(err, ERR_CONFLICT, "%s is a built-in template, which cannot be changed",
                     reference->name);
}

bool templates_check_tag(const TemplateReference *tag, Error **err)
{
    if (*tag->digest)
        return error_set(err, ERR_INVALID, "a tag is NAME or NAME:TAG, without a digest");
    if (text_equal(tag->name, "scratch"))
        return error_set(err, ERR_INVALID, "the name scratch stands for an empty root");
    return check_own(tag, err);
}

static bool check_room(Db *db, Id org_id, Error **err)
{
    AUTO_JSON json_t *row =
        db_row(db, err,
               "SELECT (SELECT COUNT(*) FROM template_releases WHERE org_id = ?1) AS releases, "
               "COUNT(*) AS tags, SUM(pool) AS pooled FROM template_tags WHERE org_id = ?1",
               DB_ID(org_id));

    if (json_get_int(row, "releases") > RELEASES_PER_ORG_MAX ||
        json_get_int(row, "tags") > TAGS_PER_ORG_MAX)
        return error_set(err, ERR_PRECONDITION,
                         "an organization can have %d releases and %d tags; remove or prune some",
                         RELEASES_PER_ORG_MAX, TAGS_PER_ORG_MAX);
    return row &&
           (json_get_int(row, "pooled") <= POOLED_PER_ORG_MAX ||
            error_set(err, ERR_PRECONDITION, "an organization's pools can hold %d sandboxes in all",
                      POOLED_PER_ORG_MAX));
}

bool library_tag(Service *service, Id org_id, const TemplateReference *tag,
                 const Template *template, Error **err)
{
    Db *db = service->db;

    return db_run(db, err,
                  "INSERT INTO template_releases (org_id, name, digest, created_at) "
                  "VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                  DB_ID(org_id), DB_TEXT(tag->name), DB_TEXT(template->digest),
                  DB_INT(clock_wall())) &&
           db_run(db, err,
                  "INSERT INTO template_tags (org_id, name, tag, digest, pool) VALUES (?1, ?2, ?3, "
                  "?4, 0) "
                  "ON CONFLICT (org_id, name, tag) DO UPDATE SET digest = ?4",
                  DB_ID(org_id), DB_TEXT(tag->name), DB_TEXT(tag->tag),
                  DB_TEXT(template->digest)) &&
           check_room(db, org_id, err) && charge_images(service, org_id, CHARGE_WITHIN, err) &&
           news_announce(service, false, err);
}

static bool commit_tag(Service *service, Id org_id, const TemplateReference *tag,
                       const Template *template, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(service->db, DB_DURABLE, err);
    return transaction && library_tag(service, org_id, tag, template, err) &&
           db_commit(&transaction, err);
}

bool templates_tag(Service *service, Id org_id, const TemplateReference *source,
                   const TemplateReference *tag, Error **err)
{
    const Template *template =
        templates_check_tag(tag, err) ? library_resolve(service, org_id, source, err) : NULL;
    bool is_tagged = template && library_publish(service, template, err) &&
                     commit_tag(service, org_id, tag, template, err);

    library_release(service, template);
    tag_pools_update(service);
    return is_tagged;
}

/* How many rows went, or -1. A release takes its tags along. */
static int64_t delete_rows(Db *db, Id org_id, const TemplateReference *what, Error **err)
{
    AUTO_FREE char *pattern =
        xasprintf("%s%%", text_equal(what->algorithm, "blake3") ? "-" : what->digest);

    if (!*what->tag)
        return db_change(db, err, "DELETE FROM template_releases " OF_NAME "AND digest LIKE ?3",
                         DB_ID(org_id), DB_TEXT(what->name), DB_TEXT(pattern));
    AUTO_JSON json_t *rows =
        db_query(db, err, "DELETE FROM template_tags " OF_NAME "AND tag = ?3 RETURNING digest",
                 DB_ID(org_id), DB_TEXT(what->name), DB_TEXT(what->tag));
    return rows && db_run(db, err,
                          "DELETE FROM template_releases " OF_NAME "AND digest = ?3 AND NOT EXISTS "
                          "(SELECT 1 FROM template_tags " OF_NAME "AND digest = ?3)",
                          DB_ID(org_id), DB_TEXT(what->name),
                          DB_TEXT(json_get_text(json_array_get(rows, 0), "digest")))
               ? (int64_t)json_array_size(rows)
               : -1;
}

static bool check_found(int64_t changed, const TemplateReference *what, Error **err)
{
    if (changed == 0)
        error_fill(err, ERR_NOT_FOUND, "there is no template %s%s%s%s", what->name,
                   *what->tag      ? ":"
                   : *what->digest ? "@sha256:"
                                   : "",
                   what->tag, what->digest);
    return changed > 0;
}

bool templates_remove(Service *service, Id org_id, const TemplateReference *what, Error **err)
{
    AUTO_ROLLBACK DbTransaction *transaction =
        check_own(what, err) ? db_begin(service->db, DB_DURABLE, err) : NULL;

    if (!transaction || !check_found(delete_rows(service->db, org_id, what, err), what, err) ||
        !news_announce(service, true, err) || !db_commit(&transaction, err))
        return false;
    tag_pools_update(service);
    library_collect(service);
    return true;
}

bool templates_set_pool(Service *service, Id org_id, const TemplateReference *tag, int64_t size,
                        Error **err)
{
    Db *db = service->db;
    AUTO_ROLLBACK DbTransaction *transaction =
        check_own(tag, err) ? db_begin(db, DB_DURABLE, err) : NULL;

    if (!transaction ||
        !check_found(db_change(db, err,
                               "UPDATE template_tags SET pool = ?4 " OF_NAME "AND tag = ?3",
                               DB_ID(org_id), DB_TEXT(tag->name), DB_TEXT(tag->tag), DB_INT(size)),
                     tag, err) ||
        !check_room(db, org_id, err) || !news_announce(service, false, err) ||
        !db_commit(&transaction, err))
        return false;
    tag_pools_update(service);
    return true;
}
