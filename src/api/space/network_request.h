/* Network policies, and the operator's documents in the same words. Each is checked whole, and
 * comes out in canonical form. */
#pragma once

#include "api/fields.h"

enum { DESTINATIONS_MAX = 4096, PROFILES_MAX = 256, PROFILE_NAME_MAX = 64 };

/* network_request.c */

/* An omitted policy leaves *out as it was. */
bool read_network_policy(const Fields *policy, json_t **out, Error **err);
/* {"default_action", "allow", "deny"}, or NULL. */
json_t *read_egress_rules(const Fields *rules, Error **err);
/* An array, which is empty if the member is omitted; or NULL. */
json_t *read_destinations(const Fields *in, const char *key, Error **err);

/* credential_rule_request.c */

/* A policy's network_credential_rules, in the same way. */
json_t *read_credential_rules(const Fields *policy, Error **err);

/* profile_request.c */

/* NULL on failure. */
json_t *read_profiles(const Fields *profiles, Error **err);
/* From such as "+a -b", an object with true or false for each name. */
json_t *read_profile_choice(const char *header, Error **err);
bool profile_name_is_valid(const char *name);
