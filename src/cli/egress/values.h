/* The values of the flags and settings about egress. No I/O. */
#pragma once

#include "cli/settings.h"

SettingCheck check_default_egress, check_permit, check_resolver, check_aws_endpoint, check_aws_key,
    check_allowed, check_profile, check_injection;

/* "ADDRESS:PORT" for the caller to free, or NULL if it is no resolver's address. */
char *resolver_with_port(const char *text);
/* From [HEADER=]SECRET@HOST[:PORT][/PREFIX], a credential rule that lacks its id and has the
 * secret's name in place of its reference; or NULL. */
json_t *injection_parse(const char *text, Error **err);
