#include <string.h>

#include "base/program.h"
#include "template/image.h"
#include "template/kernel.h"

enum { MIRROR_MAX = 2048 };

static bool check_name(const char *name, Error **err)
{
    AUTO_BUFFER Buffer known = { 0 };

    for (const char *const *builtin = builtin_templates; *builtin; builtin++) {
        if (text_equal(name, *builtin))
            return true;
        buffer_printf(&known, "%s%s", known.len ? ", " : "", *builtin);
    }
    return error_set(err, ERR_NOT_FOUND, "no built-in template is named \"%s\"; choose from: %s",
                     name, buffer_text(&known));
}

/* It becomes one word of an apt source line. The error does not quote it: it may hold a login. */
static bool check_mirror(const char *mirror, Error **err)
{
    if (!mirror)
        return true;
    const char *rest = text_after(mirror, "http://");
    if (!rest)
        rest = text_after(mirror, "https://");

    bool valid = rest && *rest && strlen(mirror) <= MIRROR_MAX;
    for (; valid && *rest; rest++)
        valid = *rest > ' ' && *rest <= '~' && !strchr("#\"\\", *rest);
    return valid || error_set(err, ERR_INVALID,
                              "the mirror must be an http:// or https:// URL of at most %d "
                              "characters, without spaces, quotes or '#'",
                              MIRROR_MAX);
}

static bool check_host(Error **err)
{
    static const char *const tools[][2] = {
        { "unshare", "util-linux" },
        { "mmdebstrap", "mmdebstrap" },
        { "mkfs.erofs", "erofs-utils" },
    };

    if (geteuid() != 0)
        return error_set(err, ERR_FORBIDDEN, "building a template needs root");
    for (size_t i = 0; i < COUNT_OF(tools); i++) {
        AUTO_FREE char *path = program_find(tools[i][0], NULL);
        if (!path)
            return error_set(err, ERR_PRECONDITION,
                             "building a template needs %s: install the package %s", tools[i][0],
                             tools[i][1]);
    }
    return true;
}

bool template_prepare(const TemplateSource *source, const char *name, Error **err)
{
    if (!check_name(name, err) || !check_mirror(source->mirror, err))
        return false;
    name = image_recipe(name);
    AUTO_CACHE Cache *cache = cache_open(source->cache_dir, err);
    if (!cache)
        return false;
    if (kernel_is_cached(cache) && image_is_cached(cache, name))
        return true;
    if (!check_host(err) || !cache_lock(cache, err))
        return false;

    bool done = (kernel_is_cached(cache) || kernel_build(cache, source->mirror, err)) &&
                (image_is_cached(cache, name) || image_build(cache, name, source->mirror, err));
    return cache_scratch_remove(cache, done ? err : NULL) && done;
}
