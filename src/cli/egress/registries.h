/* The profiles pip, npm and apt, from what those tools say of their own configuration. */
#pragma once

#include "base/json.h"

#define DERIVED_PROFILES "egress-profiles.json"

/* As root, with the default template built: asks the host's tools, or the template's where the host
 * has none, and keeps the result in the cache. */
bool registries_derive(const char *cache_dir, const char *mirror, Error **err);
/* What was kept, unchecked. None is ERR_NOT_FOUND. */
json_t *registries_load(const char *cache_dir, Error **err);

/* From the lines that guest/registries.sh printed in the two places. No I/O. */
json_t *registries_to_profiles(const char *on_host, const char *in_template);
