/* Builds and imports of templates, as the APIs use them. Each runs on a thread of its own, and
 * ends by moving all of its tags or none.
 *
 * An order is
 *   {"tags": [TEXT], "plan"?: from dockerfile_parse, "image"?, "arguments": {}, "target"?,
 *    "no_cache", "pull", "auth"?: as in Docker's config.json, "insecure", "is_operator",
 *    "defaults"?, "start"?: as in a manifest, where no "command" takes the image's,
 *    "builder": {"runtime"?, "vcpus", "memory_mib", "disk_mib", "network_policy"?, "profiles"?}}
 * With a plan the upload is its context. Otherwise it is an archive of images, of which "image" may
 * name one; with no upload, "image" is in a registry.
 *
 * A plan that no Dockerfile gave may say more. With "starts_at_home", the user's home stands in for
 * a missing WORKDIR, and for the "/" of a FROM that "is_image". An instruction may have "forces"
 * (no cache from here on), a RUN its "user", and a COPY as "upload" the index of its own context
 * among the order's "uploads". The order's "id" is a reserved one.
 *
 * A record is {"id", "state", "tags", "image"?, "digest"?, "error"?, "steps", "cached_steps",
 * "builder": its sizes, "created_at", "started_at"?, "completed_at"?}, with an operation's states.
 */
#pragma once

#include "base/buffer.h"
#include "sandbox/service.h"
#include "store/idempotency.h"

enum { OPEN_BUILDS_PER_ORG_MAX = 64, BUILDS_KEPT_PER_ORG = 200, UPLOADS_PER_ORG_MAX = 64 };

/* uploads.c */

/* Gives the next piece, which is empty at the end. */
typedef bool UploadSource(void *context, Bytes *piece, Error **err);
/* Keeps the bytes until a build takes them, an hour has passed or the server ends. *id is its
 * name, which several may share; if that is no id, it gets a new one. */
bool uploads_receive(Service *service, Id org_id, UploadSource *source, void *context, Id *id,
                     Error **err);

/* builds.c */

/* An id for a build that is to start within a day, with a note to be read until then. */
bool builds_reserve(Service *service, Id org_id, const json_t *note, Id *out, Error **err);
json_t *builds_read_note(Service *service, Id org_id, Id id, Error **err);
/* Gives the record. `upload` may be no id. */
json_t *builds_start(Service *service, Id org_id, json_t *order, Id upload,
                     const Idempotency *idempotency, Error **err);
/* Waits for its end, but not past the deadline. */
json_t *builds_get(Service *service, Id org_id, Id id, int64_t deadline, Error **err);
/* Newest first, from the one older than `before`. */
json_t *builds_list(Service *service, Id org_id, Id before, size_t limit, Error **err);
/* Appends up to 256 KiB from that offset, and waits until the deadline for there to be any. Gives
 * the record as it was before the reading, so one that has ended means that nothing will follow. */
json_t *builds_read_log(Service *service, Id org_id, Id id, int64_t offset, int64_t deadline,
                        Buffer *out, Error **err);
/* One that has ended stays as it is. */
bool builds_cancel(Service *service, Id org_id, Id id, Error **err);
bool build_has_ended(const json_t *record);
/* Fails the open ones of a node that runs them no more. */
bool builds_abandon(Service *service, Id node, const char *cause, Error **err);
