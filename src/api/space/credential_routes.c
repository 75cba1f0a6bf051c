/* Credential references. No reply holds a value. */
#include <string.h>

#include "api/space/handlers.h"
#include "gateway/injection.h"
#include "sandbox/egress/aws.h"
#include "sandbox/egress/credentials.h"

#define REFERENCE "credential_reference_id"

enum { REQUEST_ID_MAX = 256, CREDENTIAL_NAME_MAX = 128, ARN_MAX = 2048 };

static json_t *credential_view(const CredentialRecord *record)
{
    return json_pack("{ss ss ss ss? ss? so so}", REFERENCE, record->id.text, "provider",
                     provider_names[record->provider], "request_id", record->request_id, "name",
                     record->name, "secret_arn", record->secret_arn, "created_at",
                     json_timestamp(record->created_at), "updated_at",
                     json_timestamp(record->updated_at));
}

static bool read_value(const Fields *body, const char **out, Error **err)
{
    return field_text(body, "value", FIELD_REQUIRED, 1, INJECTED_VALUE_MAX, out, err) &&
           (injection_value_is_allowed(bytes_of_text(*out)) ||
            field_fail(body, "value", err, ERR_INVALID,
                       "must have no line end or other control character"));
}

static bool read_arn(const Fields *body, const char **out, Error **err)
{
    return field_text(body, "secret_arn", FIELD_REQUIRED, 1, ARN_MAX, out, err) &&
           (aws_arn_is_valid(*out) ||
            field_fail(body, "secret_arn", err, ERR_INVALID,
                       "must be like arn:aws:secretsmanager:REGION:ACCOUNT:secret:NAME"));
}

static bool read_name(const Fields *body, const char **out, Error **err)
{
    static const char letters[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";

    return field_text(body, "name", FIELD_OPTIONAL, 1, CREDENTIAL_NAME_MAX, out, err) &&
           (!*out || (!(*out)[strspn(*out, letters)] && !id_is_set(id_of(*out))) ||
            field_fail(body, "name", err, ERR_INVALID,
                       "takes only letters, digits and . _ -, and must not look like an id"));
}

bool space_create_credential(ApiCall *call, Error **err)
{
    AUTO_CREDENTIAL_RECORD CredentialRecord record = { 0 };
    const char *request_id = NULL;
    const char *name = NULL;
    const char *arn = NULL;
    const char *value = NULL;
    int provider = 0;
    Fields body;

    if (!api_body(call, &body, err) ||
        !field_enum(&body, "provider", FIELD_REQUIRED, provider_names, &provider, err))
        return false;
    bool is_local = provider == PROVIDER_LOCAL;
    const char *const known[] = { "provider", "request_id", "name",
                                  is_local ? "value" : "secret_arn", NULL };
    if (!fields_strict(&body, known, err) ||
        !field_text(&body, "request_id", FIELD_REQUIRED, 1, REQUEST_ID_MAX, &request_id, err) ||
        !read_name(&body, &name, err) ||
        !(is_local ? read_value(&body, &value, err) : read_arn(&body, &arn, err)))
        return false;

    const CredentialRecord wanted = { .org_id = call->caller.org_id,
                                      .provider = (Provider)provider,
                                      .request_id = (char *)request_id,
                                      .name = (char *)name,
                                      .secret_arn = (char *)arn };
    return credentials_create(call->context, &wanted, value, &record, err) &&
           api_reply(call, 201, credential_view(&record));
}

static bool list_one(const void *item, void *collector)
{
    const CredentialRecord *record = item;
    return collector_add(collector, record->id, credential_view(record));
}

bool space_list_credentials(ApiCall *call, Error **err)
{
    AUTO_COLLECTOR Collector collector = { 0 };

    return collector_open(&collector, call, "credentials", err) &&
           credentials_list(call->context, call->caller.org_id, collector_cursor(&collector),
                            collector.page.limit + 1, list_one, &collector, err) &&
           collector_reply(&collector, call);
}

bool space_get_credential(ApiCall *call, Error **err)
{
    AUTO_CREDENTIAL_RECORD CredentialRecord record = { 0 };
    Id id;

    return api_param_id(call, REFERENCE, "", &id, err) &&
           credentials_get(call->context, call->caller.org_id, id, &record, err) &&
           api_reply(call, 200, credential_view(&record));
}

bool space_update_credential(ApiCall *call, Error **err)
{
    static const char *const known[] = { "value", NULL };
    AUTO_CREDENTIAL_RECORD CredentialRecord record = { 0 };
    const char *value = NULL;
    Fields body;
    Id id;

    return api_param_id(call, REFERENCE, "", &id, err) && api_body(call, &body, err) &&
           fields_strict(&body, known, err) && read_value(&body, &value, err) &&
           credentials_replace_value(call->context, call->caller.org_id, id, value, &record, err) &&
           api_reply(call, 200, credential_view(&record));
}

bool space_delete_credential(ApiCall *call, Error **err)
{
    Id id;

    return api_param_id(call, REFERENCE, "", &id, err) &&
           credentials_delete(call->context, call->caller.org_id, id, err) && api_reply_empty(call);
}
