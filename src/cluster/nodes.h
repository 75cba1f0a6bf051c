/* The table of nodes. Its times are the database's, so no two hosts' clocks are compared. */
#pragma once

#include "sandbox/membership.h"
#include "store/db.h"

#define NODES_CHANNEL "nodes"

/* By Standing; ends with NULL. */
extern const char *const standing_names[];

bool nodes_migrate(Db *db, Error **err);
/* Each is {"id", "token", "standing", "is_lost", "is_up", "renewed_at", "expires_at", "doc",
 * "now"}, where the doc is what the node last said of itself. */
json_t *nodes_list(Db *db, Error **err);
json_t *nodes_get(Db *db, Id id, Error **err);
Standing node_standing(const json_t *node);
/* Whether it serves, and has renewed its lease on time. */
bool node_is_up(const json_t *node);
/* Its standing's name, or "down". */
const char *node_state(const json_t *node);

/* {"sandboxes", "unsent_snapshots"}: what would be lost with it. */
json_t *nodes_count_holdings(Db *db, Id id, Error **err);

/* Gives a new fencing token, or -1. One that `is_known` must be in the table. */
int64_t nodes_join(Db *db, Id id, bool is_known, int64_t lease, const json_t *doc, Error **err);
bool nodes_renew(Db *db, Id id, int64_t lease, bool is_up, const json_t *doc, Error **err);
/* If its lease has run out. This raises its token, so that it can write nothing more. */
bool nodes_declare_lost(Db *db, Id id, Error **err);
/* In a transaction: keeps it lost until the end. False if it is not, or if another node holds it.
 */
bool nodes_hold_lost(Db *db, Id id, Error **err);
bool nodes_set_standing(Db *db, Id id, Standing standing, Error **err);
/* Only a lost one, whose sandboxes have all been taken. */
bool nodes_forget(Db *db, Id id, Error **err);
