/* Custody, for src/sandbox/ alone. On a single host these find nothing to do. */
#pragma once

#include "sandbox/core.h"
#include "sandbox/custody/custody.h"

#define SNAPSHOTS_CHANNEL "snapshots" /* the id of one whose local copies can go */

static inline bool is_at_rest(const SandboxRecord *record)
{
    return !id_is_set(record->machine) && record->state != SANDBOX_DELETED;
}

/* The id of the files that a sandbox at rest consists of, if any. */
static inline Id resting_files(const SandboxRecord *record)
{
    return id_is_set(record->suspension) ? record->suspension : record->disk;
}

/* arrival.c */

bool custody_start(Service *service, Error **err);
/* In the caller's transaction, after the record has been saved. */
bool custody_assign(Service *service, Id sandbox_id, Id node, Error **err);
/* As belongings_remove, for a sandbox that may be arriving. */
bool custody_remove_unless_here(Service *service, const SandboxRecord *record, Error **err);

/* departure.c */

Needs custody_needs(const SandboxRecord *record, const Hardware *saved);
/* This node's. Ready, where that cannot be told. */
Standing custody_standing(const Service *service);
bool custody_names_builtin(const char *template);
/* For a new sandbox: another node, or no id for this one. */
bool custody_place(Service *service, const SandboxRecord *record, const OperationRecord *create,
                   Id *node, Error **err);
/* For the worker, without the lock: gives the sandbox to another node if its next operation is
 * better run there, or if this node drains. */
void custody_consider_leaving(Sandbox *sandbox);
/* ERR_UNAVAILABLE, with the reason sandbox_moved. Always false. */
bool custody_has_moved(Error **err);
/* That, once it has left. */
bool custody_check(const Sandbox *sandbox, Error **err);

/* drain.c: for the worker, without the lock. Queues what puts a sandbox with a machine to rest. */
void drain_begin_move(Sandbox *sandbox);

/* fencing.c */

/* Without the lock, before a thaw. Meanwhile a VMM would not answer, and a container must not run.
 */
void custody_await_lease(const Service *service);
/* With the lock: whether its machine may be frozen by the fence, or a new one would be. */
bool custody_is_fenced(const Sandbox *sandbox);
/* With the lock: whether a step's failure may be due to an outage or the fence, and not to itself.
 */
bool custody_was_cut_short(const Sandbox *sandbox, const Error *failure);

/* belongings.c */

/* For the worker, without the lock: fetches what the operation will need. */
bool belongings_fetch(Sandbox *sandbox, const OperationRecord *operation, Error **err);
/* Waits, if the node that took it is still uploading it. */
bool belongings_fetch_snapshot(Service *service, const SnapshotRecord *record, Error **err);
bool belongings_store(Service *service, const SandboxRecord *record, Error **err);
/* Only this node's copies. */
void belongings_remove(Service *service, const SandboxRecord *record);

/* archive.c: a thread that uploads snapshots, and sandboxes at rest. */
bool archive_start(Service *service, Error **err);
/* The records of those that were taken while this node was lost, and whose files only it has. */
json_t *archive_stranded(Service *service, Error **err);
