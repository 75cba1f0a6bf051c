/* Templates and their tags. A template's id is its name. */
#include <string.h>

#include "api/e2b/inside.h"
#include "runtime/disk.h"
#include "sandbox/build/builds.h"
#include "sandbox/pool.h"
#include "sandbox/templates/templates.h"

enum { TAGS_MAX = 32 };

const char *e2b_build_state(const json_t *record)
{
    return !build_has_ended(record)          ? "building"
           : json_get_text(record, "digest") ? "ready"
                                             : "error";
}

/* The build's tags under that name. */
static json_t *tags_under(const json_t *build, const char *name)
{
    const json_t *all = json_object_get(build, "tags");
    json_t *tags = json_array();

    for (size_t i = 0; i < json_array_size(all); i++) {
        const char *rest = text_after(json_string_value(json_array_get(all, i)), name);
        if (rest && *rest == ':')
            json_array_append_new(tags, json_string(e2b_tag_out(rest + 1)));
    }
    return tags;
}

static json_t *recent_builds(const ApiCall *call)
{
    return builds_list(call->context, call->caller.org_id, (Id){ 0 }, BUILDS_KEPT_PER_ORG, NULL);
}

/* Once no build on record has made it, the start of its digest stands in. */
static json_t *build_id_of(const json_t *builds, const char *digest)
{
    Id id = { 0 };

    for (size_t i = 0; i < json_array_size(builds); i++) {
        if (text_equal(json_get_text(json_array_get(builds, i), "digest"), digest))
            return json_string(json_get_text(json_array_get(builds, i), "id"));
    }
    id_parse_bare(digest, &id);
    return json_id("", id);
}

static json_t *sizes_view(const json_t *sizes)
{
    return json_pack(
        "{sI sI sI}", "cpuCount", (json_int_t)(json_get_int(sizes, "vcpus") ?: DEFAULT_VCPUS),
        "memoryMB", (json_int_t)(json_get_int(sizes, "memory_mib") ?: DEFAULT_MEMORY_MIB),
        "diskSizeMB", (json_int_t)(json_get_int(sizes, "disk_mib") ?: DEFAULT_DISK_MIB));
}

static json_t *template_view(const ApiCall *call, const char *name, const json_t *builds,
                             Error **err)
{
    AUTO_JSON json_t *rows = templates_describe(call->context, call->caller.org_id, name, err);
    const json_t *chosen = json_array_get(rows, 0);
    size_t count = json_array_size(rows);

    if (!rows)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        if (text_equal(json_get_text(json_array_get(rows, i), "tag"), "latest"))
            chosen = json_array_get(rows, i);
    }
    const json_t *manifest = json_object_get(chosen, "manifest");
    json_t *view = sizes_view(json_object_get(manifest, "defaults"));
    json_object_update_new(
        view,
        json_pack("{so so so ss ss}", "buildID",
                  build_id_of(builds, json_get_text(chosen, "digest")), "createdAt",
                  json_timestamp(json_get_int(json_array_get(rows, count - 1), "created_at")),
                  "updatedAt", json_timestamp(json_get_int(json_array_get(rows, 0), "created_at")),
                  "envdVersion", ENVD_VERSION, "status", "ready"));
    json_object_set_new(view, "defaultBuild", json_copy(view));
    json_object_update_new(view, json_pack("{ss s[s] s[s] sb sb sn sn si si ss}", "templateID",
                                           name, "aliases", name, "names", name, "public", false,
                                           "isDefault", !json_object_get(manifest, "org_id"),
                                           "createdBy", "lastSpawnedAt", "spawnCount", 0,
                                           "buildCount", (int)count, "buildStatus", "ready"));
    return view;
}

bool e2b_list_templates(ApiCall *call, Error **err)
{
    size_t limit = TAGS_PER_ORG_MAX;

    if (text_after(call->route->pattern, "/v2") && !e2b_read_limit(call, &limit, err))
        return false;
    AUTO_JSON json_t *names = templates_names(call->context, call->caller.org_id,
                                              api_query(call, "nextToken") ?: "", limit + 1, err);
    AUTO_JSON json_t *builds = recent_builds(call);
    json_t *items = names ? json_array() : NULL;

    for (size_t i = 0; i < json_array_size(names); i++)
        json_array_append_new(
            items, template_view(call, json_string_value(json_array_get(names, i)), builds, NULL));
    return items && e2b_reply_page(call, items, limit, "templateID");
}

/* One that cannot be a name is missing, like any other. */
static bool read_name(const ApiCall *call, TemplateReference *out, Error **err)
{
    return e2b_parse_template(api_param(call, "name"), out, NULL) ||
           error_set(err, ERR_NOT_FOUND, "there is no template named %.256s",
                     api_param(call, "name"));
}

bool e2b_get_template(ApiCall *call, Error **err)
{
    AUTO_JSON json_t *builds = recent_builds(call);
    TemplateReference what;

    return read_name(call, &what, err) &&
           api_reply(call, 200, template_view(call, what.name, builds, err));
}

bool e2b_find_alias(ApiCall *call, Error **err)
{
    TemplateReference what;

    if (!read_name(call, &what, err))
        return false;
    AUTO_JSON json_t *found =
        strpbrk(api_param(call, "name"), ":@")
            ? e2b_find_template(call, api_param(call, "name"), err)
            : templates_describe(call->context, call->caller.org_id, what.name, err);
    return found &&
           api_reply(call, 200, json_pack("{ss sb}", "templateID", what.name, "public", false));
}

bool e2b_delete_template(ApiCall *call, Error **err)
{
    const char *id = api_param(call, "name");
    AUTO_ERROR Error *failure = NULL;
    TemplateReference what;

    if (e2b_delete_snapshots(call, id, &failure))
        return api_reply_empty(call);
    if (failure->kind != ERR_NOT_FOUND)
        return error_move(err, &failure);
    if (!read_name(call, &what, err))
        return false;
    if (!strchr(id, ':'))
        what.tag[0] = '\0';
    return templates_remove(call->context, call->caller.org_id, &what, err) &&
           api_reply_empty(call);
}

bool e2b_publish(ApiCall *call, Error **err)
{
    TemplateReference what;
    Fields body;

    if (!read_name(call, &what, err) || !api_body(call, &body, err))
        return false;
    if (json_is_true(field_get(&body, "public")))
        return e2b_lacks("public templates: each belongs to its organization", err);
    AUTO_JSON json_t *rows = templates_describe(call->context, call->caller.org_id, what.name, err);
    return rows && api_reply(call, 200, json_pack("{s[s]}", "names", what.name));
}

bool e2b_list_tags(ApiCall *call, Error **err)
{
    TemplateReference what;
    AUTO_JSON json_t *rows =
        read_name(call, &what, err)
            ? templates_describe(call->context, call->caller.org_id, what.name, err)
            : NULL;
    AUTO_JSON json_t *builds = recent_builds(call);
    json_t *tags = rows ? json_array() : NULL;

    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (json_get_text(row, "tag"))
            json_array_append_new(
                tags, json_pack("{ss so so}", "tag", e2b_tag_out(json_get_text(row, "tag")),
                                "buildID", build_id_of(builds, json_get_text(row, "digest")),
                                "createdAt", json_timestamp(json_get_int(row, "created_at"))));
    }
    return api_reply(call, 200, tags);
}

json_t *e2b_read_tags(const Fields *body, FieldNeed need, const char *name, Error **err)
{
    AUTO_JSON json_t *tags = json_array();
    json_t *given = NULL;

    if (!field_array(body, "tags", need, need == FIELD_REQUIRED, TAGS_MAX, &given, err))
        return NULL;
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *item = json_array_get(given, i);
        const char *tag =
            json_string_value(item) && !json_string_has_nul(item) ? json_string_value(item) : "";
        const char *after_name = text_after(text_after(tag, name) ?: "", ":");
        json_t *whole = json_sprintf("%s:%s", name, e2b_tag_in(after_name ?: tag));
        TemplateReference checked;
        json_array_append_new(tags, whole);
        if (!template_reference_parse(json_string_value(whole), &checked, err) ||
            !templates_check_tag(&checked, err)) {
            error_prefix(err, "tags[%zu]", i);
            return NULL;
        }
    }
    return TAKE(tags);
}

static TemplateReference tag_at(const json_t *tags, size_t index)
{
    TemplateReference tag = { 0 };

    template_reference_parse(json_string_value(json_array_get(tags, index)), &tag, NULL);
    return tag;
}

bool e2b_add_tags(ApiCall *call, Error **err)
{
    const char *target = NULL;
    TemplateReference source;
    Fields body;

    if (!api_body(call, &body, err) ||
        !field_text(&body, "target", FIELD_REQUIRED, 1, E2B_NAME_MAX, &target, err))
        return false;
    AUTO_JSON json_t *found = e2b_find_template(call, target, err);
    if (!found || !template_reference_parse(json_get_text(found, "reference"), &source, err))
        return false;
    AUTO_JSON json_t *tags = e2b_read_tags(&body, FIELD_REQUIRED, source.name, err);
    for (size_t i = 0; i < json_array_size(tags); i++) {
        TemplateReference tag = tag_at(tags, i);
        if (!templates_tag(call->context, call->caller.org_id, &source, &tag, err))
            return false;
    }
    AUTO_JSON json_t *builds = recent_builds(call);
    return tags && api_reply(call, 201,
                             json_pack("{so sO}", "buildID",
                                       build_id_of(builds, json_get_text(found, "digest")), "tags",
                                       field_get(&body, "tags")));
}

bool e2b_remove_tags(ApiCall *call, Error **err)
{
    const char *name = NULL;
    TemplateReference what;
    Fields body;

    if (!api_body(call, &body, err) ||
        !field_text(&body, "name", FIELD_REQUIRED, 1, E2B_NAME_MAX, &name, err) ||
        !e2b_parse_template(name, &what, err))
        return false;
    AUTO_JSON json_t *tags = e2b_read_tags(&body, FIELD_REQUIRED, what.name, err);
    for (size_t i = 0; i < json_array_size(tags); i++) {
        TemplateReference tag = tag_at(tags, i);
        if (!templates_remove(call->context, call->caller.org_id, &tag, err))
            return false;
    }
    return tags && api_reply_empty(call);
}

/* Whether the query's list is missing, or names one of the words. */
static bool is_asked_for(const ApiCall *call, const char *key, const json_t *words)
{
    AUTO_FREE char *list = xasprintf(",%s,", api_query(call, key) ?: "");
    bool is_named = !api_query(call, key);

    for (size_t i = 0; i < json_array_size(words); i++) {
        AUTO_FREE char *word = xasprintf(",%s,", json_string_value(json_array_get(words, i)));
        is_named |= strstr(list, word) != NULL;
    }
    return is_named;
}

bool e2b_list_builds(ApiCall *call, Error **err)
{
    Id before = id_of(api_query(call, "nextToken"));
    TemplateReference what;
    size_t limit;
    AUTO_JSON json_t *builds =
        read_name(call, &what, err) && e2b_read_limit(call, &limit, err)
            ? builds_list(call->context, call->caller.org_id, before, BUILDS_KEPT_PER_ORG, err)
            : NULL;
    if (!builds)
        return false;

    json_t *items = json_array();
    for (size_t i = 0; i < json_array_size(builds); i++) {
        const json_t *build = json_array_get(builds, i);
        AUTO_JSON json_t *tags = tags_under(build, what.name);
        AUTO_JSON json_t *state = json_pack("[s]", e2b_build_state(build));
        int64_t created = json_get_int(build, "created_at");
        int64_t ended = json_get_int(build, "completed_at");
        if (!json_array_size(tags) || !is_asked_for(call, "tags", tags) ||
            !is_asked_for(call, "statuses", state))
            continue;
        json_t *item = sizes_view(json_object_get(build, "builder"));
        json_object_update_new(
            item, json_pack("{ss ss sO so so so*}", "buildID", json_get_text(build, "id"), "status",
                            e2b_build_state(build), "tags", tags, "createdAt",
                            json_timestamp(created), "updatedAt", json_timestamp(ended ?: created),
                            "finishedAt", ended ? json_timestamp(ended) : NULL));
        json_array_append_new(items, item);
    }
    return e2b_reply_page(call, items, limit, "buildID");
}
