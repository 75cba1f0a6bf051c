/* What one `berth mcp` has made, which is all that its model can reach. Metadata would not do: a
 * fork that someone else makes inherits it. The roster is in memory that the workers share. */
#pragma once

#include "base/error.h"
#include "base/json.h"

enum { ROSTER_SANDBOXES_MAX = 256, ROSTER_SNAPSHOTS_MAX = 16, ROSTER_PORTS_MAX = 8 };

typedef struct Roster Roster;

/* It lasts as long as the process. NULL on failure. */
Roster *roster_new(size_t capacity, Error **err);

/* Takes room for sandboxes that are about to be made: for all of them, or none. */
bool roster_reserve(Roster *roster, size_t count);
/* Ends one reservation, with the sandbox that came of it or NULL. */
void roster_settle(Roster *roster, const char *sandbox_id);
bool roster_has(Roster *roster, const char *sandbox_id);
/* With its snapshots and ports. */
void roster_forget(Roster *roster, const char *sandbox_id);
/* A new array, oldest first, of {sandbox_id, snapshots: [ID], ports: [{port, local_port}]}. */
json_t *roster_list(Roster *roster);

/* False if the sandbox has no room for it. */
bool roster_add_snapshot(Roster *roster, const char *sandbox_id, const char *snapshot_id);
/* The id of its sandbox for the caller to free, or NULL. */
char *roster_snapshot_owner(Roster *roster, const char *snapshot_id);
void roster_forget_snapshot(Roster *roster, const char *snapshot_id);

/* The local port that now leads there: an earlier one, else this one, or 0 if there is no room. */
int roster_add_port(Roster *roster, const char *sandbox_id, int port, int local_port);
void roster_forget_port(Roster *roster, const char *sandbox_id, int local_port);
