#include "cli/mcp/bounds.h"

#include "cli/egress/policy.h"
#include "cli/sandbox/requests.h"
#include "cli/template/names.h"

#define INTERPRETER_TEMPLATE "code-interpreter-v1"

static void describe_network(Bounds *bounds)
{
    const json_t *egress =
        json_object_get(json_object_get(bounds->request, "network_policy"), "egress");
    const TextList *profiles = &bounds->settings->run.egress_profiles;
    AUTO_BUFFER Buffer allowed = { 0 };

    if (json_array_size(json_object_get(egress, "allow")) ||
        text_equal(json_get_text(egress, "default_action"), "allow")) {
        AUTO_FREE char *rules = json_compact(egress);
        buffer_printf(&allowed, " The rules: %s.", rules);
    }
    for (size_t i = 0; i < profiles->count; i++) {
        if (!text_after(profiles->items[i], "no:"))
            buffer_printf(&allowed, " The hosts for %s are allowed.", profiles->items[i]);
    }
    bounds->has_egress = allowed.len > 0;
    bounds->network =
        xasprintf("Sandboxes have %s network access, and only the user can change that.%s",
                  bounds->has_egress ? "limited" : "no", buffer_text(&allowed));
}

bool bounds_read(const Settings *settings, Bounds *bounds, Error **err)
{
    *bounds = (Bounds){ settings, .request = request_for_sandbox(settings, err) };
    if (!bounds->request)
        return false;
    if (settings->run.idle_timeout % SECOND)
        return error_set(err, ERR_INVALID, "--idle-timeout must be whole seconds");

    /* Without a policy of its own, a sandbox would get its template's or the server's. */
    if (!json_object_get(bounds->request, "network_policy"))
        json_object_set_new(bounds->request, "network_policy",
                            json_pack("{s{ss}}", "egress", "default_action", "deny"));
    if (!settings->run.keep)
        json_object_set_new(bounds->request, "idle_action", json_string("delete"));
    json_object_update_missing_new(json_object_get(bounds->request, "metadata"),
                                   json_pack("{ss}", "created_by", "berth-mcp"));
    describe_network(bounds);
    bounds->roster = roster_new((size_t)settings->mcp.max_sandboxes, err);
    return bounds->roster != NULL;
}

void bounds_free(Bounds *bounds)
{
    json_decref(bounds->request);
    free(bounds->network);
}

/* The flags' profiles, and a refusal of each that the server would add unasked. */
static bool choose_profiles(const Settings *settings, Creation *creation, Error **err)
{
    const TextList *named = &settings->run.egress_profiles;
    AUTO_JSON json_t *page = client_call(
        creation->client, (Transfer){ "GET", .url = "/v1/egress-profiles?limit=1000" }, err);
    Settings chosen = { 0 };
    const json_t *profile;
    size_t index;

    if (!page || json_get_text(page, "next_cursor"))
        return page && error_set(err, ERR_PRECONDITION, "the server has too many egress profiles");
    for (size_t i = 0; i < named->count; i++)
        text_list_add(&chosen.run.egress_profiles, named->items[i]);
    json_array_foreach (json_object_get(page, "data"), index, profile) {
        const char *name = json_get_text(profile, "name") ?: "";
        AUTO_FREE char *refusal = xasprintf("no:%s", name);
        if (json_get_bool(profile, "default") && !text_list_has(named, name))
            text_list_add(&chosen.run.egress_profiles, refusal);
    }
    creation->egress_profiles = profiles_from_flags(&chosen);
    text_list_free(&chosen.run.egress_profiles);
    return true;
}

static bool choose_template(const Settings *settings, Creation *creation, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    if (settings->run.template || settings->run.image)
        return template_for_image(creation->client, settings, creation->request, err);
    AUTO_JSON json_t *interpreter =
        template_variant(creation->client, INTERPRETER_TEMPLATE, &failure);
    if (!interpreter && failure->kind != ERR_NOT_FOUND)
        return error_move(err, &failure);
    return request_set_text(creation->request, "template",
                            interpreter ? INTERPRETER_TEMPLATE : DEFAULT_TEMPLATE, err);
}

bool bounds_prepare(const Bounds *bounds, const char *snapshot_id, Creation *creation, Error **err)
{
    creation->request = json_deep_copy(bounds->request);
    if (!choose_profiles(bounds->settings, creation, err))
        return false;
    if (!snapshot_id)
        return choose_template(bounds->settings, creation, err);
    json_object_del(creation->request, "template");
    return request_set_text(creation->request, "snapshot", snapshot_id, err);
}
