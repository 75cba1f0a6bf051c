/* Checks an image, and has umoci unpack it from a layout that holds only what umoci can read. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "base/thread.h"
#include "template/digest.h"
#include "template/workshop/parts.h"

#define LAYOUT "layout"
#define BLOBS LAYOUT "/blobs/sha256/"
#define MEDIA "application/vnd.oci.image."

enum { LAYERS_MAX = 256 };

typedef struct {
    json_t *descriptors;
    int64_t limit;
} Inspection;

static json_t *describe(const char *path, const char *digest, const char *type, Error **err)
{
    AUTO_FREE char *place = xasprintf(BLOBS "%s", digest);
    struct stat status;

    if ((linkat(AT_FDCWD, path, AT_FDCWD, place, AT_SYMLINK_FOLLOW) < 0 && errno != EEXIST) ||
        stat(place, &status) < 0) {
        error_fill_errno(err, "place %s", path);
        return NULL;
    }
    return json_pack("{ss+ ss+ sI}", "mediaType", MEDIA, type, "digest", "sha256:", digest, "size",
                     (json_int_t)status.st_size);
}

static bool write_document(const char *path, json_t *document, Error **err)
{
    AUTO_JSON json_t *owned = document;
    return owned && (json_dump_file(owned, path, 0) == 0 || error_errno(err, "write %s", path));
}

/* Takes the document. */
static json_t *add_document(json_t *document, const char *type, Error **err)
{
    AUTO_JSON json_t *blob = json_pack("{ss}", "path", type);
    char digest[DIGEST_HEX_SIZE];
    AUTO_CLOSE int fd = write_document(type, document, err) ? blob_open(blob, digest, err) : -1;

    return fd < 0 ? NULL : describe(type, digest, type, err);
}

static json_t *add_layer(const json_t *blob, const char *content_digest, int64_t limit, Error **err)
{
    char digest[DIGEST_HEX_SIZE];
    AUTO_CLOSE int fd = blob_open(blob, digest, err);
    const char *path = json_get_text(blob, "path");
    uint8_t magic[2] = { 0 };

    if (fd < 0)
        return NULL;
    if (text_equal(digest, content_digest))
        return describe(path, digest, "layer.v1.tar", err);
    if (pread(fd, magic, sizeof magic, 0) > 0 && magic[0] == 0x1f && magic[1] == 0x8b)
        return describe(path, digest, "layer.v1.tar+gzip", err);

    AUTO_JSON json_t *plain =
        json_pack("{ss ss}", "path", content_digest, "digest", content_digest);
    AUTO_CLOSE int copy = file_open(AT_FDCWD, content_digest, O_WRONLY | O_CREAT, err);
    AUTO_CLOSE int checked =
        copy >= 0 && archive_expand(fd, copy, limit, err) ? blob_open(plain, digest, err) : -1;
    return checked < 0 ? NULL : describe(content_digest, digest, "layer.v1.tar", err);
}

static json_t *add_layers(const json_t *blobs, const json_t *content_digests, int64_t limit,
                          Error **err)
{
    AUTO_JSON json_t *descriptors = json_array();
    size_t count = json_array_size(blobs);

    if (count > LAYERS_MAX || count != json_array_size(content_digests)) {
        error_fill(err, ERR_INVALID, "an image can have %d layers, and must list each one's digest",
                   LAYERS_MAX);
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        const char *text = json_string_value(json_array_get(content_digests, i));
        Digest digest;
        if (!text || !digest_parse(text_after(text, "sha256:"), &digest))
            error_fill(err, ERR_INVALID, "its digest is not SHA-256");
        else
            json_array_append_new(descriptors,
                                  add_layer(json_array_get(blobs, i), digest.hex, limit, err));
        if (json_array_size(descriptors) == i) {
            error_prefix(err, "layer %zu", i + 1);
            return NULL;
        }
    }
    return TAKE(descriptors);
}

static bool finish_layout(json_t *rootfs, json_t *layers, Error **err)
{
    json_t *config = add_document(
        json_pack("{ss ss sO}", "architecture", "amd64", "os", "linux", "rootfs", rootfs),
        "config.v1+json", err);
    json_t *manifest = add_document(
        json_pack("{si so sO}", "schemaVersion", 2, "config", config, "layers", layers),
        "manifest.v1+json", err);

    json_object_set_new(manifest, "annotations",
                        json_pack("{ss}", "org.opencontainers.image.ref.name", "image"));
    return write_document(LAYOUT "/index.json",
                          json_pack("{si s[o]}", "schemaVersion", 2, "manifests", manifest), err) &&
           write_document(LAYOUT "/oci-layout", json_pack("{ss}", "imageLayoutVersion", "1.0.0"),
                          err);
}

/* Beside umoci, which would bend a climbing path into the root without a word. */
static void *inspect_layers(void *argument)
{
    const Inspection *inspection = argument;
    int64_t room = inspection->limit;

    for (size_t i = 0; i < json_array_size(inspection->descriptors); i++) {
        const char *digest = json_get_text(json_array_get(inspection->descriptors, i), "digest");
        AUTO_FREE char *path = xasprintf(BLOBS "%s", text_after(digest, "sha256:"));
        AUTO_ERROR Error *failure = NULL;
        AUTO_CLOSE int fd = file_open(AT_FDCWD, path, O_RDONLY, &failure);
        if (fd < 0 || !archive_inspect(fd, inspection->limit, &room, &failure)) {
            error_prefix(&failure, "layer %zu", i + 1);
            workshop_fail(failure);
        }
    }
    return NULL;
}

static bool run_umoci(Inspection *inspection, Error **err)
{
    const char *const argv[] = { "umoci",  "raw", "unpack", ("--image=" LAYOUT ":image"),
                                 ROOT_DIR, NULL };
    pthread_t inspector;

    if (!thread_start("inspector", inspect_layers, inspection, &inspector, err))
        return false;
    bool is_unpacked = program_run(argv, -1, NO_DEADLINE, NULL, err);
    pthread_join(inspector, NULL);
    if (!is_unpacked && strstr((*err)->text, "diffid mismatch"))
        error_prefix(err, "a layer's content has the wrong digest");
    return is_unpacked;
}

static bool check_platform(const json_t *config, Error **err)
{
    const char *architecture = json_get_text(config, "architecture");
    const char *system = json_get_text(config, "os");

    return (text_equal(architecture, "amd64") && text_equal(system, "linux")) ||
           error_set(err, ERR_INVALID,
                     "the image is for %s/%s, and Berth runs the architecture linux/amd64",
                     system ?: "?", architecture ?: "?");
}

json_t *layers_unpack(const json_t *image, int64_t limit, Error **err)
{
    AUTO_JSON json_t *config = blob_read_json(json_object_get(image, "config"), err);
    AUTO_CLOSE int blobs =
        config && check_platform(config, err) ? dir_make(AT_FDCWD, BLOBS, 0755, err) : -1;
    json_t *rootfs = json_object_get(config, "rootfs");
    json_t *settings = json_object_get(config, "config");
    AUTO_JSON json_t *layers = blobs < 0
                                   ? NULL
                                   : add_layers(json_object_get(image, "layers"),
                                                json_object_get(rootfs, "diff_ids"), limit, err);

    if (layers && !rootfs)
        error_fill(err, ERR_INVALID, "the image's configuration has no rootfs");
    if (!layers || !rootfs || !finish_layout(rootfs, layers, err))
        return NULL;
    workshop_say("unpacking %zu layer%s", json_array_size(layers),
                 json_array_size(layers) == 1 ? "" : "s");
    if (!run_umoci(&(Inspection){ layers, limit }, err))
        return NULL;

    /* Docker makes it when a container starts. */
    AUTO_FREE char *workdir =
        xasprintf(ROOT_DIR "/%s", json_get_text(settings, "WorkingDir") ?: "");
    AUTO_CLOSE int made = dir_make(AT_FDCWD, workdir, 0755, NULL);
    return json_pack("{sO?}", "config", settings);
}
