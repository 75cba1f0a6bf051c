/* One build, from its order to its template. */
#include "base/file.h"
#include "sandbox/build/inside.h"

#define LOG_MAX (16 * MIB)
#define LOG_IS_FULL "\n[the log ends here, at its limit of 16 MiB]\n"

void build_log(Build *build, Bytes text)
{
    Builds *builds = build->service->builds;

    if (build->log_is_full || !text.len)
        return;
    build->log_is_full = build->log_size + (int64_t)text.len > LOG_MAX;
    if (build->log_is_full)
        text = bytes_of_text(LOG_IS_FULL);
    if (!fd_pwrite_all(build->log, text.data, text.len, build->log_size, NULL))
        return;
    build->log_is_mid_line = text.data[text.len - 1] != '\n';

    LOCK_SCOPE(&builds->lock);
    build->log_size += (int64_t)text.len;
    pthread_cond_broadcast(&builds->changed);
}

void build_say(Build *build, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    AUTO_FREE char *line = xasprintf("%s%s\n", build->log_is_mid_line ? "\n" : "", text);
    build_log(build, bytes_of_text(line));
}

bool build_goes_on(const Build *build, Error **err)
{
    if (build->is_canceled)
        return error_set(err, ERR_CONFLICT, "the build was canceled");
    if (build->service->stopping)
        return error_set(err, ERR_UNAVAILABLE,
                         "the server stopped; a new build goes on from the last finished step");
    return clock_monotonic() < build->deadline ||
           error_set(err, ERR_PRECONDITION, "the build took longer than --build-timeout allows");
}

bool build_has_stopped(void *build)
{
    return !build_goes_on(build, NULL);
}

const Template *build_keep(Build *build, const Template *template)
{
    if (template)
        json_array_append_new(build->held, json_string(template->digest));
    return template;
}

SandboxRecord build_sandbox_record(const Build *build)
{
    const json_t *builder = json_object_get(build->order, "builder");

    return (SandboxRecord){
        .org_id = BUILDERS,
        .builds_for = build->org_id,
        .network_policy = json_incref(json_object_get(builder, "network_policy")),
        .asked_vcpus = json_get_int(builder, "vcpus"),
        .asked_memory_mib = json_get_int(builder, "memory_mib"),
        .asked_disk_mib = json_get_int(builder, "disk_mib"),
    };
}

static bool add_start(json_t *manifest, const json_t *wanted, Error **err)
{
    json_t *start = json_deep_copy(wanted);

    if (!start)
        return true;
    json_object_set_new(manifest, "start", start);
    if (!json_object_get(start, "command"))
        json_object_set_new(start, "command", config_command(json_object_get(manifest, "config")));
    return json_array_size(json_object_get(start, "command")) ||
           error_set(err, ERR_INVALID, "the image has no ENTRYPOINT or CMD to start");
}

/* A container is tried each time, so its success is remembered. */
static bool try_start(Build *build, const Template *template, Error **err)
{
    Service *service = build->service;
    const char *runtime = json_get_text(json_object_get(build->order, "builder"), "runtime");
    const Engine *engine = engine_choose_named(service->runtime, runtime, err);
    AUTO_FREE char *key = xasprintf("started:%s", template->digest);

    if (!engine)
        return false;
    if (engine->kind == ENGINE_CONTAINER &&
        build_keep(build, library_recall(service, build->org_id, key)))
        return true;
    Shape shape = defaults_shape(service, template, engine);
    shape.patience = (Patience){ build_has_stopped, build };
    build_say(build, "running the start command");
    return shapes_prepare(service->shapes, &shape, err) &&
           library_remember(service, build->org_id, key, template, err);
}

const Template *build_make(Build *build, Error **err)
{
    const json_t *order = build->order;
    AUTO_JSON json_t *config = NULL;
    const Template *files = json_object_get(order, "plan") ? dockerfile_build(build, &config, err)
                            : build->upload >= 0
                                ? image_load(build, err)
                                : image_pull(build, json_get_text(order, "image"), false, err);
    if (!files)
        return NULL;

    AUTO_JSON json_t *manifest = json_pack("{ss so sO*}", "org_id", build->org_id.text, "config",
                                           config ? TAKE(config) : config_of_template(files),
                                           "defaults", json_object_get(order, "defaults"));
    const Template *template =
        add_start(manifest, json_object_get(order, "start"), err)
            ? build_keep(build, library_derive(build->service, files, manifest, err))
            : NULL;
    return template && (!template_has_start(template) || try_start(build, template, err)) ? template
                                                                                          : NULL;
}
