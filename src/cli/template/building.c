#include "cli/template/building.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/utf8.h"
#include "cli/egress/policy.h"
#include "cli/interrupt.h"
#include "cli/json_input.h"
#include "cli/sandbox/requests.h"
#include "cli/template/names.h"
#include "cli/terminal.h"
#include "template/dockerfile/parse.h"

#define BUILDS "/v1/template-builds"

static bool add_auth(json_t *request, const char *path, Error **err)
{
    AUTO_CLOSE int fd = path ? file_open(AT_FDCWD, path, O_RDONLY, err) : -1;
    AUTO_JSON json_t *file = fd < 0 ? NULL : json_input_read(fd, err);

    if (!file)
        return !path || error_wrap(err, "--authfile");
    return json_object_set(request, "registry_auth", json_object_get(file, "auths")) == 0 ||
           error_set(err, ERR_INVALID, "%s has no \"auths\"; credential helpers are not supported",
                     path);
}

/* A list in JSON is run as it is, and anything else by the shell. */
static bool add_command(json_t *start, const char *key, const char *text, Error **err)
{
    json_t *list = text ? dockerfile_list(text) : NULL;

    return !text ||
           json_object_set_new(
               start, key,
               list ? list : json_pack("[sso]", "/bin/sh", "-c", request_text(text, err))) == 0;
}

static bool add_start(json_t *request, const Settings *settings, Error **err)
{
    AUTO_FREE char *timeout = duration_format(settings->build.start_timeout);
    AUTO_JSON json_t *start = json_pack("{ss}", "timeout", timeout);

    if (settings->build.start && settings->build.starts_image)
        return error_set(err, ERR_INVALID, "--start-cmd cannot go with --start-image-cmd");
    if (!settings->build.start && !settings->build.starts_image)
        return !settings->build.ready ||
               error_set(err, ERR_INVALID, "--ready-cmd needs --start-cmd or --start-image-cmd");
    return add_command(start, "command", settings->build.start, err) &&
           add_command(start, "ready", settings->build.ready, err) &&
           json_object_set(request, "start", start) == 0;
}

/* Sizes are for both the steps and the template. Each has a network policy of its own. */
static bool add_parts(json_t *request, const Settings *settings, Error **err)
{
    Settings of_template = *settings;

    of_template.run.allow = settings->build.default_allow;
    of_template.run.network_policy = settings->build.default_policy;
    of_template.run.inject = (TextList){ 0 };
    of_template.run.runtime = NULL;
    AUTO_JSON json_t *builder = request_for_sandbox(settings, err);
    AUTO_JSON json_t *defaults = builder ? request_for_sandbox(&of_template, err) : NULL;
    if (!defaults)
        return false;
    json_object_del(builder, "idle_timeout");
    json_object_del(builder, "idle_action");
    json_object_del(builder, "metadata");
    json_object_del(defaults, "metadata");
    return json_object_set(request, "builder", builder) == 0 &&
           json_object_set(request, "defaults", defaults) == 0;
}

json_t *building_request(const Settings *settings, Error **err)
{
    AUTO_JSON json_t *request = json_pack("{s[] sb}", "tags", "insecure", settings->build.insecure);

    for (size_t i = 0; i < settings->build.tags.count; i++)
        json_array_append_new(json_object_get(request, "tags"),
                              json_text(settings->build.tags.items[i]));
    /* For `run --image`, the other flags describe the sandbox. */
    bool is_made = add_auth(request, settings->build.authfile, err) &&
                   (settings->run.image ||
                    (add_start(request, settings, err) && add_parts(request, settings, err)));
    return is_made ? TAKE(request) : NULL;
}

bool building_upload(Client *client, json_t *request, BodySource *source, void *context,
                     Error **err)
{
    AUTO_REPLY Reply reply = { 0 };

    if (!client_send(
            client,
            (Transfer){ "POST", "/v1/template-uploads", .source = source, .context = context },
            &reply, err))
        return false;
    AUTO_JSON json_t *answer = json_loads(buffer_text(&reply.body), 0, NULL);
    const char *id = client_get_id(answer, "upload_id", "", err);
    return id && json_object_set_new(request, "upload_id", json_string(id)) == 0;
}

/* A build runs foreign code, whose escape sequences must not reach the terminal. */
static void show(const json_t *text)
{
    Bytes rest = { (const uint8_t *)json_string_value(text), json_string_length(text) };
    AUTO_BUFFER Buffer safe = { 0 };

    while (rest.len) {
        Bytes part;
        bytes_take(&rest, MAX_OF(strcspn((const char *)rest.data, "\t\r\n"), 1), &part);
        if (*part.data && strchr("\t\r\n", *part.data))
            buffer_add(&safe, part.data, part.len);
        else
            utf8_add_printable(&safe, part);
    }
    fputs(buffer_text(&safe), stderr);
}

static json_t *follow(Client *client, const char *path, bool is_quiet, Error **err)
{
    for (json_int_t offset = 0;;) {
        AUTO_FREE char *url = xasprintf("%s/log?offset=%lld", path, offset);
        AUTO_JSON json_t *piece =
            client_call(client, (Transfer){ "GET", url, .prefer_wait = CLIENT_WAIT_SECONDS }, err);
        if (!piece)
            return NULL;
        if (json_get_bool(piece, "ended"))
            return client_call(client, (Transfer){ "GET", .url = path }, err);
        if (!is_quiet)
            show(json_object_get(piece, "text"));
        offset = json_get_int(piece, "next_offset");
    }
}

static void cancel(Client *client, const char *path)
{
    AUTO_FREE char *url = xasprintf("%s:cancel", path);

    interrupt_hold();
    json_decref(
        client_call(client, (Transfer){ "POST", url, .prefer_wait = CLIENT_WAIT_SECONDS }, NULL));
}

static bool resolve_secrets(Client *client, const json_t *request, const char *part, Error **err)
{
    return policy_resolve_secrets(
        client, json_object_get(json_object_get(request, part), "network_policy"), err);
}

json_t *building_run(Client *client, const Settings *settings, json_t *request, Error **err)
{
    AUTO_FREE char *profiles = settings->run.image ? NULL : profiles_from_flags(settings);
    Id key = id_new();
    AUTO_JSON json_t *accepted =
        resolve_secrets(client, request, "builder", err) &&
                resolve_secrets(client, request, "defaults", err)
            ? client_call(client,
                          (Transfer){ "POST", BUILDS, .body = request, .idempotency_key = key.text,
                                      .egress_profiles = profiles },
                          err)
            : NULL;
    const char *id = accepted ? client_get_id(accepted, "id", "bld_", err) : NULL;

    if (!id)
        return NULL;
    AUTO_FREE char *path = xasprintf(BUILDS "/%s", id);
    AUTO_JSON json_t *build = follow(client, path, settings->quiet, err);
    if (!build && interrupt_signal())
        cancel(client, path);
    if (!build || json_get_text(build, "content_hash"))
        return TAKE(build);
    error_fill(err, ERR_PRECONDITION, "%s",
               json_get_text(json_object_get(build, "error"), "message") ?: "the build failed");
    return NULL;
}

bool building_finish(Client *client, const Settings *settings, json_t *request, Error **err)
{
    AUTO_JSON json_t *build = building_run(client, settings, request, err);
    const json_t *tags = json_object_get(build, "tags");
    const char *first = json_string_value(json_array_get(tags, 0));

    if (!build)
        return false;
    if (settings->build.pool && !template_set_pool(client, first ?: "", settings->build.pool, err))
        return false;
    if (!settings->quiet)
        say("%s is %.19s", first ?: "it", json_get_text(build, "content_hash"));
    return settings->json ? print_json(build, err)
                          : print_line(json_get_text(build, "content_hash"), err);
}
