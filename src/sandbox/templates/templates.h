/* An organization's templates, as the APIs use them. Everyone also sees the built-in ones, whose
 * names nobody can take. A release is one digest under a name, with any number of tags. */
#pragma once

#include "sandbox/records.h"
#include "sandbox/service.h"

enum { RELEASES_PER_ORG_MAX = 10000, TAGS_PER_ORG_MAX = 10000, POOLED_PER_ORG_MAX = 64 };

/* tags.c */

/* Up to `limit` names after that one, in order, as an array of strings. */
json_t *templates_names(Service *service, Id org_id, const char *after, size_t limit, Error **err);
/* One row for each tag and each release without one, the newest first:
 * {"tag"?, "digest", "created_at", "pool", "pooled", "size", "manifest", "config", "shapes"}. */
json_t *templates_describe(Service *service, Id org_id, const char *name, Error **err);
/* {"digest", "manifest", "config", "is_builtin"} */
json_t *templates_look_up(Service *service, Id org_id, const TemplateReference *reference,
                          Error **err);
/* Whether that can become a tag. */
bool templates_check_tag(const TemplateReference *tag, Error **err);
bool templates_tag(Service *service, Id org_id, const TemplateReference *source,
                   const TemplateReference *tag, Error **err);
/* A tag, with its release if that was the last; a release, by its digest; or with neither, all of
 * the name's. Sandboxes and snapshots keep what they use. */
bool templates_remove(Service *service, Id org_id, const TemplateReference *what, Error **err);
/* How many sandboxes of that tag wait for a create. */
bool templates_set_pool(Service *service, Id org_id, const TemplateReference *tag, int64_t size,
                        Error **err);

/* collect.c */

/* Removes the releases without a tag and the builds' cache. Gives {"releases", "cached_steps",
 * "freed_bytes"}. */
json_t *templates_prune(Service *service, Id org_id, Error **err);
