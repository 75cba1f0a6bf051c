/* The manifest of a template that was imported or built. No I/O. Its digest names the template.
 *
 *   {"format": 1, "org_id", "image": DIGEST, "size": BYTES, "config": see dockerfile/scope.h,
 *    "defaults"?: {"vcpus"?, "memory_mib"?, "disk_mib"?, "network_policy"?, "policy"?},
 *    "start"?: {"command": [TEXT], "ready"?: [TEXT], "timeout": NANOSECONDS}} */
#pragma once

#include "template/digest.h"

enum { MANIFEST_FORMAT = 1 };

/* Equal documents have equal digests, whatever the order of their keys. */
Digest manifest_digest(const json_t *document);
/* From the member "config" of an OCI image's configuration, which may be anything or NULL. */
json_t *config_from_image(const json_t *settings, Error **err);
/* A copy to change. */
json_t *config_of_template(const Template *template);
/* ENTRYPOINT and then CMD; it may be empty. */
json_t *config_command(const json_t *config);
