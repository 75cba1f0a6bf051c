/* Who is calling. Of a password, token or key only a hash is stored. Each kind of token has its
 * own table, so none can stand in for another. */
#pragma once

#include "base/clock.h"
#include "store/db.h"

#define AUTH_LOGIN_LIFETIME (7 * DAY)
#define AUTH_ATTACH_PREFIX "dpt_"
#define AUTH_ATTACH_LIFETIME (5 * MINUTE)
/* Of the tokens that open one sandbox, which are not stored. */
#define AUTH_SANDBOX_PREFIX "sbt_"

typedef struct Auth Auth;

/* The APIs that a key opens, as bits. */
typedef enum { SURFACE_NATIVE = 1, SURFACE_ECW = 2 } Surface;

typedef struct {
    char text[72];
    int64_t expires_at; /* wall time; 0 for never */
} Token;

typedef struct {
    Id org_id;
    Id user_id;
    Id key_id;        /* none for a login token */
    Id owner_id;      /* the federated owner that it acts for, if any */
    bool is_operator; /* an admin of the managing organization */
} Caller;

/* Migrates its tables. `db` must outlive it. */
Auth *auth_open(Db *db, Error **err);
void auth_close(Auth *auth);

/* A wrong email and a wrong password are the same ERR_UNAUTHORIZED, after the same work. */
bool auth_login(Auth *auth, const char *email, const char *password, Token *token, Caller *caller,
                Error **err);
/* Ends a login token. Anything else is left as it is. */
bool auth_logout(Auth *auth, const char *token, Error **err);
/* Takes a key that opens `surface` or, for SURFACE_NATIVE, a login token; else ERR_UNAUTHORIZED. */
bool auth_identify(Auth *auth, const char *token, Surface surface, Caller *out, Error **err);

/* Joins the caller's transaction, or is a lazy one of its own: it never costs a sync. Earlier
 * tokens for the session stay valid. */
bool auth_attach_issue(Auth *auth, Id org_id, Id session_id, Token *out, Error **err);
/* The wrong shape is ERR_INVALID, unknown or expired ERR_UNAUTHORIZED, and a token for another
 * session ERR_FORBIDDEN. */
bool auth_attach_check(Auth *auth, const char *token, Id session_id, Id *org_id, Error **err);

/* Removes the tokens that have expired by the wall time `now`. */
bool auth_prune(Auth *auth, int64_t now, Error **err);
