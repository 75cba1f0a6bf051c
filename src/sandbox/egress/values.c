/* The values behind credential references. A local one is unsealed when it is needed. One from AWS
 * is kept in memory, as {"org_id", "value"?, "due_at"} in `fetched`, and fetched again in the
 * background for as long as a machine uses it. */
#include "base/log.h"
#include "gateway/injection.h"
#include "sandbox/egress/aws.h"
#include "sandbox/egress/credentials.h"
#include "sandbox/egress/inside.h"
#include "store/seal.h"

#define RETRY_PAUSE (5 * SECOND)
#define TICK (250 * MILLISECOND)

static json_t *unsealed(const Egress *egress, const CredentialRecord *record)
{
    AUTO_BUFFER Buffer value = { 0 };
    AUTO_ERROR Error *failure = NULL;

    if (unseal(&egress->config->seal_key, record->id.text, record->sealed, &value, &failure))
        return json_text(buffer_text(&value));
    log_warning("credential %s: %s", record->id.text, failure->text);
    return json_null();
}

/* With the lock. A new one is due at once. */
static json_t *entry_for(Egress *egress, const CredentialRecord *record)
{
    if (!json_object_get(egress->fetched, record->id.text))
        json_object_set_new(egress->fetched, record->id.text,
                            json_pack("{ss}", "org_id", record->org_id.text));
    return json_object_get(egress->fetched, record->id.text);
}

static json_t *fetched_value(Egress *egress, const CredentialRecord *record)
{
    LOCK_SCOPE(&egress->lock);
    return json_or_null(json_object_get(entry_for(egress, record), "value"));
}

json_t *values_get(Service *service, Id org_id, Id credential)
{
    AUTO_CREDENTIAL_RECORD CredentialRecord record = { 0 };

    if (!credentials_get(service, org_id, credential, &record, NULL))
        return json_null();
    return record.provider == PROVIDER_LOCAL ? unsealed(service->egress, &record)
                                             : fetched_value(service->egress, &record);
}

/* A refusal withdraws the value. An outage leaves it in use, and gives false. */
static bool fetch(Egress *egress, const CredentialRecord *record)
{
    const AwsConfig *aws = &egress->config->aws;
    AUTO_ERROR Error *failure = NULL;
    AUTO_JSON json_t *value = aws_permits(aws, record->org_id, record->secret_arn, &failure)
                                  ? aws_fetch(aws, record->secret_arn, &failure)
                                  : NULL;

    if (value && !injection_value_is_allowed((Bytes){ (const uint8_t *)json_string_value(value),
                                                      json_string_length(value) }))
        error_fill(&failure, ERR_INVALID, "it is empty, too long or holds a control character");
    bool is_outage = failure && failure->kind == ERR_UNAVAILABLE;

    LOCK_SCOPE(&egress->lock);
    json_t *entry = entry_for(egress, record);
    if (failure && !json_get_bool(entry, "has_failed"))
        log_warning("credential %s: fetch %s: %s", record->id.text, record->secret_arn,
                    failure->text);
    if (!failure)
        json_object_set(entry, "value", value);
    else if (!is_outage)
        json_object_del(entry, "value");
    json_object_set_new(entry, "has_failed", json_boolean(failure));
    json_object_set_new(
        entry, "due_at",
        json_integer(deadline_in(failure ? MIN_OF(RETRY_PAUSE, aws->refresh) : aws->refresh)));
    return !is_outage;
}

void values_fetch(Service *service, Id org_id, const json_t *policy)
{
    AUTO_JSON json_t *named = egress_policy_credentials(policy);
    const char *id;
    json_t *unused;

    json_object_foreach (named, id, unused) {
        AUTO_CREDENTIAL_RECORD CredentialRecord record = { 0 };
        if (!credentials_get(service, org_id, id_of(id), &record, NULL) ||
            record.provider != PROVIDER_AWS)
            continue;
        AUTO_JSON json_t *value = fetched_value(service->egress, &record);
        if (!json_is_null(value))
            continue;
        if (!fetch(service->egress, &record))
            return;
        values_spread(service, record.id);
    }
}

bool values_spread(Service *service, Id credential)
{
    bool is_used = false;

    FOR_EACH_SANDBOX (service, sandbox) {
        LOCK_SCOPE(&sandbox->lock);
        AUTO_JSON json_t *named = egress_policy_credentials(sandbox->record.network_policy);
        if (!json_object_get(named, credential.text))
            continue;
        is_used |= id_is_set(sandbox->record.machine) || sandbox->queue;
        egress_refresh(sandbox);
    }
    return is_used;
}

static bool find_due(Egress *egress, Id *id, Id *org_id)
{
    LOCK_SCOPE(&egress->lock);
    const char *key;
    json_t *entry;

    json_object_foreach (egress->fetched, key, entry) {
        *id = id_of(key);
        *org_id = json_get_id(entry, "org_id");
        if (json_get_int(entry, "due_at") <= clock_monotonic())
            return true;
    }
    return false;
}

static void renew(Service *service, Id id, Id org_id)
{
    AUTO_CREDENTIAL_RECORD CredentialRecord record = { 0 };

    if (credentials_get(service, org_id, id, &record, NULL)) {
        fetch(service->egress, &record);
        if (values_spread(service, id))
            return;
    }
    LOCK_SCOPE(&service->egress->lock);
    json_object_del(service->egress->fetched, id.text);
}

static void *keep_fresh(void *argument)
{
    Service *service = argument;
    Id org_id;
    Id id;

    while (!service->stopping) {
        if (find_due(service->egress, &id, &org_id))
            renew(service, id, org_id);
        else
            clock_sleep(TICK);
    }
    return NULL;
}

bool values_start(Service *service, Error **err)
{
    return !service->egress->config->aws.endpoint ||
           thread_start("secrets", keep_fresh, service, NULL, err);
}
