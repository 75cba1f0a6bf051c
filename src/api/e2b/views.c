/* Sandboxes as E2B's clients see them. */
#include <string.h>

#include "api/e2b/inside.h"
#include "api/ports/domain.h"

E2bState e2b_state(const SandboxRecord *record)
{
    if (record->state >= SANDBOX_DELETING ||
        (record->state == SANDBOX_FAILED && !id_is_set(record->disk)))
        return E2B_GONE;
    switch (record->state) {
    case SANDBOX_CREATING:
    case SANDBOX_RESUMING:
    case SANDBOX_RESTORING:
    case SANDBOX_STARTING:
        return E2B_RUNNING;
    default:
        return lease_is_running(record) ? E2B_RUNNING : E2B_PAUSED;
    }
}

static json_t *template_name(const SandboxRecord *record)
{
    const char *template = record->template ?: "";
    return json_stringn(template, strcspn(template, ":@"));
}

/* A client puts "PORT-ID." before it. Never null, which would lead tokens to E2B's own hosts. */
static json_t *domain_for(const HttpRequest *request)
{
    AUTO_FREE char *authority = api_authority(request);
    bool is_local = text_after(authority, "127.") || domain_covers(authority, "localhost") ||
                    text_after(authority, "[::1]");
    bool takes_user_info = text_after(http_header(request, "User-Agent") ?: "", "e2b-python-sdk/");
    AUTO_FREE char *domain = *domain_name()    ? domain_with_port(request, domain_name())
                             : takes_user_info ? xasprintf("@%s", authority)
                             : is_local        ? domain_with_port(request, LOCAL_DOMAIN)
                                               : xstrdup("berth-has-no-domain.invalid");

    return json_text(domain);
}

static json_t *common_view(const SandboxRecord *record)
{
    return json_pack("{ss so so ss ss sI sI}", "sandboxID", id_bare(record->id).text, "templateID",
                     template_name(record), "alias", template_name(record), "clientID", "berth",
                     "envdVersion", ENVD_VERSION, "cpuCount", (json_int_t)record->vcpus, "memoryMB",
                     (json_int_t)record->memory_mib);
}

json_t *e2b_access_view(const ApiCall *call, const SandboxRecord *record)
{
    json_t *view = common_view(record);

    json_object_update_new(view, json_pack("{ss ss so}", "envdAccessToken",
                                           e2b_token(call, TOKEN_ACCESS, record->id).text,
                                           "trafficAccessToken",
                                           e2b_token(call, TOKEN_TRAFFIC, record->id).text,
                                           "domain", domain_for(call->http)));
    return view;
}

json_t *e2b_metadata_text(const json_t *value)
{
    AUTO_FREE char *text = json_is_string(value) ? xstrdup(json_string_value(value))
                                                 : json_dumps(value, JSON_ENCODE_ANY);
    return json_text(text);
}

json_t *e2b_listed_view(const SandboxView *view)
{
    const SandboxRecord *record = &view->record;
    bool is_running = e2b_state(record) == E2B_RUNNING;
    json_t *out = common_view(record);
    json_t *metadata = json_object();
    const char *key;
    const json_t *value;
    bool wakes;

    Lease lease = lease_of(record, &wakes);
    int64_t end = lease.timeout && record->ends_at ? record->ends_at
                  : is_running                     ? view->expires_at
                                                         ?: time_add(record->created_at, TIMEOUT_SECONDS_MAX * SECOND)
                                                   : record->updated_at;
    json_object_foreach (record->metadata, key, value)
        json_object_set_new(metadata, key, e2b_metadata_text(value));
    json_object_update_new(
        out,
        json_pack("{so so sI ss so so so s[]}", "startedAt", json_timestamp(record->created_at),
                  "endAt", json_timestamp(end), "diskSizeMB", (json_int_t)record->disk_mib, "state",
                  is_running ? "running" : "paused", "metadata", metadata, "pausedRetentionSeconds",
                  json_count(lease.retention / SECOND), "expiresAt",
                  json_timestamp(is_running ? 0 : view->expires_at), "volumeMounts"));
    return out;
}

json_t *e2b_detail_view(const ApiCall *call, const SandboxView *view)
{
    json_t *out = e2b_listed_view(view);
    bool wakes;
    Lease lease = lease_of(&view->record, &wakes);

    json_object_update_new(out, e2b_access_view(call, &view->record));
    json_object_set_new(out, "lifecycle",
                        json_pack("{ss sb}", "onTimeout",
                                  lease.action == ACTION_DELETE ? "kill" : "pause", "autoResume",
                                  wakes));
    e2b_add_network_view(call, &view->record, out);
    return out;
}

json_t *e2b_variables(const SandboxRecord *record)
{
    return json_pack("{ss ss so}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID",
                     id_bare(record->id).text, "E2B_TEMPLATE_ID", template_name(record));
}
