#include "api/e2b/inside.h"
#include "api/space/requests.h"
#include "sandbox/egress/egress.h"
#include "sandbox/snapshots.h"

enum { V1_TIMEOUT = 15, V2_TIMEOUT = 300 };

static bool refuse_absent(const Fields *body, Error **err)
{
    Fields iam;

    return e2b_refuse_member(body, "volumeMounts", "volumes", err) &&
           (!field_get(body, "mcp") || e2b_lacks("the MCP gateway", err)) &&
           field_object(body, "iam", FIELD_OPTIONAL, &iam, err) &&
           e2b_refuse_member(&iam, "tokens", "iam, or workload identity", err);
}

static bool read_lease(const ApiCall *call, const Fields *body, json_t **out, Error **err)
{
    bool is_v2 = text_after(call->route->pattern, "/v2");
    bool pauses = false;
    bool keeps_memory = true;
    bool resumes = false;
    Lease lease = { 0 };
    Fields resume;

    if (!e2b_read_timeout(body, is_v2 ? V2_TIMEOUT : V1_TIMEOUT, &lease.timeout, err) ||
        !field_bool(body, "autoPause", FIELD_OPTIONAL, &pauses, err) ||
        !field_bool(body, "autoPauseMemory", FIELD_OPTIONAL, &keeps_memory, err) ||
        !field_object(body, "autoResume", FIELD_OPTIONAL, &resume, err) ||
        !field_bool(&resume, "enabled", FIELD_OPTIONAL, &resumes, err) ||
        !field_int(body, "pausedRetentionSeconds", FIELD_OPTIONAL, 1, TIMEOUT_SECONDS_MAX,
                   &lease.retention, err))
        return false;
    if (resumes && !keeps_memory)
        return field_fail(body, "autoResume", err, ERR_INVALID, "needs autoPauseMemory");
    lease.retention *= SECOND;
    lease.action = !pauses ? ACTION_DELETE : keeps_memory ? ACTION_SUSPEND : ACTION_STOP;
    *out = lease_policy(lease, resumes);
    return true;
}

/* Sets `template` or `snapshot` in a native create, and tells if a template has its own policy. */
static bool choose_source(const ApiCall *call, const char *id, json_t *native, bool *has_policy,
                          Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    AUTO_JSON json_t *template = e2b_find_template(call, id, &failure);
    const json_t *defaults = json_object_get(json_object_get(template, "manifest"), "defaults");
    AUTO_FREE char *label = e2b_snapshot_label(id);
    AUTO_SNAPSHOT_RECORD SnapshotRecord snapshot = { 0 };

    *has_policy = json_object_get(defaults, "network_policy");
    if (template)
        return json_object_set(native, "template", json_object_get(template, "reference")) == 0;
    if (!snapshots_find(call->context, AUDIENCE_OF(call->caller), (Id){ 0 }, label, &snapshot,
                        NULL))
        return error_move(err, &failure);
    return json_object_set_new(native, "snapshot", json_id(SNAPSHOT_ID_PREFIX, snapshot.id)) == 0;
}

/* Otherwise the server's default profiles would open what was to be closed. */
static json_t *no_profiles(Service *service)
{
    AUTO_JSON json_t *known = egress_profiles(service);
    json_t *choice = json_object();

    for (void *each = json_object_iter(known); each; each = json_object_iter_next(known, each))
        json_object_set_new(choice, json_object_iter_key(each), json_false());
    return choice;
}

static bool read_request(const ApiCall *call, const Fields *body, SandboxRecord *wanted,
                         OperationRecord *how, Error **err)
{
    AUTO_JSON json_t *native =
        json_pack("{sO* sO* s{sO* sO*}}", "env", field_get(body, "envVars"), "metadata",
                  field_get(body, "metadata"), "resources", "vcpu", field_get(body, "cpuCount"),
                  "memory_mib", field_get(body, "memoryMB"));
    const char *template = NULL;
    bool has_policy;
    Fields network;

    if (!refuse_absent(body, err) ||
        !field_text(body, "templateID", FIELD_REQUIRED, 1, E2B_NAME_MAX, &template, err) ||
        !choose_source(call, template, native, &has_policy, err) ||
        !read_create(&(Fields){ .object = native }, service_settings(call->context), wanted, how,
                     err) ||
        !read_lease(call, body, &wanted->policy, err) ||
        !field_object(body, "network", FIELD_OPTIONAL, &network, err) ||
        !(wanted->traffic = e2b_read_traffic(&network, err)))
        return false;
    if (has_policy && !e2b_asks_for_egress(&network, body))
        return true;
    wanted->network_policy = e2b_read_egress(call, &network, body, err);
    if (!wanted->network_policy)
        return false;
    if (e2b_is_closed(wanted->network_policy))
        how->profile_choice = no_profiles(call->context);
    else if (has_policy && !e2b_allows_everything(&network))
        return error_set(err, ERR_INVALID,
                         "these settings would replace the template's network policy with an open "
                         "one; put 0.0.0.0/0 in denyOut or in allowOut");
    return true;
}

bool e2b_create(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_RECORD SandboxRecord wanted = { .org_id = call->caller.org_id,
                                                 .user_id = call->caller.user_id,
                                                 .owner_id = call->caller.owner_id };
    AUTO_OPERATION_RECORD OperationRecord how = { .is_discarded_on_failure = true };
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    Idempotency idempotency = { 0 };
    Accepted accepted;
    Fields body;

    if (!api_body(call, &body, err) || !read_request(call, &body, &wanted, &how, err) ||
        (http_header(call->http, "Idempotency-Key") &&
         !api_idempotency(call, body.object, &idempotency, err)) ||
        !operations_create(call->context, &wanted, &how, &idempotency, &accepted, err))
        return false;
    return e2b_await(call, accepted, NULL, err) &&
           sandboxes_recall(call->context, wanted.org_id, accepted.sandbox_id, &view, err) &&
           api_reply(call, 201, e2b_access_view(call, &view.record));
}
