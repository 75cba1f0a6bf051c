/* Snapshots, resting disks and journals in the object store, by their ids. Without an object store
 * each call succeeds at once and does nothing.
 *
 * Each blocks, is safe to repeat and takes no sandbox's lock; none may be made in a transaction. An
 * outage is ERR_UNAVAILABLE, and damage in the bucket ERR_PRECONDITION. */
#pragma once

#include "blob/blob.h"
#include "sandbox/service.h"

/* Sets service->vault, which stays NULL without a `config`. Call it before library_open. Settings
 * that the bucket refuses fail it, and an outage does not. */
bool vault_open(Service *service, const BlobConfig *config, Error **err);

/* Whether the bucket can be read and written now. */
bool vault_check(Service *service, Error **err);

/* A store includes the image of the template that the thing needs. It is ERR_NOT_FOUND if the thing
 * has been removed. A fetch does nothing where the files are here, and is ERR_NOT_FOUND where they
 * are nowhere. */

bool vault_store_snapshot(Service *service, Id id, Error **err);
bool vault_fetch_snapshot(Service *service, Id id, Error **err);
/* The disk must never change again. */
bool vault_store_disk(Service *service, Id disk, const char *template_digest, Error **err);
/* A snapshot's id fetches that snapshot. */
bool vault_fetch_disk(Service *service, Id disk, Error **err);
/* Replaces the earlier ones. A node that hands a sandbox over must remove its own, or it would take
 * them for the latest when the sandbox comes back. */
bool vault_store_journals(Service *service, Id sandbox, Error **err);
bool vault_fetch_journals(Service *service, Id sandbox, Error **err);

/* What was stored under that id, or is being stored. Call it after the commit that lets go of the
 * thing. A snapshot or a disk cannot be stored again. An outage or a crash only delays it. */
void vault_drop(Service *service, Id id);

void vault_write_metrics(Service *service, Buffer *out);
