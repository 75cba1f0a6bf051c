/* The templates that come and go while a server runs. */
#include <fcntl.h>
#include <string.h>

#include "base/thread.h"
#include "template/catalog.h"
#include "template/manifest.h"

struct Added {
    Template template;
    int64_t dropped_at;
    Added *next; /* among the dropped */
};

/* Guards the catalog's added and dropped templates, and their images. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* With the lock. */
static Added *find(const TemplateCatalog *catalog, const char *digest)
{
    const json_t *address = digest ? json_object_get(catalog->added, digest) : NULL;
    void *added = NULL;

    if (address)
        memcpy(&added, json_string_value(address), sizeof added);
    return added;
}

bool template_is_builtin(const Template *template)
{
    return !json_get_text(template->manifest, "image");
}

const char *template_image_digest(const Template *template)
{
    return json_get_text(template->manifest, "image") ?: template->digest;
}

void template_catalog_supply(TemplateCatalog *catalog, TemplateSupply supply)
{
    catalog->supply = supply;
}

const Template *template_catalog_add(TemplateCatalog *catalog, json_t *manifest, int image)
{
    AUTO_CLOSE int given = image;
    bool is_builtin = template_is_builtin(&(Template){ .manifest = manifest });
    const json_t *config = is_builtin ? manifest : json_object_get(manifest, "config");
    Digest digest = manifest_digest(manifest);

    if (is_builtin)
        digest_parse(json_get_text(manifest, "digest"), &digest);
    LOCK_SCOPE(&lock);
    Added *added = find(catalog, digest.hex);
    if (!added) {
        added = xcalloc(1, sizeof *added);
        added->template = (Template){ .image = -1,
                                      .user = json_get_text(config, "user"),
                                      .env = json_object_get(config, "env"),
                                      .workdir = json_get_text(config, "workdir"),
                                      .manifest = json_incref(manifest) };
        text_copy(added->template.digest, DIGEST_HEX_SIZE, digest.hex);
        json_object_set_new(catalog->added, digest.hex,
                            json_stringn_nocheck((const char *)&added, sizeof(void *)));
    }
    if (added->template.image < 0)
        added->template.image = fd_take(&given);
    return &added->template;
}

/* With the lock. */
static void free_dropped(TemplateCatalog *catalog, int64_t until)
{
    Added **place = &catalog->dropped;

    while (*place && (*place)->dropped_at > until)
        place = &(*place)->next;
    while (*place) {
        AUTO_FREE Added *added = *place;
        *place = added->next;
        json_decref(added->template.manifest);
    }
}

void template_catalog_drop(TemplateCatalog *catalog, const char *digest)
{
    LOCK_SCOPE(&lock);
    Added *added = find(catalog, digest);

    if (!added)
        return;
    json_object_del(catalog->added, added->template.digest);
    fd_close(&added->template.image);
    added->dropped_at = clock_monotonic();
    added->next = catalog->dropped;
    catalog->dropped = added;
    free_dropped(catalog, added->dropped_at - (catalog->supply.recall ? DAY : 0));
}

void catalog_free_added(TemplateCatalog *catalog)
{
    for (void *first; (first = json_object_iter(catalog->added));)
        template_catalog_drop(catalog, json_object_iter_key(first));
    json_decref(catalog->added);
    LOCK_SCOPE(&lock);
    free_dropped(catalog, NO_DEADLINE);
}

static const Template *find_here(const TemplateCatalog *catalog, const char *digest)
{
    const Template *builtin = template_builtin(catalog, digest);

    if (builtin)
        return builtin;
    LOCK_SCOPE(&lock);
    const Added *added = find(catalog, digest);
    return added ? &added->template : NULL;
}

const Template *template_by_digest(const TemplateCatalog *catalog, const char *digest, Error **err)
{
    const Template *template = find_here(catalog, digest);

    if (template)
        return template;
    if (digest && catalog->supply.recall)
        return catalog->supply.recall(catalog->supply.context, digest, err);
    error_fill(err, ERR_PRECONDITION, "the template image sha256:%s is no longer on this host",
               digest);
    error_add_detail(err, "reason", "template_release_not_found");
    return NULL;
}

int template_copy_image(const Template *template)
{
    LOCK_SCOPE(&lock);
    return template->image < 0 ? -1 : fcntl(template->image, F_DUPFD_CLOEXEC, 0);
}

static void keep_image(TemplateCatalog *catalog, const char *digest, int image)
{
    LOCK_SCOPE(&lock);
    Added *added = find(catalog, digest);

    if (added && added->template.image < 0)
        added->template.image = fcntl(image, F_DUPFD_CLOEXEC, 0);
}

int template_open_image(TemplateCatalog *catalog, const char *digest, Error **err)
{
    const Template *template = template_by_digest(catalog, digest, err);
    int image = template ? template_copy_image(template) : -1;

    if (!template || image >= 0)
        return image;
    if (!catalog->supply.fetch) {
        error_fill_errno(err, "open the template's image");
        return -1;
    }
    image = catalog->supply.fetch(catalog->supply.context, template, err);
    if (image >= 0)
        keep_image(catalog, digest, image);
    return image;
}

bool template_fetch(TemplateCatalog *catalog, const char *digest, Error **err)
{
    AUTO_CLOSE int image = template_open_image(catalog, digest, err);
    return image >= 0;
}

json_t *template_catalog_digests(const TemplateCatalog *catalog)
{
    json_t *digests = json_array();
    const char *digest;
    const json_t *address;

    for (const Release *release = catalog->releases; release; release = release->next)
        json_array_append_new(digests, json_string(release->template.digest));
    LOCK_SCOPE(&lock);
    json_object_foreach (catalog->added, digest, address) {
        if (find(catalog, digest)->template.image >= 0)
            json_array_append_new(digests, json_string(digest));
    }
    return digests;
}
