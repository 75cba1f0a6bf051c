/* The snapshots that users can name: checkpoints. */
#pragma once

#include "runtime/snapshot.h"
#include "sandbox/records.h"
#include "sandbox/service.h"

#define SNAPSHOT_ID_PREFIX "snap_"

enum { SNAPSHOTS_PER_SANDBOX_MAX = 1000, PERIODIC_SNAPSHOTS_KEPT = 3 };

/* In all of these, no `sandbox_id` means any sandbox in the audience, deleted ones too. */

bool snapshots_get(Service *service, Audience audience, Id sandbox_id, Id id, SnapshotRecord *out,
                   Error **err);
/* By its prefixed id or, the newest, by its label. */
bool snapshots_find(Service *service, Audience audience, Id sandbox_id, const char *name,
                    SnapshotRecord *out, Error **err);
/* Newest first, from the one older than `before` (no id: from the newest). */
bool snapshots_list(Service *service, Audience audience, Id sandbox_id, Id before, size_t limit,
                    RecordVisitor *visit, void *context, Error **err);
/* Its files go once no operation is reading them. Sandboxes made from it are not affected. */
bool snapshots_delete(Service *service, Id id, Error **err);

/* For one that another node has deleted. */
void snapshots_drop_copy(Service *service, Id id);

/* For the steps of operations: */

typedef struct {
    Service *service;
    SnapshotRecord record;
    Snapshot snapshot;
} PinnedSnapshot;

/* As snapshots_find, and keeps its files. */
bool snapshots_pin(Service *service, Audience audience, Id sandbox_id, const char *name,
                   PinnedSnapshot *out, Error **err);
void snapshots_unpin(PinnedSnapshot *pinned);
#define AUTO_PINNED __attribute__((cleanup(snapshots_unpin)))

bool snapshots_check_room(Service *service, Id sandbox_id, Error **err);
bool snapshots_drop_unlabelled(Service *service, Id sandbox_id, Error **err);
void snapshots_drop_old_periodic(Service *service, Id sandbox_id);
