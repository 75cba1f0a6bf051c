#include "base/log.h"
#include "sandbox/pool.h"
#include "sandbox/templates/inside.h"

struct TagPool {
    Pool *pool;
    const Template *template; /* held */
    TagPool *next;
};

/* Takes out those that `sizes` lacks, and from `sizes` those that exist. */
static TagPool *take_unwanted(Library *library, json_t *sizes)
{
    TagPool *unwanted = NULL;

    pthread_rwlock_wrlock(&library->pools_lock);
    for (TagPool **place = &library->pools, *each; (each = *place);) {
        int64_t size = json_get_int(sizes, each->template->digest);
        if (size) {
            pool_resize(each->pool, (size_t)size);
            json_object_del(sizes, each->template->digest);
            place = &each->next;
        } else {
            *place = each->next;
            each->next = unwanted;
            unwanted = each;
        }
    }
    pthread_rwlock_unlock(&library->pools_lock);
    return unwanted;
}

static bool add(Service *service, const char *digest, size_t size, Error **err)
{
    Library *library = service->library;
    const Template *template = library_hold(service, digest, err);

    if (!template)
        return false;
    Shape shape = defaults_shape(service, template, pool_shape(service->pool)->engine);
    TagPool *added = xcalloc(1, sizeof *added);
    pthread_rwlock_wrlock(&library->pools_lock);
    *added = (TagPool){ pool_new(service, &shape, size), template, library->pools };
    library->pools = added;
    pthread_rwlock_unlock(&library->pools_lock);
    return pool_start(added->pool, err);
}

/* By digest, since several tags may name one template. */
static json_t *wanted_sizes(Service *service, Error **err)
{
    AUTO_JSON json_t *rows = db_query(
        service->db, err,
        "SELECT digest, MAX(pool) AS size FROM template_tags WHERE pool > 0 GROUP BY digest");
    json_t *sizes = rows ? json_object() : NULL;

    for (size_t i = 0;
         i < json_array_size(rows) && service->settings.keeps_tag_pools && !service->stopping;
         i++) {
        const json_t *row = json_array_get(rows, i);
        json_object_set(sizes, json_get_text(row, "digest"), json_object_get(row, "size"));
    }
    return sizes;
}

void tag_pools_update(Service *service)
{
    LOCK_SCOPE(&service->library->pools_change_lock);
    AUTO_ERROR Error *failure = NULL;
    AUTO_JSON json_t *sizes = wanted_sizes(service, &failure);
    const char *digest;
    const json_t *size;

    for (TagPool *unwanted = sizes ? take_unwanted(service->library, sizes) : NULL; unwanted;) {
        AUTO_FREE TagPool *each = unwanted;
        unwanted = each->next;
        pool_stop(each->pool);
        pool_free(each->pool);
        library_release(service, each->template);
    }
    json_object_foreach (sizes, digest, size)
        add(service, digest, (size_t)json_integer_value(size), &failure);
    if (failure)
        log_warning("a template's pool: %s", failure->text);
    news_follow(service);
}

size_t tag_pools_count(Service *service, const char *digest)
{
    Library *library = service->library;
    size_t count = text_equal(pool_shape(service->pool)->template->digest, digest)
                       ? pool_count(service->pool)
                       : 0;

    pthread_rwlock_rdlock(&library->pools_lock);
    for (const TagPool *each = library->pools; each; each = each->next)
        count += text_equal(each->template->digest, digest) ? pool_count(each->pool) : 0;
    pthread_rwlock_unlock(&library->pools_lock);
    return count;
}

Machine *pools_take(Service *service, const Shape *shape)
{
    Library *library = service->library;
    Machine *machine = pool_take(service->pool, shape);

    pthread_rwlock_rdlock(&library->pools_lock);
    for (const TagPool *each = library->pools; each && !machine; each = each->next)
        machine = pool_take(each->pool, shape);
    pthread_rwlock_unlock(&library->pools_lock);
    return machine;
}

bool pools_drain(Service *service)
{
    Library *library = service->library;
    bool had_any = pool_drain(service->pool);

    pthread_rwlock_rdlock(&library->pools_lock);
    for (const TagPool *each = library->pools; each; each = each->next)
        had_any |= pool_drain(each->pool);
    pthread_rwlock_unlock(&library->pools_lock);
    return had_any;
}
