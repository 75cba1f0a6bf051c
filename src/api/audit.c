#include "api/audit.h"

#include <assert.h>
#include <string.h>

#include "api/call.h"
#include "api/client_address.h"
#include "auth/audit.h"
#include "auth/directory.h"
#include "base/log.h"

void api_audit_target(ApiCall *call, const char *target)
{
    free(call->audit.target);
    call->audit.target = xstrdup(target);
}

void api_audit_org(ApiCall *call, Id org_id)
{
    call->audit.org_id = org_id;
}

void api_audit_also(ApiCall *call, const char *action)
{
    size_t count = 0;

    while (count < API_EXTRA_ACTIONS_MAX && call->audit.extra_actions[count])
        count++;
    assert(count < API_EXTRA_ACTIONS_MAX);
    call->audit.extra_actions[count] = action;
}

/* Now, since the handler may delete the user. */
void api_audit_begin(ApiCall *call)
{
    if (!call->audit.rule)
        return;
    for (size_t i = 0; i < call->params.count; i++) {
        const char *name = call->params.items[i].name;
        Id id = id_of(call->params.items[i].value);
        AUTO_JSON json_t *org =
            text_equal(name, "org_id") ? auth_org_get(call->auth, id, NULL) : NULL;
        AUTO_JSON json_t *user =
            text_equal(name, "user_id") ? auth_user_get(call->auth, id, NULL) : NULL;
        if (org || user)
            api_audit_org(call, org ? id : json_get_id(user, "org_id"));
    }
}

static char *named_by_path(const ApiParams *params)
{
    AUTO_BUFFER Buffer names = { 0 };

    for (size_t i = 0; i < params->count; i++) {
        if (params->count == 1 || !text_equal(params->items[i].name, "org_id"))
            buffer_printf(&names, "%s%s", names.len ? "/" : "", params->items[i].value);
    }
    return names.len ? buffer_take_text(&names) : NULL;
}

/* E2B's routes for tags have the template in their bodies. */
static const char *named_by_request(const ApiCall *call)
{
    if (call->route->shape != API_E2B || !text_after(call->audit.rule->action, "template."))
        return NULL;
    return json_get_text(call->body, "target") ?: json_get_text(call->body, "name");
}

static char *target_of(const ApiCall *call, int status, const json_t *body)
{
    const AuditRule *rule = call->audit.rule;
    const char *member = rule->created ?: status == 201 ? "id" : NULL;
    const char *created = member && status < 400 ? json_get_text(body, member) : NULL;
    AUTO_FREE char *target = xstrdup(call->audit.target ?: created)
                                 ?: named_by_path(&call->params) ?: xstrdup(named_by_request(call));
    Id id;

    /* One sandbox has one name in the log, whichever API was used. */
    if (target && text_after(rule->action, "sandbox.") &&
        (strlen(target) == sizeof(BareId) - 1 ? id_parse_bare(target, &id) : id_parse(target, &id)))
        return xasprintf("sbx_%s", id.text);
    return TAKE(target);
}

static AuditOutcome outcome_of(int status)
{
    if (status == 401 || status == 403 || status == 429)
        return AUDIT_DENIED;
    return status < 400 ? AUDIT_OK : AUDIT_FAILED;
}

static void record(const ApiCall *call, const char *action, int status, const json_t *body)
{
    AUTO_FREE char *target = target_of(call, status, body);
    AUTO_ERROR Error *error = NULL;
    ClientAddress client = api_client_address(call);
    AuditEvent event = {
        .org_id = id_is_set(call->audit.org_id) ? call->audit.org_id : call->caller.org_id,
        .actor_id = call->caller.user_id,
        .key_id = call->caller.key_id,
        .action = action,
        .target = target,
        .outcome = outcome_of(status),
        .address = client.address,
        .request_id = call->request_id,
    };
    /* The others reach the disk with the next sync, for which no sandbox has to wait. */
    bool is_durable = event.outcome == AUDIT_OK && api_needs_login(call->route->access);

    /* The work is done, and a full disk must still let deletes and revocations through. */
    if (!audit_record(call->auth, &event, is_durable ? DB_DURABLE : DB_LAZY, &error))
        log_warning("%s: the audit log lacks %s by %s: %s", call->request_id, event.action,
                    event.actor_id.text, error->text);
}

void api_audit_end(ApiCall *call, int status, const json_t *body)
{
    /* Of all who have no credential, only those who try to log in are worth a record. */
    if (call->audit.rule && (id_is_set(call->caller.user_id) || call->route->access == API_PUBLIC))
        record(call, call->audit.rule->action, status, body);
    for (size_t i = 0; call->audit.rule && status < 400 && i < API_EXTRA_ACTIONS_MAX; i++) {
        if (call->audit.extra_actions[i])
            record(call, call->audit.extra_actions[i], status, body);
    }
    call->audit.rule = NULL;
    free(TAKE(call->audit.target));
}
