/* The state directory: whose it is, and who may change it now. */
#pragma once

#include "cli/lock.h"
#include "cli/settings.h"

#define STATE_MARKER "state.json"
#define STATE_SERVER "server.json"
#define STATE_CREDENTIALS "credentials.json"
#define STATE_LOG "server.log"
#define STATE_RUNTIME "runtime.json"
#define STATE_NOTICE "emulation-noted"
#define STATE_TEMPLATES "templates"
#define STATE_TLS "tls"
#define STATE_SEAL_KEY "seal-key.json"
#define STATE_NODE "node.json"
#define STATE_DATA "data"
#define STATE_RECORDS "records.db" /* in STATE_DATA */
#define STATE_RESTORING "restoring"
/* Starts the name of a state directory that `berth doctor` makes for itself. */
#define SCRATCH_PREFIX ".berth-doctor-"

enum { STATE_FORMAT = 1 };

typedef struct {
    const char *path;
    int dir;
    int lock;
} State;

#define STATE_AT(where) ((State){ .path = (where), .dir = -1, .lock = -1 })
void state_close(State *state);
#define AUTO_STATE __attribute__((cleanup(state_close)))

/* Whether Berth makes an entry of this name in a state directory. */
bool state_owns_name(const char *name);
/* Passes a directory with root's marker and entries, and one that holds nothing but lost+found and
 * config files. `config` is the path of the one in use, or NULL. */
bool state_check(const State *state, const char *config, Error **err);
/* Refuses one that a restore is filling, or was when it was killed. */
bool state_check_whole(const State *state, Error **err);

/* As root: makes and checks the directory, gives it to root and opens the lock file. */
bool state_prepare(State *state, const char *config, Error **err);
bool state_open_lock(State *state, Error **err);
/* Takes the lock's bytes from LOCK_OWNER to `last`; ERR_CONFLICT if they are another's. */
bool state_lock(State *state, LockByte last, Error **err);
/* Writes the marker where there is none. Needs the lock. */
bool state_mark(const State *state, Error **err);
/* Whether the lock file that is open has been removed, as `berth destroy` does. */
bool state_is_gone(const State *state);

/* For a client. No lock file is ERR_NOT_FOUND, and no permission ERR_FORBIDDEN. */
bool state_visit(State *state, Error **err);
