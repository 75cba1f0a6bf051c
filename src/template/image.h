/* Built-in templates in the cache: templates/NAME-KEY.json is a manifest, which names
 * images/DIGEST.erofs. */
#pragma once

#include "template/cache.h"
#include "template/digest.h"

/* NULL-terminated. Each is a recipe with a manifest.json. */
extern const char *const builtin_templates[];
/* One name stands for another's image. The functions below take the recipe's. */
const char *image_recipe(const char *name);

/* A checked manifest: it has a name, a digest, a user and an env of strings. NULL on failure. */
json_t *manifest_read(int dir, const char *file, Digest *digest, Error **err);

/* Where the manifest of today's recipe is, in the cache's templates/. The caller frees. */
char *image_manifest_name(const char *name);
/* The caller frees. */
char *image_file_name(const Digest *digest);

bool image_is_cached(const Cache *cache, const char *name);
/* Needs the cache's lock. */
bool image_build(const Cache *cache, const char *name, const char *mirror, Error **err);
