/* `berth template build`. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/copy/pack.h"
#include "cli/sandbox/requests.h"
#include "cli/template/building.h"
#include "cli/template/names.h"
#include "template/dockerfile/parse.h"

/* Parsed here too, so that a mistake shows before the upload. *has_copy says if one is needed. */
static bool add_dockerfile(json_t *request, const char *path, bool *has_copy, Error **err)
{
    AUTO_BUFFER Buffer text = { 0 };

    if (!(text_equal(path, "-") ? fd_read_rest(STDIN_FILENO, DOCKERFILE_MAX, &text, err)
                                : file_read(AT_FDCWD, path, DOCKERFILE_MAX, &text, err)))
        return false;
    AUTO_JSON json_t *plan = dockerfile_parse(buffer_bytes(&text), err);
    const json_t *instructions = json_object_get(plan, "instructions");
    if (!plan)
        return error_wrap(err, "%s", path);
    for (size_t i = 0; i < json_array_size(instructions); i++) {
        const char *name = json_get_text(json_array_get(instructions, i), "name");
        *has_copy |= text_equal(name, "COPY") || text_equal(name, "ADD");
    }
    return json_object_set_new(request, "dockerfile", json_string(buffer_text(&text))) == 0;
}

static bool read_ignores(const char *directory, const char *dockerfile, Ignores *out, Error **err)
{
    AUTO_FREE char *own = xasprintf("%s.dockerignore", dockerfile);
    AUTO_FREE char *usual = xasprintf("%s/.dockerignore", directory);
    const char *path = file_exists(AT_FDCWD, own) ? own : usual;
    AUTO_BUFFER Buffer text = { 0 };

    return !file_exists(AT_FDCWD, path) ||
           (file_read(AT_FDCWD, path, IGNORE_FILE_MAX, &text, err) &&
            (ignores_parse(buffer_bytes(&text), out, err) || error_wrap(err, "%s", path)));
}

static bool send_context(Client *client, const Settings *settings, const char *dockerfile,
                         json_t *request, Error **err)
{
    const char *directory = settings->operands.items[0];
    AUTO_IGNORES Ignores ignores = { 0 };
    AUTO_METER Meter meter = meter_begin(directory, settings->quiet);
    AUTO_PACKER Packer packer = { .meter = &meter, .ignores = &ignores };

    return read_ignores(directory, dockerfile, &ignores, err) &&
           packer_open(&packer, directory, true, err) &&
           building_upload(client, request, packer_read, &packer, err);
}

/* A bare name takes its value from the environment, as with Docker. */
static bool add_arguments(json_t *request, const TextList *arguments, Error **err)
{
    json_t *values = json_object();

    json_object_set_new(request, "build_args", values);
    for (size_t i = 0; i < arguments->count; i++) {
        AUTO_FREE char *name = xstrdup(arguments->items[i]);
        char *value = name;
        strsep(&value, "=");
        if (!request_set_text(values, name, value ? value : getenv(name), err))
            return false;
    }
    return true;
}

static bool build(Client *client, const Settings *settings, Error **err)
{
    AUTO_FREE char *dockerfile = settings->build.file
                                     ? xstrdup(settings->build.file)
                                     : xasprintf("%s/Dockerfile", settings->operands.items[0]);
    AUTO_JSON json_t *request = building_request(settings, err);
    bool has_copy = false;

    if (!request)
        return false;
    json_object_update_new(request, json_pack("{sb sb}", "no_cache", settings->build.no_cache,
                                              "pull", settings->build.pull));
    return request_set_text(request, "target", settings->build.target, err) &&
           add_arguments(request, &settings->build.arguments, err) &&
           add_dockerfile(request, dockerfile, &has_copy, err) &&
           (!has_copy || send_context(client, settings, dockerfile, request, err)) &&
           building_finish(client, settings, request, err);
}

int command_template_build(const Settings *settings, Error **err)
{
    const char *directory = settings->operands.items[0];
    struct stat status;

    if (!settings->build.tags.count)
        error_fill(err, ERR_INVALID, "name the template, with -t NAME[:TAG]");
    else if (stat(directory, &status) < 0 || !S_ISDIR(status.st_mode))
        error_fill(err, ERR_INVALID, "the context, %s, is not a directory", directory);
    else
        return template_command(settings, build, err);
    return EXIT_USAGE;
}
