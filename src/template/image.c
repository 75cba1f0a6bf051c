#include "template/image.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/file.h"
#include "template/build.h"
#include "template/recipe.h"

const char *const builtin_templates[] = { "base", "code-interpreter-v1", "seed", NULL };

const char *image_recipe(const char *name)
{
    return text_equal(name, "base") ? "seed" : name;
}

static bool is_object_of_strings(json_t *object)
{
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value) {
        if (!json_is_string(value))
            return false;
    }
    return json_is_object(object);
}

json_t *manifest_read(int dir, const char *file, Digest *digest, Error **err)
{
    AUTO_JSON json_t *manifest = json_file_read(dir, file, CACHE_FORMAT, err);

    if (!manifest)
        return NULL;
    if (json_get_text(manifest, "name") && json_get_text(manifest, "user") &&
        is_object_of_strings(json_object_get(manifest, "env")) &&
        digest_parse(json_get_text(manifest, "digest"), digest))
        return TAKE(manifest);
    error_fill(err, ERR_PRECONDITION, "%s is damaged: it needs a name, a digest, a user and an env",
               file);
    return NULL;
}

char *image_manifest_name(const char *name)
{
    Digest key = recipe_key(guest_files, "seed");

    /* The other recipes extend that one. */
    if (!text_equal(name, "seed")) {
        AUTO_FREE char *both = xasprintf("%s %s", key.hex, recipe_key(guest_files, name).hex);
        key = digest_of(bytes_of_text(both));
    }
    return xasprintf("%s-%s.json", name, key.hex);
}

char *image_file_name(const Digest *digest)
{
    return xasprintf("%s.erofs", digest->hex);
}

bool image_is_cached(const Cache *cache, const char *name)
{
    AUTO_FREE char *file = image_manifest_name(name);
    Digest digest;
    AUTO_JSON json_t *manifest = manifest_read(cache->templates, file, &digest, NULL);
    AUTO_FREE char *image = manifest ? image_file_name(&digest) : NULL;

    return image && file_exists(cache->images, image);
}

/* The manifest goes last: with it the template exists. */
static bool store(const Cache *cache, int scratch, const char *name, Error **err)
{
    AUTO_CLOSE int image = file_open(scratch, "image.erofs", O_RDONLY, err);
    Digest digest;

    if (image < 0 || !digest_of_file(image, &digest, err))
        return false;

    AUTO_FREE char *defaults_name = xasprintf("%s/manifest.json", name);
    Bytes text = embedded_find(guest_files, defaults_name)->content;
    AUTO_JSON json_t *defaults = json_loadb((const char *)text.data, text.len, 0, NULL);
    AUTO_JSON json_t *manifest =
        json_pack("{s:i, s:s, s:s, s:o}", "format", CACHE_FORMAT, "name", name, "digest",
                  digest.hex, "built_at", json_timestamp(clock_wall()));
    if (json_object_update(manifest, defaults) < 0)
        return error_set(err, ERR_INTERNAL, "the recipe's manifest.json is not a JSON object");

    AUTO_FREE char *image_name = image_file_name(&digest);
    AUTO_FREE char *manifest_name = image_manifest_name(name);
    return cache_publish(scratch, "image.erofs", cache->images, image_name, err) &&
           json_file_write(cache->templates, manifest_name, manifest, 0444, err);
}

bool image_build(const Cache *cache, const char *name, const char *mirror, Error **err)
{
    AUTO_FREE char *step = xasprintf("building the template %s", name);
    Progress progress = progress_begin(step);
    AUTO_CLOSE int scratch = build_run(cache, guest_files, name, mirror, &progress, err);

    if (scratch < 0 || !store(cache, scratch, name, err))
        return error_wrap(err, "build the template %s", name);
    progress.phase = "done";
    progress_show(&progress);
    return true;
}
