/* Templates, their tags and their pools. */
#include "api/space/handlers.h"
#include "api/space/views.h"
#include "sandbox/policy.h"
#include "sandbox/templates/templates.h"

enum { REFERENCE_MAX = 384 };

static json_t *keys_of(json_t *set)
{
    json_t *keys = json_array();

    for (void *each = json_object_iter(set); each; each = json_object_iter_next(set, each))
        json_array_append_new(keys, json_string(json_object_iter_key(each)));
    return keys;
}

static json_t *config_view(const json_t *config)
{
    static const char *const keys[] = { "user",  "env",    "workdir",     "entrypoint", "cmd",
                                        "shell", "labels", "healthcheck", "stop_signal" };
    json_t *view =
        json_pack("{so so}", "exposed_ports", keys_of(json_object_get(config, "exposed_ports")),
                  "volumes", keys_of(json_object_get(config, "volumes")));

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set_new(view, keys[i], json_or_null(json_object_get(config, keys[i])));
    return view;
}

static json_t *start_view(const json_t *start)
{
    return start ? json_pack("{sO sO? so}", "command", json_object_get(start, "command"), "ready",
                             json_object_get(start, "ready"), "timeout",
                             duration_view(json_get_int(start, "timeout")))
                 : json_null();
}

static json_t *defaults_view(const json_t *defaults)
{
    const json_t *stored = json_object_get(defaults, "policy");
    Policy policy;

    policy_from_json(stored, &policy);
    const Stage *stage = stored ? policy_simple_stage(&policy) : NULL;
    return json_pack("{so sO? so ss?}", "resources",
                     resources_view(json_get_int(defaults, "vcpus"),
                                    json_get_int(defaults, "memory_mib"),
                                    json_get_int(defaults, "disk_mib")),
                     "network_policy", json_object_get(defaults, "network_policy"), "idle_timeout",
                     duration_view(stage ? stage->after : 0), "idle_action",
                     stage ? action_names[stage->action] : NULL);
}

static json_t *snapshots_view(const json_t *shapes)
{
    json_t *snapshots = json_array();

    for (size_t i = 0; i < json_array_size(shapes); i++) {
        const json_t *shape = json_array_get(shapes, i);
        json_array_append_new(snapshots,
                              json_pack("{sO sO sO}", "vcpu", json_object_get(shape, "vcpus"),
                                        "memory_mib", json_object_get(shape, "memory_mib"),
                                        "snapshot_hash", json_object_get(shape, "snapshot_id")));
    }
    return snapshots;
}

static json_t *variant_view(const char *name, const json_t *row)
{
    const json_t *manifest = json_object_get(row, "manifest");
    const json_t *shapes = json_object_get(row, "shapes");
    const char *digest = json_get_text(row, "digest");
    const char *tag = json_get_text(row, "tag");
    json_t *view = defaults_view(json_object_get(manifest, "defaults"));

    json_object_update_new(
        view,
        json_pack("{so ss? ss+ sn ss so so sb so so so so s{sI sI}}", "reference",
                  json_sprintf("%s%s%s", name, tag ? ":" : "@sha256:", tag ? tag : digest), "tag",
                  tag, "content_hash", "sha256:", digest, "runtime", "arch", "x86_64", "built_at",
                  json_timestamp(json_get_int(row, "created_at")), "artifact_size_bytes",
                  json_count(json_get_int(row, "size")), "has_base_snapshot",
                  json_array_size(shapes) > 0, "base_snapshot_size_bytes",
                  json_count(json_get_int(json_array_get(shapes, 0), "size")), "snapshots",
                  snapshots_view(shapes), "config", config_view(json_object_get(row, "config")),
                  "start", start_view(json_object_get(manifest, "start")), "pool", "size",
                  (json_int_t)json_get_int(row, "pool"), "ready",
                  (json_int_t)json_get_int(row, "pooled")));
    return view;
}

static json_t *template_view(const ApiCall *call, const char *name, Error **err)
{
    AUTO_JSON json_t *rows = templates_describe(call->context, call->caller.org_id, name, err);
    size_t count = json_array_size(rows);

    if (!rows)
        return NULL;
    json_t *variants = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(variants, variant_view(name, json_array_get(rows, i)));
    return json_pack(
        "{ss sn so so so}", "name", name, "description", "variants", variants, "created_at",
        json_timestamp(json_get_int(json_array_get(rows, count - 1), "created_at")), "updated_at",
        json_timestamp(json_get_int(json_array_get(rows, 0), "created_at")));
}

bool space_list_templates(ApiCall *call, Error **err)
{
    const size_t page_bytes = 8 * MIB;
    const char *last = NULL;
    size_t bytes = 0;
    size_t taken = 0;
    Page page;

    AUTO_JSON json_t *names =
        api_page(call, "templates", &page, err)
            ? templates_names(call->context, call->caller.org_id, page.after, page.limit + 1, err)
            : NULL;
    if (!names)
        return false;
    json_t *data = json_array();
    for (; taken < MIN_OF(json_array_size(names), page.limit) && bytes < page_bytes; taken++) {
        last = json_string_value(json_array_get(names, taken));
        json_t *view = template_view(call, last, NULL);
        bytes += json_dumpb(view, NULL, 0, JSON_COMPACT);
        json_array_append_new(data, view);
    }
    return api_reply_page(call, &page, data, taken < json_array_size(names) ? last : NULL);
}

/* The route's {name}, with what `key` names after the separator; or with NULL, nothing more. */
static bool read_reference(const ApiCall *call, const char *separator, const char *key,
                           TemplateReference *out, Error **err)
{
    const char *name = api_param(call, "name");
    AUTO_FREE char *text = xasprintf("%s%s%s", name, separator, key ? api_param(call, key) : "");

    if (!template_reference_parse(text, out, NULL) || !text_equal(out->name, name))
        return error_set(err, ERR_INVALID, "the path has no valid name%s%s of a template",
                         key ? " and " : "", key ? key : "");
    if (!key)
        out->tag[0] = '\0';
    return true;
}

bool space_get_template(ApiCall *call, Error **err)
{
    TemplateReference what;
    return read_reference(call, "", NULL, &what, err) &&
           api_reply(call, 200, template_view(call, what.name, err));
}

static bool remove_named(ApiCall *call, const char *separator, const char *key, Error **err)
{
    TemplateReference what;
    return read_reference(call, separator, key, &what, err) &&
           templates_remove(call->context, call->caller.org_id, &what, err) &&
           api_reply_empty(call);
}

bool space_delete_template(ApiCall *call, Error **err)
{
    return remove_named(call, "", NULL, err);
}

bool space_delete_tag(ApiCall *call, Error **err)
{
    return remove_named(call, ":", "tag", err);
}

bool space_delete_release(ApiCall *call, Error **err)
{
    return remove_named(call, "@sha256:", "digest", err);
}

bool space_set_tag(ApiCall *call, Error **err)
{
    TemplateReference source;
    TemplateReference tag;
    const char *text = NULL;
    Fields body;

    return read_reference(call, ":", "tag", &tag, err) && api_body(call, &body, err) &&
           field_text(&body, "source", FIELD_REQUIRED, 1, REFERENCE_MAX, &text, err) &&
           template_reference_parse(text, &source, err) &&
           templates_tag(call->context, call->caller.org_id, &source, &tag, err) &&
           api_reply(call, 200, template_view(call, tag.name, err));
}

bool space_set_pool(ApiCall *call, Error **err)
{
    TemplateReference tag;
    int64_t size = 0;
    Fields body;

    return read_reference(call, ":", "tag", &tag, err) && api_body(call, &body, err) &&
           field_int(&body, "size", FIELD_REQUIRED, 0, POOLED_PER_ORG_MAX, &size, err) &&
           templates_set_pool(call->context, call->caller.org_id, &tag, size, err) &&
           api_reply(call, 200, template_view(call, tag.name, err));
}

bool space_prune_templates(ApiCall *call, Error **err)
{
    return api_reply(call, 200, templates_prune(call->context, call->caller.org_id, err));
}
