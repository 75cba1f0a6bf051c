/* Who is calling. Of a password, token or key only a hash is stored. Each kind of token has its
 * own table, so none can stand in for another.
 *
 * A credential is a key or a login. Every other token names the credential that it came from, and
 * opens nothing once that one does not. */
#pragma once

#include "base/clock.h"
#include "store/db.h"

#define AUTH_LOGIN_LIFETIME (7 * DAY)
#define AUTH_ATTACH_PREFIX "dpt_"
#define AUTH_ATTACH_LIFETIME (5 * MINUTE)
/* How long a node that cannot hear of revocations keeps its requests open. */
#define AUTH_BLIND_LIMIT (30 * SECOND)
/* Of the tokens that open one sandbox, which are not stored. */
#define AUTH_SANDBOX_PREFIX "sbt_"

typedef struct Auth Auth;

/* The APIs that a key opens, as bits. */
typedef enum { SURFACE_NATIVE = 1, SURFACE_ECW = 2 } Surface;

typedef struct {
    char text[104];
    int64_t expires_at; /* wall time; 0 for never */
} Token;

typedef struct {
    Id org_id;
    Id user_id;
    Id key_id;          /* none for a login token */
    Id owner_id;        /* the federated owner that it acts for, if any */
    Id credential_id;   /* the key's id, or the login's */
    int64_t expires_at; /* the credential's; 0 for never */
    bool is_admin;      /* of its own organization */
    bool is_operator;   /* an admin of the managing organization */
    bool may_federate;  /* an integration key */
} Caller;

/* What an attach token opens. */
typedef struct {
    Id org_id;
    Id session_id;
    Id credential_id;
} AttachGrant;

/* Migrates its tables and starts a thread. `db` must outlive it. */
Auth *auth_open(Db *db, Error **err);
void auth_close(Auth *auth);

/* Takes a key that opens `surface` or, for SURFACE_NATIVE, a login token; else ERR_UNAUTHORIZED. */
bool auth_identify(Auth *auth, const char *token, Surface surface, Caller *out, Error **err);
/* The same by the credential's id, for a token that came from it. */
bool auth_recall(Auth *auth, Id credential_id, Caller *out, Error **err);
/* The id of one of an organization's federated owners. */
Id auth_owner_id(Id org_id, const char *federated_org, const char *federated_user);

/* Joins the caller's transaction, or is a lazy one of its own: it never costs a sync. Earlier
 * tokens for the session stay valid. The token opens nothing until it is bound. */
bool auth_attach_issue(Auth *auth, Id org_id, Id session_id, Token *out, Error **err);
/* Names the credential of whoever gets the token. No sync either. */
bool auth_attach_bind(Auth *auth, const Token *token, Id credential_id, Error **err);
/* The wrong shape is ERR_INVALID, and unknown or expired ERR_UNAUTHORIZED. Whether its credential
 * still counts is for auth_recall to say. */
bool auth_attach_find(Auth *auth, const char *token, AttachGrant *out, Error **err);

/* Removes the tokens and audit events that have expired by the wall time `now`. */
bool auth_prune(Auth *auth, int64_t now, Error **err);
