#include "template/catalog.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/embed.h"
#include "base/file.h"
#include "base/log.h"
#include "base/members.h"
#include "base/thread.h"
#include "template/image.h"
#include "template/initramfs.h"
#include "template/kernel.h"

extern const EmbeddedFile agent_files[];

static pthread_mutex_t releases_lock = PTHREAD_MUTEX_INITIALIZER;

static bool open_kernel(const Cache *cache, GuestKernel *kernel, Error **err)
{
    Digest digest;
    Digest key;
    AUTO_CLOSE int dir = kernel_open(cache, &digest, err);

    if (dir < 0 || (kernel->kernel = file_open(dir, "vmlinux", O_RDONLY, err)) < 0 ||
        (kernel->initramfs = initramfs_open(cache, dir, &digest, template_agent(), &key, err)) < 0)
        return false;
    text_copy(kernel->digest, sizeof kernel->digest, key.hex);
    return true;
}

static void add_release(TemplateCatalog *catalog, json_t *manifest, int image, bool latest)
{
    Release *release = xcalloc(1, sizeof *release);

    *release = (Release){
        .template = { .image = image,
                      .user = json_get_text(manifest, "user"),
                      .env = json_object_get(manifest, "env"),
                      .manifest = json_incref(manifest) },
        .latest = latest,
        .next = catalog->releases,
    };
    text_copy(release->template.digest, DIGEST_HEX_SIZE, json_get_text(manifest, "digest"));
    catalog->releases = release;
}

/* Where no link can be made, the manifest alone still finds the image in the cache. */
static bool pin(const Cache *cache, int pins, const json_t *manifest, const Digest *digest,
                Error **err)
{
    AUTO_FREE char *image = image_file_name(digest);
    AUTO_FREE char *file = xasprintf("%s.json", digest->hex);

    if (linkat(cache->images, image, pins, image, 0) < 0 && errno != EEXIST)
        log_debug("template image %s stays in the cache alone: %m", digest->hex);
    return file_exists(pins, file) || json_file_write(pins, file, manifest, 0444, err) ||
           error_wrap(err, "pin a template");
}

static bool add_builtin(TemplateCatalog *catalog, const Cache *cache, int pins, const char *name,
                        Error **err)
{
    AUTO_FREE char *file = image_manifest_name(name);
    Digest digest;

    if (!text_equal(name, image_recipe(name)) || !file_exists(cache->templates, file))
        return true;
    AUTO_JSON json_t *manifest = manifest_read(cache->templates, file, &digest, err);
    AUTO_FREE char *image_name = manifest ? image_file_name(&digest) : NULL;
    int image = manifest ? file_open(cache->images, image_name, O_RDONLY, err) : -1;
    if (image < 0)
        return error_wrap(err, "template %s in %s", name, cache->path);
    add_release(catalog, manifest, image, true);
    return pins < 0 || pin(cache, pins, manifest, &digest, err);
}

static bool add_pinned(TemplateCatalog *catalog, const Cache *cache, int pins, const char *file,
                       Error **err)
{
    Digest digest;
    AUTO_JSON json_t *manifest = manifest_read(pins, file, &digest, err);

    if (!manifest)
        return false;
    if (template_builtin(catalog, digest.hex))
        return true;
    AUTO_FREE char *name = image_file_name(&digest);
    int image = file_open(file_exists(pins, name) ? pins : cache->images, name, O_RDONLY, err);
    if (image >= 0)
        add_release(catalog, manifest, image, false);
    return image >= 0;
}

static bool add_pins(TemplateCatalog *catalog, const Cache *cache, int pins, Error **err)
{
    AUTO_NAMES char **files = dir_list(pins, ".", err);

    for (char **file = files; file && *file; file++) {
        AUTO_ERROR Error *failure = NULL;
        /* One lost image must not keep the other sandboxes from starting. */
        if (text_equal(strchr(*file, '.'), ".json") &&
            !add_pinned(catalog, cache, pins, *file, &failure))
            log_warning("a pinned template cannot be used: %s", failure->text);
    }
    return files != NULL;
}

/* One that was built while a server ran has no pin, and an upgrade may have changed its recipe. */
static void add_earlier_builds(TemplateCatalog *catalog)
{
    const Cache *cache = catalog->cache;
    AUTO_NAMES char **files = dir_list(cache->templates, ".", NULL);

    for (char **file = files; file && *file; file++) {
        if (!text_after(*file, "seed-"))
            add_pinned(catalog, cache, cache->templates, *file, NULL);
    }
}

TemplateCatalog *template_catalog_open(const char *cache_dir, int pins, Error **err)
{
    Cache *cache = cache_open(cache_dir, err);
    TemplateCatalog *catalog = xcalloc(1, sizeof *catalog);
    catalog->kernel = (GuestKernel){ .kernel = -1, .initramfs = -1 };
    catalog->cache = cache;
    catalog->added = json_object();

    bool done = cache && open_kernel(cache, &catalog->kernel, err);
    for (const char *const *name = builtin_templates; done && *name; name++)
        done = add_builtin(catalog, cache, pins, *name, err);
    if (done && (pins < 0 || add_pins(catalog, cache, pins, err))) {
        add_earlier_builds(catalog);
        return catalog;
    }
    template_catalog_free(catalog);
    return NULL;
}

void template_catalog_free(TemplateCatalog *catalog)
{
    if (!catalog)
        return;
    while (catalog->releases) {
        Release *release = catalog->releases;
        catalog->releases = release->next;
        close(release->template.image);
        json_decref(release->template.manifest);
        free(release);
    }
    catalog_free_added(catalog);
    cache_close(&catalog->cache);
    fd_close(&catalog->kernel.kernel);
    fd_close(&catalog->kernel.initramfs);
    free(catalog);
}

bool template_refuse_release(const TemplateReference *reference, Error **err)
{
    if (*reference->digest)
        error_fill(err, ERR_PRECONDITION, "the template %s has no release with the digest %s:%s",
                   reference->name, reference->algorithm, reference->digest);
    else
        error_fill(err, ERR_PRECONDITION, "the template %s has no release tagged %s",
                   reference->name, reference->tag);
    return error_detail(err, "reason", "template_release_not_found");
}

static bool release_matches(const Release *release, const TemplateReference *reference)
{
    if (*reference->digest)
        return text_equal(reference->algorithm, "sha256") &&
               text_after(release->template.digest, reference->digest);
    return release->latest && text_equal(reference->tag, "latest");
}

static const Template *find_release(const TemplateCatalog *catalog, const char *recipe,
                                    const TemplateReference *reference)
{
    for (const Release *release = catalog->releases; release; release = release->next) {
        if (text_equal(json_get_text(release->template.manifest, "name"), recipe) &&
            release_matches(release, reference))
            return &release->template;
    }
    return NULL;
}

/* It may have been built since the catalog was opened. */
static bool check_built(TemplateCatalog *catalog, const char *recipe, Error **err)
{
    const TemplateReference latest = { .tag = "latest" };
    LOCK_SCOPE(&releases_lock);

    if (!find_release(catalog, recipe, &latest) &&
        !add_builtin(catalog, catalog->cache, -1, recipe, err))
        return false;
    return find_release(catalog, recipe, &latest) ||
           error_set(err, ERR_NOT_FOUND,
                     "the template %s is not built yet; on the server's host, run: berth init %s",
                     recipe, recipe);
}

const Template *template_resolve(TemplateCatalog *catalog, const TemplateReference *reference,
                                 Error **err)
{
    const char *recipe = image_recipe(reference->name);
    const Template *template = find_release(catalog, recipe, reference);

    if (template)
        return template;
    if (name_index(builtin_templates, reference->name) < 0)
        error_fill(err, ERR_NOT_FOUND, "there is no template named %s", reference->name);
    else if (check_built(catalog, recipe, err) &&
             !(template = find_release(catalog, recipe, reference)))
        template_refuse_release(reference, err);
    return template;
}

const Template *template_builtin(const TemplateCatalog *catalog, const char *digest)
{
    for (const Release *release = catalog->releases; release; release = release->next) {
        if (text_equal(release->template.digest, digest))
            return &release->template;
    }
    return NULL;
}

const GuestKernel *template_kernel(const TemplateCatalog *catalog)
{
    return &catalog->kernel;
}

Bytes template_agent(void)
{
    return agent_files[0].content;
}
