/* What can be done to one sandbox. */
#include "api/e2b/inside.h"
#include "api/failure.h"
#include "sandbox/isolation.h"

enum { CONNECT_TIMEOUT = 300, SHORT_TIMEOUT = 15 };

bool e2b_get(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    return e2b_sandbox(call, &view, err) && api_reply(call, 200, e2b_detail_view(call, &view));
}

bool e2b_kill(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    return e2b_sandbox(call, &view, err) &&
           e2b_operate(call, view.record.id, (OperationRecord){ .action = ACTION_DELETE }, NULL,
                       err) &&
           api_reply_empty(call);
}

static bool resize(ApiCall *call, const Fields *body, const SandboxRecord *record, Error **err)
{
    OperationRecord wanted = { .action = ACTION_UPDATE };

    if (!field_int(body, "cpuCount", FIELD_OPTIONAL, 1, VCPUS_MAX, &wanted.vcpus, err) ||
        !field_int(body, "memoryMB", FIELD_OPTIONAL, MEMORY_MIB_MIN,
                   service_settings(call->context)->max_memory_mib, &wanted.memory_mib, err))
        return false;
    if ((wanted.vcpus ?: record->vcpus) == record->vcpus &&
        (wanted.memory_mib ?: record->memory_mib) == record->memory_mib)
        return true;
    if (record->state != SANDBOX_STOPPED)
        return error_set(err, ERR_PRECONDITION,
                         "a sandbox gets another size only when it is resumed without its memory");
    return e2b_operate(call, record->id, wanted, NULL, err);
}

static bool is_on_disk(SandboxState state)
{
    return state == SANDBOX_STOPPING || state == SANDBOX_STOPPED || state == SANDBOX_FAILED ||
           state == SANDBOX_STARTING;
}

static bool resume(ApiCall *call, const Fields *body, SandboxView *view, int64_t timeout,
                   Error **err)
{
    const OperationRecord stop = { .action = ACTION_STOP, .drops_memory = true };
    Id id = view->record.id;
    bool keeps_memory = true;

    if (!field_bool(body, "memory", FIELD_OPTIONAL, &keeps_memory, err) ||
        !e2b_sandbox(call, view, err))
        return false;
    if (!keeps_memory && e2b_state(&view->record) == E2B_PAUSED &&
        !is_on_disk(view->record.state) &&
        (!e2b_operate(call, id, stop, NULL, err) || !e2b_sandbox(call, view, err)))
        return false;
    OperationRecord wake = { .action = is_on_disk(view->record.state) ? ACTION_START : ACTION_WAKE,
                             .lease = timeout };
    return resize(call, body, &view->record, err) && e2b_operate(call, id, wake, NULL, err);
}

bool e2b_connect(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    AUTO_ERROR Error *failure = NULL;
    int64_t timeout;
    Fields body;

    if (!e2b_sandbox(call, &view, err) || !api_body_optional(call, &body, err) ||
        !e2b_read_timeout(&body, CONNECT_TIMEOUT, &timeout, err))
        return false;
    Id id = view.record.id;
    if (leases_set(call->context, call->caller.org_id, id, timeout, LEASE_AT_LEAST, &failure))
        return resize(call, &body, &view.record, err) &&
               api_reply(call, 200, e2b_access_view(call, &view.record));
    if (failure->kind != ERR_CONFLICT)
        return error_move(err, &failure);
    if (!resume(call, &body, &view, timeout, err))
        return false;
    /* Another request may have woken it first, for less. */
    leases_set(call->context, call->caller.org_id, id, timeout, LEASE_AT_LEAST, NULL);
    return e2b_sandbox(call, &view, err) &&
           api_reply(call, 201, e2b_access_view(call, &view.record));
}

bool e2b_pause(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    bool keeps_memory = true;
    Fields body;

    if (!e2b_sandbox(call, &view, err) || !api_body_optional(call, &body, err) ||
        !field_bool(&body, "memory", FIELD_OPTIONAL, &keeps_memory, err))
        return false;
    if (e2b_state(&view.record) != E2B_RUNNING)
        return leases_give_up(call->context, call->caller.org_id, view.record.id, err) &&
               error_set(err, ERR_CONFLICT, "the sandbox is paused already");

    OperationRecord rest = { .action = !keeps_memory                          ? ACTION_STOP
                                       : isolation_saves_memory(&view.record) ? ACTION_SUSPEND
                                                                              : ACTION_PAUSE,
                             .drops_memory = !keeps_memory };
    return e2b_operate(call, view.record.id, rest, NULL, err) && api_reply_empty(call);
}

static bool change_lease(ApiCall *call, int64_t timeout, LeaseChange how, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };

    if (!e2b_sandbox(call, &view, err))
        return false;
    if (leases_set(call->context, call->caller.org_id, view.record.id, timeout, how, err))
        return api_reply_empty(call);
    if ((*err)->kind == ERR_CONFLICT)
        (*err)->kind = ERR_NOT_FOUND;
    return false;
}

bool e2b_set_timeout(ApiCall *call, Error **err)
{
    int64_t timeout;
    Fields body;

    return api_body(call, &body, err) && e2b_read_timeout(&body, -1, &timeout, err) &&
           change_lease(call, timeout, LEASE_EXACT, err);
}

bool e2b_refresh(ApiCall *call, Error **err)
{
    int64_t seconds = SHORT_TIMEOUT;
    Fields body;

    return api_body_optional(call, &body, err) &&
           field_int(&body, "duration", FIELD_OPTIONAL, 0, TIMEOUT_SECONDS_MAX, &seconds, err) &&
           change_lease(call, seconds * SECOND, LEASE_AT_LEAST, err);
}

bool e2b_set_retention(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    int64_t seconds = 0;
    Fields body;

    return e2b_sandbox(call, &view, err) && api_body(call, &body, err) &&
           field_int(&body, "pausedRetentionSeconds", FIELD_OPTIONAL, 1, TIMEOUT_SECONDS_MAX,
                     &seconds, err) &&
           leases_set_retention(call->context, call->caller.org_id, view.record.id,
                                seconds * SECOND, err) &&
           api_reply_empty(call);
}

bool e2b_set_network(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    Fields body;

    if (!e2b_sandbox(call, &view, err) || !api_body(call, &body, err))
        return false;
    AUTO_JSON json_t *policy = e2b_read_egress(call, &body, &body, err);
    OperationRecord update = { .action = ACTION_UPDATE,
                               .network_policy = policy,
                               .drops_profiles = e2b_is_closed(policy) };
    return policy && e2b_operate(call, view.record.id, update, NULL, err) && api_reply_empty(call);
}

/* E2B's clients read `sandbox`, and SPACE's the same members beside it. */
static json_t *child_view(const ApiCall *call, const json_t *result)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    AUTO_ERROR Error *failure = NULL;
    const json_t *error = json_object_get(result, "error");

    if (error ? error_from_json(error, &failure)
              : sandboxes_recall(call->context, call->caller.org_id, json_get_id(result, "id"),
                                 &view, &failure)) {
        json_t *item = e2b_access_view(call, &view.record);
        json_object_set_new(item, "sandbox", json_copy(item));
        json_object_set_new(item, "sandboxID", json_id("", view.record.id));
        return item;
    }
    return json_pack("{so}", "error", api_failure_json(failure, API_E2B, NULL));
}

bool e2b_fork(ApiCall *call, Error **err)
{
    AUTO_SANDBOX_VIEW SandboxView view = { 0 };
    AUTO_OPERATION_RECORD OperationRecord wanted = { .action = ACTION_FORK };
    AUTO_OPERATION_RECORD OperationRecord done = { 0 };
    int64_t count = 1;
    bool wakes;
    Fields body;

    if (!e2b_sandbox(call, &view, err) || !api_body_optional(call, &body, err))
        return false;
    Lease lease = lease_of(&view.record, &wakes);
    if (!e2b_read_timeout(&body, SHORT_TIMEOUT, &lease.timeout, err) ||
        !field_int(&body, "count", FIELD_OPTIONAL, 1, FORK_CHILDREN_MAX, &count, err))
        return false;
    wanted.policy = lease_policy(lease, wakes);
    wanted.with_memory = isolation_saves_memory(&view.record);
    wanted.children = json_array();
    while (count--)
        json_array_append_new(wanted.children, json_id("", id_new()));
    if (!e2b_operate(call, view.record.id, wanted, &done, err))
        return false;

    json_t *children = json_array();
    for (size_t i = 0; i < json_array_size(done.results); i++)
        json_array_append_new(children, child_view(call, json_array_get(done.results, i)));
    return api_reply(call, 201, children);
}
