/* `berth template import`, and --image. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/copy/pack.h"
#include "cli/interrupt.h"
#include "cli/sandbox/requests.h"
#include "cli/template/building.h"
#include "cli/template/names.h"

typedef struct {
    int fd;
    Meter *meter;
} Reading;

static ssize_t read_piece(uint8_t *out, size_t size, void *context, Error **err)
{
    const Reading *reading = context;
    ssize_t got = interrupt_await(reading->fd, err) ? read(reading->fd, out, size) : -1;

    if (got >= 0)
        meter_add(reading->meter, (uint64_t)got);
    else if (!interrupt_signal())
        error_fill_errno(err, "read the archive");
    return got;
}

static bool send_path(Client *client, const Settings *settings, const char *path, json_t *request,
                      Error **err)
{
    AUTO_CLOSE int fd =
        text_equal(path, "-") ? dup(STDIN_FILENO) : file_open(AT_FDCWD, path, O_RDONLY, err);
    AUTO_METER Meter meter = meter_begin(path, settings->quiet);
    AUTO_PACKER Packer packer = { .meter = &meter };
    struct stat status;

    if (fd < 0)
        return false;
    if (fstat(fd, &status) < 0 || !S_ISDIR(status.st_mode))
        return building_upload(client, request, read_piece, &(Reading){ fd, &meter }, err);
    if (!file_exists(fd, "index.json") && !file_exists(fd, "manifest.json"))
        return error_set(err, ERR_INVALID, "%s is no OCI layout: it has no index.json", path);
    return packer_open(&packer, path, true, err) &&
           building_upload(client, request, packer_read, &packer, err);
}

/* PATH[:IMAGE] after one of skopeo's prefixes, or the path of something that exists; else NULL. */
static char *local_path(const char *source, const char **image)
{
    const char *rest = text_after(source, "oci:") ?: text_after(source, "oci-archive:") ?: text_after(source, "docker-archive:");

    *image = rest ? text_after(strchrnul(rest, ':'), ":") : NULL;
    if (rest)
        return xstrndup(rest, strcspn(rest, ":"));
    return text_equal(source, "-") || strchr("./", *source) || file_exists(AT_FDCWD, source)
               ? xstrdup(source)
               : NULL;
}

static const char *in_registry(const char *source)
{
    return text_after(source, "docker://") ?: source;
}

static bool name_image(json_t *request, const char *image, Error **err)
{
    json_t *tags = json_object_get(request, "tags");
    AUTO_FREE char *name = template_name_for_image(image);

    if (!json_array_size(tags))
        json_array_append_new(tags, json_string(name));
    return image_reference_check(image, err) && request_set_text(request, "image", image, err);
}

static bool import(Client *client, const Settings *settings, Error **err)
{
    const char *source = settings->operands.items[0];
    const char *image;
    AUTO_FREE char *path = local_path(source, &image);
    AUTO_JSON json_t *request = building_request(settings, err);

    return request &&
           (path ? request_set_text(request, "image", image, err) &&
                       send_path(client, settings, path, request, err)
                 : name_image(request, in_registry(source), err)) &&
           building_finish(client, settings, request, err);
}

int command_template_import(const Settings *settings, Error **err)
{
    const char *image;
    AUTO_FREE char *path = local_path(settings->operands.items[0], &image);

    if (!path || settings->build.tags.count)
        return template_command(settings, import, err);
    error_fill(err, ERR_INVALID, "name the template, with -t NAME[:TAG]");
    return EXIT_USAGE;
}

bool template_for_image(Client *client, const Settings *settings, json_t *create, Error **err)
{
    if (!settings->run.image)
        return true;
    const char *image = in_registry(settings->run.image);
    AUTO_FREE char *name = template_name_for_image(image);
    AUTO_ERROR Error *failure = NULL;
    AUTO_JSON json_t *variant = template_variant(client, name, &failure);

    json_object_set_new(create, "template", json_string(name));
    if (variant || failure->kind != ERR_NOT_FOUND)
        return variant || error_move(err, &failure);
    AUTO_JSON json_t *request = building_request(settings, err);
    AUTO_JSON json_t *build = request && name_image(request, image, err)
                                  ? building_run(client, settings, request, err)
                                  : NULL;
    return build != NULL;
}
