/* What a backup takes from the part of the state directory that only root can change. */
#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "cli/backup/pins.h"
#include "template/image.h"

static bool add_if_there(Pins *pins, int state_dir, const char *path, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    if (!backup_rule(path))
        return true;
    int fd = file_open(state_dir, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, &failure);
    if (fd < 0)
        return failure->kind == ERR_NOT_FOUND || error_move(err, &failure);
    return pins_add_open(pins, path, fd, err);
}

static bool add_tree(Pins *pins, int state_dir, const char *dir, int depth, Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    AUTO_NAMES char **names = dir_list(state_dir, dir, &failure);

    if (!names)
        return !file_exists(state_dir, dir) || error_move(err, &failure);
    for (char **name = names; *name; name++) {
        AUTO_FREE char *path = xasprintf("%s/%s", dir, *name);
        if (depth == 1 ? !add_if_there(pins, state_dir, path, err)
                       : !strchr(*name, '.') && !add_tree(pins, state_dir, path, depth - 1, err))
            return false;
    }
    return true;
}

static int open_manifest(int parent, const char *dir, const Digest *wanted)
{
    AUTO_NAMES char **names = dir_list(parent, dir, NULL);

    for (char **name = names; name && *name; name++) {
        AUTO_FREE char *path = xasprintf("%s/%s", dir, *name);
        Digest digest;
        AUTO_JSON json_t *manifest = text_equal(strrchr(*name, '.'), ".json")
                                         ? manifest_read(parent, path, &digest, NULL)
                                         : NULL;
        if (manifest && text_equal(digest.hex, wanted->hex))
            return file_open(parent, path, O_RDONLY, NULL);
    }
    return -1;
}

static bool add_or_miss(Pins *pins, const char *path, int fd, Error **err)
{
    if (fd < 0)
        json_array_append_new(pins->lost, json_string(path));
    return fd < 0 || pins_add_open(pins, path, fd, err);
}

/* Either part may be in the cache alone. Both are restored as the state directory's own. */
static bool add_template(Pins *pins, int state_dir, const char *cache_dir, const Digest *digest,
                         Error **err)
{
    AUTO_FREE char *image_name = image_file_name(digest);
    AUTO_FREE char *image_path = xasprintf(STATE_TEMPLATES "/%s", image_name);
    AUTO_FREE char *cached_image = xasprintf("%s/images/%s", cache_dir, image_name);
    AUTO_FREE char *manifest_path = xasprintf(STATE_TEMPLATES "/%s.json", digest->hex);
    AUTO_FREE char *cached_manifests = xasprintf("%s/templates", cache_dir);

    int manifest = file_open(state_dir, manifest_path, O_RDONLY, NULL);
    if (manifest < 0)
        manifest = open_manifest(AT_FDCWD, cached_manifests, digest);
    if (!add_or_miss(pins, manifest_path, manifest, err))
        return false;
    int image = file_open(state_dir, image_path, O_RDONLY, NULL);
    if (image < 0)
        image = file_open(AT_FDCWD, cached_image, O_RDONLY, NULL);
    return add_or_miss(pins, image_path, image, err);
}

bool pins_add_roots(Pins *pins, int state_dir, const char *cache_dir, json_t *templates,
                    Error **err)
{
    static const char *const files[] = { STATE_MARKER, STATE_CREDENTIALS, STATE_SEAL_KEY,
                                         STATE_RUNTIME };
    const char *name;
    const json_t *unused;
    Digest digest;

    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (!add_if_there(pins, state_dir, files[i], err))
            return false;
    }
    json_object_foreach (templates, name, unused) {
        if (digest_parse(name, &digest) && !add_template(pins, state_dir, cache_dir, &digest, err))
            return false;
    }
    return add_tree(pins, state_dir, STATE_TLS, 1, err) &&
           add_tree(pins, state_dir, VMMS_DIR, 2, err);
}
