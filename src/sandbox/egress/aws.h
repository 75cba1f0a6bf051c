/* AWS Secrets Manager. The endpoint and the keys are those of the settings, and never come from the
 * environment's usual variables or an instance's metadata. */
#pragma once

#include "sandbox/egress/config.h"

/* Whether it is the ARN of a secret. */
bool aws_arn_is_valid(const char *arn);
/* ERR_FORBIDDEN unless it starts with one of the operator's prefixes. */
bool aws_permits(const AwsConfig *config, Id org_id, const char *arn, Error **err);
/* The secret's current text, or NULL. ERR_UNAVAILABLE is what may pass by itself. */
json_t *aws_fetch(const AwsConfig *config, const char *arn, Error **err);
