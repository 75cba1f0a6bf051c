#include "api/tenants.h"

#include "api/e2b/inside.h"
#include "api/forwarding.h"
#include "api/space/views.h"
#include "sandbox/quota/quota.h"

/* What is malformed or missing is left to the handler. The words here are the same as its. */
static bool check_sandbox(const ApiCall *call, Service *service, const char *text, Error **err)
{
    bool is_e2b = call->route->access == API_E2B_KEY;
    AUTO_ERROR Error *failure = NULL;
    Id id;

    if (!e2b_parse_id(is_e2b ? text : text_after(text, SANDBOX_PREFIX), &id) ||
        !sandboxes_is_hidden(service, AUDIENCE_OF(call->caller), id, &failure))
        return true;
    if (failure)
        return error_move(err, &failure);
    return is_e2b ? error_set(err, ERR_NOT_FOUND, "the sandbox %.64s was not found", text)
                  : error_set(err, ERR_NOT_FOUND, "no such sandbox");
}

static bool check_operation(const ApiCall *call, Service *service, const char *text, Error **err)
{
    AUTO_OPERATION_RECORD OperationRecord operation = { 0 };
    Id id = id_of(text_after(text, OPERATION_PREFIX));
    AUTO_ERROR Error *failure = NULL;

    if (!id_is_set(id))
        return true;
    if (!operations_get(service, call->caller.org_id, id, 0, &operation, err))
        return false;
    if (!sandboxes_is_hidden(service, AUDIENCE_OF(call->caller), operation.sandbox_id, &failure))
        return true;
    return failure ? error_move(err, &failure) : error_set(err, ERR_NOT_FOUND, "no such operation");
}

bool tenant_check(ApiCall *call, void *service, Error **err)
{
    const char *sandbox = api_param_if_any(call, "sandbox_id");
    const char *operation = api_param_if_any(call, "operation_id");

    if (call->route->access != API_MANAGEMENT && call->route->access != API_E2B_KEY)
        return true;
    /* The node that serves it counts it. */
    if (id_is_set(forwarding_builder(call)))
        return true;
    return quota_admit_request(service, (Payer){ call->caller.org_id, call->caller.user_id },
                               err) &&
           (!sandbox || check_sandbox(call, service, sandbox, err)) &&
           (!operation || check_operation(call, service, operation, err));
}
