#include "template/manifest.h"

#include <string.h>

#include "base/clock.h"
#include "template/dockerfile/scope.h"

#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum { SETTINGS_MAX = 256 << 10 };

Digest manifest_digest(const json_t *document)
{
    AUTO_FREE char *text = json_dumps(document, JSON_COMPACT | JSON_SORT_KEYS);
    return digest_of(bytes_of_text(text));
}

static void copy_words(json_t *to, const char *key, const json_t *list)
{
    AUTO_JSON json_t *words = json_array();

    for (size_t i = 0; i < json_array_size(list); i++) {
        if (json_is_string(json_array_get(list, i)))
            json_array_append(words, json_array_get(list, i));
    }
    if (json_array_size(words))
        json_object_set(to, key, words);
}

/* Of a set, only the keys matter. */
static void copy_table(json_t *to, const char *key, json_t *from, bool is_set)
{
    AUTO_JSON json_t *table = json_object();
    const char *name;
    json_t *value;

    json_object_foreach (from, name, value) {
        if (is_set || json_is_string(value))
            json_object_set_new(table, name, is_set ? json_object() : json_incref(value));
    }
    if (json_object_size(table))
        json_object_set(to, key, table);
}

static void copy_healthcheck(json_t *to, const json_t *from)
{
    static const char *const periods[][2] = { { "Interval", "interval" },
                                              { "Timeout", "timeout" },
                                              { "StartPeriod", "start-period" },
                                              { "StartInterval", "start-interval" } };
    AUTO_JSON json_t *check = json_object();

    copy_words(check, "test", json_object_get(from, "Test"));
    if (!json_object_size(check))
        return;
    for (size_t i = 0; i < COUNT_OF(periods); i++) {
        int64_t period = json_get_int(from, periods[i][0]);
        if (period)
            json_object_set_new(check, periods[i][1], json_sprintf("%gs", (double)period / SECOND));
    }
    if (json_get_int(from, "Retries"))
        json_object_set_new(check, "retries",
                            json_sprintf("%d", (int)json_get_int(from, "Retries")));
    json_object_set(to, "healthcheck", check);
}

static json_t *environment_of(const json_t *assignments)
{
    json_t *env = json_pack("{ss}", "PATH", USUAL_PATH);

    for (size_t i = 0; i < json_array_size(assignments); i++) {
        const char *text = json_string_value(json_array_get(assignments, i));
        const char *sign = text ? strchr(text, '=') : NULL;
        AUTO_FREE char *name = sign ? xstrndup(text, (size_t)(sign - text)) : NULL;
        if (name && *name)
            json_object_set_new(env, name, json_string(sign + 1));
    }
    return env;
}

json_t *config_from_image(const json_t *settings, Error **err)
{
    const char *user = json_get_text(settings, "User");
    const char *signal = json_get_text(settings, "StopSignal");
    AUTO_FREE char *workdir = path_clean(json_get_text(settings, "WorkingDir") ?: "");

    if (json_dumpb(settings, NULL, 0, JSON_COMPACT) > SETTINGS_MAX) {
        error_fill(err, ERR_INVALID, "the image's variables and labels come to more than %d KiB",
                   SETTINGS_MAX >> 10);
        return NULL;
    }
    json_t *config = json_pack("{ss so ss+ ss*}", "user", user && *user ? user : "root", "env",
                               environment_of(json_object_get(settings, "Env")), "workdir", "/",
                               workdir, "stop_signal", signal && *signal ? signal : NULL);
    copy_words(config, "entrypoint", json_object_get(settings, "Entrypoint"));
    copy_words(config, "cmd", json_object_get(settings, "Cmd"));
    copy_words(config, "shell", json_object_get(settings, "Shell"));
    copy_words(config, "on_build", json_object_get(settings, "OnBuild"));
    copy_table(config, "labels", json_object_get(settings, "Labels"), false);
    copy_table(config, "exposed_ports", json_object_get(settings, "ExposedPorts"), true);
    copy_table(config, "volumes", json_object_get(settings, "Volumes"), true);
    copy_healthcheck(config, json_object_get(settings, "Healthcheck"));
    return config;
}

/* A built-in template's user is a convenience for commands, and no USER that a build should heed.
 */
json_t *config_of_template(const Template *template)
{
    const json_t *config = json_object_get(template->manifest, "config");

    return config ? json_deep_copy(config)
                  : json_pack("{ss so sb}", "user", template->user, "env",
                              json_deep_copy(template->env), "builds_as_root", true);
}

json_t *config_command(const json_t *config)
{
    json_t *entrypoint = json_object_get(config, "entrypoint");
    json_t *argv = json_array();

    /* To Docker, [""] means none. */
    if (json_array_size(entrypoint) != 1 || json_string_length(json_array_get(entrypoint, 0)))
        json_array_extend(argv, entrypoint);
    json_array_extend(argv, json_object_get(config, "cmd"));
    return argv;
}
