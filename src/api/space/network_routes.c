/* What a sandbox may reach, and what it has tried to. */
#include "api/space/handlers.h"
#include "api/space/views.h"
#include "sandbox/egress/egress.h"
#include "store/digest.h"

bool space_network_policy(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    char digest[DIGEST_TEXT_SIZE];
    Id id;

    if (!space_sandbox_id(call, &id, err) ||
        !sandboxes_get(call->context, call->caller.org_id, id, &view, err))
        return false;
    json_t *policy = egress_describe(call->context, &view.record);
    AUTO_FREE char *text = json_compact(policy);
    digest_text(bytes_of_text(text), digest);
    AUTO_FREE char *tag = xasprintf("\"%.32s\"", digest);
    http_add_header(call->http, "ETag", tag);
    return api_reply(call, 200, policy);
}

static bool read_position(const ApiCall *call, const Page *page, uint64_t *out, Error **err)
{
    const char *text = *page->after ? page->after : api_query(call, "after");

    if (!text || parse_decimal(text, INT64_MAX, out))
        return true;
    error_fill(err, ERR_INVALID, "after must be an event's position");
    return error_detail(err, "field", "after");
}

bool space_network_events(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    uint64_t after = 0;
    Page page;
    Id id;

    if (!space_sandbox_id(call, &id, err) || !api_page(call, "network-events", &page, err) ||
        !read_position(call, &page, &after, err) ||
        !sandboxes_recall(call->context, call->caller.org_id, id, &view, err))
        return false;
    AUTO_JSON json_t *rows = egress_events(call->context, id, (int64_t)after, page.limit + 1, err);
    if (!rows)
        return false;

    bool has_more = json_array_remove(rows, page.limit) == 0;
    AUTO_FREE char *next = xasprintf(
        "%lld", (long long)json_get_int(json_array_get(rows, page.limit - 1), "position"));
    return api_reply_page(call, &page, network_events_view(rows), has_more ? next : NULL);
}

bool space_list_egress_profiles(ApiCall *call, Error **err)
{
    AUTO_JSON json_t *profiles = egress_profiles(call->context);
    json_t *data = json_array();
    const char *name;
    json_t *profile;

    (void)err;
    json_object_foreach (profiles, name, profile) {
        json_t *item = json_pack("{ss s{} sn}", "name", name, "env", "setup");
        json_object_update(item, profile);
        json_array_append_new(data, item);
    }
    return api_reply(call, 200, json_pack("{so sn}", "data", data, "next_cursor"));
}
