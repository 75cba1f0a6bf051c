/* Finds an image's configuration and layers, in a registry or in an archive. */
#include <fcntl.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "template/digest.h"
#include "template/workshop/parts.h"

#define AUTH_FILE "auth.json"
#define LAYOUT_BLOBS SOURCE_DIR "/blobs/sha256"

enum { DOCUMENT_MAX = 4 << 20, INDEX_DEPTH_MAX = 4 };

int blob_open(const json_t *blob, char digest[DIGEST_HEX_SIZE], Error **err)
{
    const char *path = json_get_text(blob, "path");
    const char *wanted = json_get_text(blob, "digest");
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    Digest found;

    if (fd < 0) {
        error_fill(err, ERR_INVALID, "the image lacks %s", text_after(path, SOURCE_DIR "/"));
        return -1;
    }
    if (!digest_of_file(fd, &found, err))
        return -1;
    if (wanted && !text_equal(wanted, found.hex)) {
        error_fill(err, ERR_INVALID,
                   "the blob sha256:%s has the wrong digest: its content is sha256:%s", wanted,
                   found.hex);
        return -1;
    }
    text_copy(digest, DIGEST_HEX_SIZE, found.hex);
    lseek(fd, 0, SEEK_SET);
    return fd_take(&fd);
}

json_t *blob_read_json(const json_t *blob, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };
    char digest[DIGEST_HEX_SIZE];
    AUTO_CLOSE int fd = blob_open(blob, digest, err);

    if (fd < 0 || !fd_read_rest(fd, DOCUMENT_MAX, &text, err))
        return NULL;
    json_t *document = json_loadb(buffer_text(&text), text.len, 0, NULL);
    if (!document)
        error_fill(err, ERR_INVALID, "the image's %s is not JSON",
                   text_after(json_get_text(blob, "path"), SOURCE_DIR "/"));
    return document;
}

static json_t *blob_at(const char *name)
{
    return json_pack("{ss+}", "path", SOURCE_DIR "/", name ? name : "?");
}

static json_t *read_named(const char *name, Error **err)
{
    AUTO_JSON json_t *blob = blob_at(name);
    return blob_read_json(blob, err);
}

static json_t *blob_of(const json_t *descriptor, const char *directory, Error **err)
{
    const char *text = json_get_text(descriptor, "digest");
    Digest digest;

    if (text && digest_parse(text_after(text, "sha256:"), &digest))
        return json_pack("{ss++ ss}", "path", directory, "/", digest.hex, "digest", digest.hex);
    error_fill(err, ERR_INVALID,
               "the image's manifest must name its parts by SHA-256, in schema 2");
    return NULL;
}

static json_t *image_of(const json_t *manifest, const char *directory, Error **err)
{
    const json_t *listed = json_object_get(manifest, "layers");
    AUTO_JSON json_t *layers = json_array();

    for (size_t i = 0; i < json_array_size(listed); i++) {
        if (json_array_append_new(layers, blob_of(json_array_get(listed, i), directory, err)) < 0)
            return NULL;
    }
    return json_pack("{so sO}", "config",
                     blob_of(json_object_get(manifest, "config"), directory, err), "layers",
                     layers);
}

/* skopeo's last line is `time="..." level=fatal msg="THE CAUSE"`. */
static bool explain_pull(const Buffer *output, Error **err)
{
    const char *cause = strstr(buffer_text(output), "level=fatal msg=");
    AUTO_JSON json_t *text =
        cause ? json_loads(strchr(cause, '"') ?: "", JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL)
              : NULL;

    return json_is_string(text) && error_set(err, ERR_INVALID, "%s", json_string_value(text));
}

json_t *source_pull(const json_t *order, Error **err)
{
    json_t *auth = json_object_get(order, "auth");
    AUTO_JSON json_t *file = json_pack("{so}", "auths", auth ? json_incref(auth) : json_object());
    AUTO_FREE char *image = xasprintf("docker://%s", json_get_text(order, "image"));
    AUTO_BUFFER Buffer output = { 0 };
    /* As dir:, the configuration keeps what only Docker's format has. */
    const char *const argv[] = {
        "skopeo",
        "--override-os=linux",
        "--override-arch=amd64",
        "copy",
        "--quiet",
        "--remove-signatures",
        "--retry-times=1",
        ("--authfile=" AUTH_FILE),
        image,
        ("dir:" SOURCE_DIR),
        json_get_bool(order, "insecure") ? "--src-tls-verify=false" : NULL,
        NULL,
    };

    if (json_dump_file(file, AUTH_FILE, 0) < 0) {
        error_fill_errno(err, "write the credentials");
        return NULL;
    }
    if (!program_run(argv, -1, NO_DEADLINE, &output, err)) {
        explain_pull(&output, err);
        return NULL;
    }
    unlink(AUTH_FILE);
    AUTO_JSON json_t *manifest = read_named("manifest.json", err);
    return manifest ? image_of(manifest, SOURCE_DIR, err) : NULL;
}

static json_t *names_of(const json_t *entry)
{
    const json_t *notes = json_object_get(entry, "annotations");
    json_t *names = json_array();

    json_array_extend(names, json_object_get(entry, "RepoTags"));
    json_array_append(names, json_object_get(notes, "org.opencontainers.image.ref.name"));
    json_array_append(names, json_object_get(notes, "io.containerd.image.name"));
    return names;
}

/* "app:1" also finds "example.com/library/app:1". */
static bool has_name(const json_t *entry, const char *wanted, Buffer *seen)
{
    AUTO_JSON json_t *names = names_of(entry);
    bool is_found = !wanted;

    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i)) ?: "";
        if (seen->len < KIB)
            buffer_printf(seen, " %s", name);
        for (const char *tail = name; tail; tail = text_after(strchr(tail, '/') ?: "", "/"))
            is_found |= text_equal(tail, wanted);
    }
    return is_found;
}

static bool suits_host(const json_t *entry, Buffer *others)
{
    const json_t *platform = json_object_get(entry, "platform");
    const char *architecture = json_get_text(platform, "architecture");
    const char *system = json_get_text(platform, "os");

    if (!platform || (text_equal(architecture, "amd64") && text_equal(system, "linux")))
        return true;
    if (others->len < KIB)
        buffer_printf(others, " %s/%s", system ?: "?", architecture ?: "?");
    return false;
}

static const json_t *choose(const json_t *entries, const char *wanted, Error **err)
{
    AUTO_BUFFER Buffer names = { 0 };
    AUTO_BUFFER Buffer platforms = { 0 };
    const json_t *chosen = NULL;
    bool is_ambiguous = false;

    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        if (!has_name(entry, wanted, &names) || !suits_host(entry, &platforms))
            continue;
        const char *key = json_object_get(entry, "Config") ? "Config" : "digest";
        is_ambiguous |= chosen && !json_object_get(entry, "platform") &&
                        !text_equal(json_get_text(chosen, key), json_get_text(entry, key));
        chosen = chosen ? chosen : entry;
    }
    if (!chosen && platforms.len)
        error_fill(err, ERR_INVALID,
                   "the image is for%s, and Berth runs the architecture linux/amd64",
                   buffer_text(&platforms));
    else if (!chosen || is_ambiguous)
        error_fill(err, ERR_INVALID, "name one of the archive's images:%s",
                   names.len ? buffer_text(&names) : " it has none with a name");
    return is_ambiguous ? NULL : chosen;
}

static json_t *from_layout(const char *wanted, Error **err)
{
    AUTO_JSON json_t *document = read_named("index.json", err);

    for (int depth = 0; json_object_get(document, "manifests") && depth < INDEX_DEPTH_MAX;
         depth++) {
        const json_t *entry =
            choose(json_object_get(document, "manifests"), depth ? NULL : wanted, err);
        AUTO_JSON json_t *blob = entry ? blob_of(entry, LAYOUT_BLOBS, err) : NULL;
        json_decref(document);
        document = blob ? blob_read_json(blob, err) : NULL;
    }
    return document ? image_of(document, LAYOUT_BLOBS, err) : NULL;
}

/* Its configuration is named after its digest, and holds those of the layers. */
static json_t *from_docker_save(const char *wanted, Error **err)
{
    AUTO_JSON json_t *entries = read_named("manifest.json", err);
    const json_t *entry = entries ? choose(entries, wanted, err) : NULL;
    const json_t *paths = json_object_get(entry, "Layers");
    const char *name = json_get_text(entry, "Config");
    Digest digest;

    if (!entry)
        return NULL;
    json_t *config = blob_at(name);
    json_t *layers = json_array();
    AUTO_FREE char *stem = name ? xstrndup(name, strcspn(name, ".")) : NULL;
    if (digest_parse(stem, &digest))
        json_object_set_new(config, "digest", json_string(digest.hex));
    for (size_t i = 0; i < json_array_size(paths); i++)
        json_array_append_new(layers, blob_at(json_string_value(json_array_get(paths, i))));
    return json_pack("{so so}", "config", config, "layers", layers);
}

json_t *source_load(const json_t *order, Error **err)
{
    const char *wanted = json_get_text(order, "image");

    if (!archive_extract(STDIN_FILENO, SOURCE_DIR, false, json_get_int(order, "limit"), err))
        return NULL;
    if (file_exists(AT_FDCWD, SOURCE_DIR "/index.json"))
        return from_layout(wanted, err);
    if (file_exists(AT_FDCWD, SOURCE_DIR "/manifest.json"))
        return from_docker_save(wanted, err);
    error_fill(err, ERR_INVALID,
               "it is neither an OCI layout nor from `docker save`: it has no index.json and no "
               "manifest.json");
    return NULL;
}
