/* The operator's say in what leaves a sandbox. */
#pragma once

#include "gateway/gateway.h"
#include "store/secret.h"

/* AWS Secrets Manager. With no endpoint it is off. */
typedef struct {
    char *endpoint;
    char *access_key_id;
    char *secret_access_key;
    char *session_token; /* or NULL */
    json_t *prefixes;    /* of the ARNs that may be used; "{org_id}" stands for the caller's */
    int64_t refresh;     /* how long a value is used before it is fetched again */
} AwsConfig;

/* Rules are {"default_action", "allow", "deny"}, and profiles an object of {"default", "allow",
 * "tls_interception_exemptions", "env", "setup"} by name. All have been checked. */
typedef struct {
    GatewayConfig gateway; /* but for the authority and the sink */
    bool is_public_by_default;
    json_t *ceiling; /* rules, or NULL */
    json_t *profiles;
    /* Reads them again from where they came. */
    json_t *(*read_profiles)(void *context, Error **err);
    void *context;
    Secret seal_key;
    AwsConfig aws;
} EgressConfig;
