/* Which node has a sandbox, for src/cluster/ and the APIs. docs/cluster.md has the rules. */
#pragma once

#include "sandbox/service.h"

/* The other node that has it. No id if it is here, where it is then ready for requests, or if it is
 * deleted or unknown. */
bool custody_locate(Service *service, Id sandbox_id, Id *node, Error **err);
bool custody_locate_session(Service *service, Id session_id, Id *node, Error **err);
bool custody_locate_build(Service *service, Id build_id, Id *node, Error **err);

/* In the caller's transaction: takes a few of a lost node's sandboxes. Gives how many, or -1. After
 * the commit, call custody_receive. */
int64_t custody_claim(Service *service, Id lost, const char *name, Error **err);
/* Takes up those that were given to this node. It does not wait. */
void custody_receive(Service *service);

/* One round of a drain, which does not wait either. With `is_last`, a sandbox that no node can take
 * is put to rest. Gives how many are yet to leave or, with `is_last`, to become durable. */
size_t custody_drain(Service *service, bool is_last);
/* Lets the containers go on that the fence has frozen. */
void custody_thaw(Service *service);
/* Does the work of a fence that has gone, before the server stops. */
void custody_freeze(Service *service);

/* {"promised_mib", "memory_total_mib", "memory_free_mib", "has_room", "templates"} */
json_t *custody_load(Service *service);

/* For a single host that becomes a node: every table that a node's service has, and then that all
 * in them is that node's, and has yet to be uploaded. */
bool custody_migrate(Db *db, Error **err);
bool custody_assign_all(Db *db, Id node, Error **err);
/* What is left of a node that has gone for good. */
bool custody_forget(Service *service, Id node, Error **err);
