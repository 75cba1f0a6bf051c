#include "api/space/build_request.h"

#include <string.h>

#include "api/base64.h"
#include "api/space/requests.h"
#include "sandbox/templates/templates.h"
#include "template/dockerfile/parse.h"

#define START_TIME (2 * MINUTE)
#define START_TIME_MAX (30 * MINUTE)

enum { TAGS_MAX = 32, NAME_MAX_BYTES = 512, WORDS_MAX = 256, WORD_MAX = 32 << 10 };
enum { REGISTRIES_MAX = 64, CREDENTIAL_MAX = 16 << 10 };

static bool copy_text(const Fields *in, const char *key, json_t *out, Error **err)
{
    const char *text = NULL;

    if (!field_text(in, key, FIELD_OPTIONAL, 1, NAME_MAX_BYTES, &text, err))
        return false;
    if (text)
        json_object_set_new(out, key, json_string(text));
    return true;
}

static bool copy_switch(const Fields *in, const char *key, json_t *out, Error **err)
{
    bool is_on = false;
    return field_bool(in, key, FIELD_OPTIONAL, &is_on, err) &&
           json_object_set_new(out, key, json_boolean(is_on)) == 0;
}

static bool copy_words(const Fields *in, const char *key, FieldNeed need, size_t most, json_t *out,
                       Error **err)
{
    json_t *words = NULL;
    size_t bytes = 0;

    if (!field_array(in, key, need, 1, most, &words, err))
        return false;
    for (size_t i = 0; i < json_array_size(words); i++) {
        const json_t *word = json_array_get(words, i);
        if (!json_is_string(word) || json_string_has_nul(word))
            return field_fail(in, key, err, ERR_MALFORMED, "must be strings with no NUL");
        if ((bytes += json_string_length(word)) > WORD_MAX)
            return field_fail(in, key, err, ERR_INVALID, "is over %d bytes in all", WORD_MAX);
    }
    if (words)
        json_object_set_new(out, key, json_deep_copy(words));
    return true;
}

static bool read_tags(const Fields *body, json_t *order, Error **err)
{
    if (!copy_words(body, "tags", FIELD_REQUIRED, TAGS_MAX, order, err))
        return false;
    json_t *tags = json_object_get(order, "tags");
    for (size_t i = 0; i < json_array_size(tags); i++) {
        TemplateReference tag;
        if (!template_reference_parse(json_string_value(json_array_get(tags, i)), &tag, err) ||
            !templates_check_tag(&tag, err))
            return error_wrap(err, "tags[%zu]", i) || error_detail(err, "field", "tags");
        json_array_set_new(tags, i, json_sprintf("%s:%s", tag.name, tag.tag));
    }
    return true;
}

static bool read_source(const Fields *body, json_t *order, Id *upload, Error **err)
{
    const json_t *dockerfile = field_get(body, "dockerfile");
    const char *id = NULL;

    if (!copy_text(body, "image", order, err) ||
        !field_text(body, "upload_id", FIELD_OPTIONAL, 1, NAME_MAX_BYTES, &id, err))
        return false;
    if (id && !id_parse(id, upload))
        return field_fail(body, "upload_id", err, ERR_MALFORMED, "is no id");
    const char *image = json_get_text(order, "image");
    if (!dockerfile)
        return id || (image ? image_reference_check(image, err)
                            : field_fail(body, "dockerfile", err, ERR_MALFORMED,
                                         "is required, or else image or upload_id"));
    if (!json_is_string(dockerfile) || image)
        return field_fail(body, "dockerfile", err, ERR_MALFORMED,
                          "must be a string, and cannot go with image");

    Bytes text = { (const uint8_t *)json_string_value(dockerfile), json_string_length(dockerfile) };
    return json_object_set_new(order, "plan", dockerfile_parse(text, err)) == 0 ||
           error_detail(err, "field", "dockerfile");
}

/* In the form of Docker's config.json, or as a name and a password. */
static json_t *read_credential(const Fields *entry, Error **err)
{
    const char *encoded = NULL;
    const char *token = NULL;
    const char *user = NULL;
    const char *password = "";

    if (!field_text(entry, "auth", FIELD_OPTIONAL, 0, CREDENTIAL_MAX, &encoded, err) ||
        !field_text(entry, "identitytoken", FIELD_OPTIONAL, 0, CREDENTIAL_MAX, &token, err) ||
        !field_text(entry, "username", FIELD_OPTIONAL, 1, CREDENTIAL_MAX, &user, err) ||
        !field_text(entry, "password", user ? FIELD_REQUIRED : FIELD_OPTIONAL, 0, CREDENTIAL_MAX,
                    &password, err))
        return NULL;
    AUTO_FREE char *pair = xasprintf("%s:%s", user ? user : "", password);
    AUTO_BUFFER Buffer digits = { 0 };
    base64_encode(bytes_of_text(pair), &digits);
    return json_pack("{ss* ss*}", "auth", user ? buffer_text(&digits) : encoded, "identitytoken",
                     token);
}

static bool read_auth(const Fields *body, json_t *order, Error **err)
{
    json_t *auth = json_object();
    const char *registry;
    const json_t *value;
    Fields all;

    json_object_set_new(order, "auth", auth);
    if (!field_object(body, "registry_auth", FIELD_OPTIONAL, &all, err))
        return false;
    if (json_object_size(all.object) > REGISTRIES_MAX)
        return field_fail(body, "registry_auth", err, ERR_INVALID, "has more than %d registries",
                          REGISTRIES_MAX);
    json_object_foreach (all.object, registry, value) {
        Fields entry;
        if (!field_object(&all, registry, FIELD_REQUIRED, &entry, err) ||
            json_object_set_new(auth, registry, read_credential(&entry, err)) < 0)
            return false;
    }
    return true;
}

static bool read_start(const Fields *body, json_t *order, Error **err)
{
    static const char *const known[] = { "command", "ready", "timeout", NULL };
    AUTO_JSON json_t *start = json_object();
    int64_t timeout = START_TIME;
    Fields in;

    if (!field_object(body, "start", FIELD_OPTIONAL, &in, err) || !fields_strict(&in, known, err) ||
        !copy_words(&in, "command", FIELD_OPTIONAL, WORDS_MAX, start, err) ||
        !copy_words(&in, "ready", FIELD_OPTIONAL, WORDS_MAX, start, err) ||
        !field_duration(&in, "timeout", FIELD_OPTIONAL, &timeout, err))
        return false;
    if (timeout < MILLISECOND || timeout > START_TIME_MAX)
        return field_fail(&in, "timeout", err, ERR_INVALID, "must be from 1ms to 30m");
    json_object_set_new(start, "timeout", json_integer(timeout));
    if (in.object)
        json_object_set(order, "start", start);
    return true;
}

/* `defaults` or `builder`, which are parts of a create. */
static bool read_part(const Fields *body, const char *key, const char *const known[],
                      const ServiceSettings *settings, json_t *order, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord record = { 0 };
    AUTO_FREE char *runtime = NULL;
    Fields in;

    if (!field_object(body, key, FIELD_OPTIONAL, &in, err) || !fields_strict(&in, known, err) ||
        !read_runtime(&in, &runtime, err) || !read_sandbox_options(&in, settings, &record, err))
        return false;
    json_t *part = json_pack("{ss* sO* sO*}", "runtime", runtime, "network_policy",
                             record.network_policy, "policy", record.policy);
    const char *const names[] = { "vcpus", "memory_mib", "disk_mib" };
    const int64_t sizes[] = { record.asked_vcpus, record.asked_memory_mib, record.asked_disk_mib };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (sizes[i])
            json_object_set_new(part, names[i], json_integer(sizes[i]));
    }
    return json_object_set_new(order, key, part) == 0;
}

json_t *read_build(const Fields *body, const ServiceSettings *settings, Id *upload, Error **err)
{
    static const char *const known[] = { "tags",          "dockerfile", "image",    "upload_id",
                                         "build_args",    "target",     "no_cache", "pull",
                                         "registry_auth", "insecure",   "start",    "defaults",
                                         "builder",       NULL };
    static const char *const of_defaults[] = { "resources",    "network_policy", "auto_lifecycle",
                                               "idle_timeout", "idle_action",    NULL };
    static const char *const of_builder[] = { "resources", "network_policy", "runtime", NULL };
    AUTO_JSON json_t *order = json_object();
    AUTO_JSON json_t *arguments = NULL;

    if (!fields_strict(body, known, err) || !read_tags(body, order, err) ||
        !read_source(body, order, upload, err) ||
        !read_variables(body, "build_args", &arguments, err) ||
        !copy_text(body, "target", order, err) || !copy_switch(body, "no_cache", order, err) ||
        !copy_switch(body, "pull", order, err) || !copy_switch(body, "insecure", order, err) ||
        !read_auth(body, order, err) || !read_start(body, order, err) ||
        !read_part(body, "defaults", of_defaults, settings, order, err) ||
        !read_part(body, "builder", of_builder, settings, order, err))
        return NULL;
    json_object_set_new(order, "arguments", arguments ? json_deep_copy(arguments) : json_object());
    if (!json_object_size(json_object_get(order, "defaults")))
        json_object_del(order, "defaults");
    return TAKE(order);
}
