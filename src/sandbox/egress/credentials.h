/* References to the secrets that the gateway adds to requests. */
#pragma once

#include "sandbox/records.h"
#include "sandbox/service.h"

enum { CREDENTIALS_MAX = 10000 }; /* of one organization */

typedef enum { PROVIDER_LOCAL, PROVIDER_AWS } Provider;

typedef struct {
    Id id;
    Id org_id;
    Provider provider;
    char *request_id;
    char *name; /* or NULL */
    char *secret_arn;
    bool is_lent;
    char *sealed;      /* a local one's value */
    char *fingerprint; /* of the request that made it */
    int64_t created_at;
    int64_t updated_at;
    int64_t deleted_at; /* it stays, so that its request_id is never used again */
} CredentialRecord;

extern const char *const provider_names[];
void credential_record_free(CredentialRecord *record);
#define AUTO_CREDENTIAL_RECORD __attribute__((cleanup(credential_record_free)))

/* Of `wanted` it reads what a request can say. `value` is a local one's. The same request again
 * gives the same record, and another with its request_id is ERR_CONFLICT. */
bool credentials_create(Service *service, const CredentialRecord *wanted, const char *value,
                        CredentialRecord *out, Error **err);
bool credentials_get(Service *service, Id org_id, Id id, CredentialRecord *out, Error **err);
/* Newest first, from the one older than `before`. */
bool credentials_list(Service *service, Id org_id, Id before, size_t limit, RecordVisitor *visit,
                      void *context, Error **err);
/* On return, sandboxes use the new value. */
bool credentials_replace_value(Service *service, Id org_id, Id id, const char *value,
                               CredentialRecord *out, Error **err);
/* ERR_PRECONDITION while a sandbox's policy names it. */
bool credentials_delete(Service *service, Id org_id, Id id, Error **err);

/* One without a name, for a value that came inside a policy. It goes once no policy names it. */
bool credentials_lend(Service *service, Id org_id, const char *value, Id *out, Error **err);
/* For the monitor. */
void credentials_collect(Service *service);
