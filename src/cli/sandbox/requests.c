#include "cli/sandbox/requests.h"

#include <string.h>

#include "cli/egress/policy.h"

json_t *request_text(const char *text, Error **err)
{
    json_t *value = json_string(text);

    if (!value)
        error_fill(err, ERR_INVALID, "\"%s\" is not UTF-8, which the API requires", text);
    return value;
}

bool request_set_text(json_t *object, const char *key, const char *text, Error **err)
{
    AUTO_JSON json_t *name = request_text(key, err);
    return name && (!text || json_object_set_new(object, key, request_text(text, err)) == 0);
}

bool request_set_pairs(json_t *object, const char *key, const TextList *pairs, Error **err)
{
    if (pairs->count && !json_object_get(object, key))
        json_object_set_new(object, key, json_object());
    for (size_t i = 0; i < pairs->count; i++) {
        const char *pair = pairs->items[i];
        AUTO_FREE char *name = xstrndup(pair, strcspn(pair, "="));
        if (!request_set_text(json_object_get(object, key), name, pair + strlen(name) + 1, err))
            return false;
    }
    return true;
}

static bool set_duration(json_t *object, const char *key, int64_t duration, Error **err)
{
    AUTO_FREE char *text = duration ? duration_format(duration) : NULL;
    return request_set_text(object, key, text, err);
}

json_t *request_for_sandbox(const Settings *settings, Error **err)
{
    const char *snapshot = settings->run.snapshot;
    AUTO_JSON json_t *request =
        json_pack("{s{so so so} s{}}", "resources", "vcpu", json_count(settings->run.vcpu),
                  "memory_mib", json_count(settings->run.memory_mib), "disk_mib",
                  json_count(settings->run.disk_mib), "metadata");

    bool has_template =
        settings->run.template && !text_equal(settings->run.template, DEFAULT_TEMPLATE);
    if ((snapshot != NULL) + has_template + (settings->run.image != NULL) > 1) {
        error_fill(err, ERR_INVALID, "%s cannot go with %s", snapshot ? "--snapshot" : "--image",
                   has_template ? "--template" : "--image");
        return NULL;
    }
    json_t *policy = NULL;
    if (!policy_from_flags(settings, &policy, err))
        return NULL;
    json_object_set_new(request, "network_policy", policy);

    bool made =
        request_set_text(request, "snapshot", snapshot, err) &&
        request_set_text(request, "template", snapshot ? NULL : settings->run.template, err) &&
        request_set_text(request, "runtime", settings->run.runtime, err) &&
        request_set_text(request, "name", settings->run.name, err) &&
        request_set_pairs(request, "metadata", &settings->run.labels, err) &&
        request_set_pairs(request, "env", &settings->run.env, err) &&
        set_duration(request, "idle_timeout", settings->run.idle_timeout, err) &&
        request_set_text(request, "idle_action", settings->run.idle_action, err);
    return made ? TAKE(request) : NULL;
}

json_t *request_for_command(const Settings *settings, char *const *words, size_t count, Error **err)
{
    AUTO_JSON json_t *request = json_pack("{s[] s{}}", "command", "env");

    for (size_t i = 0; i < count; i++) {
        json_t *word = request_text(words[i], err);
        if (json_array_append_new(json_object_get(request, "command"), word) < 0)
            return NULL;
    }
    bool made = request_set_pairs(request, "env", &settings->run.env, err) &&
                request_set_text(request, "user", settings->run.user, err) &&
                request_set_text(request, "cwd", settings->run.cwd, err) &&
                set_duration(request, "timeout", settings->run.timeout, err);
    return made ? TAKE(request) : NULL;
}
