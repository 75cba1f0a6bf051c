/* What the files of this folder share. */
#pragma once

#include "auth/directory.h"
#include "auth/throttle.h"
#include "store/digest.h"

#define LOGIN_PREFIX "lgn_"

enum { TOKEN_DIGITS = 64 };

/* The columns that caller_of reads, and where from. */
#define CALLER_COLUMNS                                                                             \
    "u.id AS user_id, u.org_id, u.role, o.disabled, CASE WHEN u.role = 'admin' AND u.org_id IN"    \
    " (SELECT managing_org_id FROM cluster) THEN 1 ELSE 0 END AS is_operator"
#define CALLER_TABLES "users u JOIN orgs o ON o.id = u.org_id"

#define DIRECTORY_LOCK "directory"
/* Its payload is the id of what has ended. */
#define REVOKED_CHANNEL "revoked"

typedef struct Holds Holds;
typedef struct Follower Follower;

struct Auth {
    Db *db;
    Holds *holds;
    Follower *follower; /* NULL on a single host */
    Throttle *guesses;
    Throttle *audit_failures;
    int64_t audit_retention;
};

typedef struct {
    char text[DIGEST_TEXT_SIZE];
} TokenHash;

/* `prefix` and 64 random hex digits. With that much entropy a fast hash is enough. */
Token token_new(const char *prefix, int64_t lifetime);
bool token_has_shape(const char *token, const char *prefix);
TokenHash token_hash(const char *token);
Caller caller_of(const json_t *row);
/* By the row's column `disabled`. */
bool org_check_enabled(const json_t *row, ErrorKind kind, Error **err);

Holds *holds_open(Error **err);
void holds_close(Holds *holds);
/* After the commit that ended a credential, a user or an organization. */
void holds_cut(Holds *holds, Id subject);
/* For when any revocation may have been missed: cuts those that no longer stand. False if the
 * records could not be read. */
bool holds_check_again(Auth *auth);
void holds_cut_all(Holds *holds);

/* Follows the revocations of other nodes. Once the records have been out of reach for
 * `blind_limit`, it cuts every hold. */
Follower *follower_start(Auth *auth, int64_t blind_limit, Error **err);
void follower_stop(Follower *follower);

/* A durable transaction, during which no other node changes users, keys or logins. */
DbTransaction *directory_begin(Db *db, Error **err);
/* Commits, and cuts the holds of a credential, a user or an organization on every node. */
bool commit_ending(Auth *auth, DbTransaction **transaction, Id subject, Error **err);
/* The same for the `id` of each row. */
bool commit_ending_each(Auth *auth, DbTransaction **transaction, const json_t *rows, Error **err);

bool audit_prune(Auth *auth, int64_t now, Error **err);

/* These write one row and check nothing. `password_hash` may be NULL. */
bool org_insert(Db *db, Id id, const char *name, const char *slug, Error **err);
bool user_insert(Db *db, Id id, Id org_id, const NewUser *user, const char *password_hash,
                 Error **err);
bool key_insert(Db *db, Id id, Id org_id, const NewKey *key, const char *secret, Error **err);

/* 1 to AUTH_NAME_MAX bytes without control characters. */
bool name_check(const char *field, const char *name, Error **err);
bool password_check(const char *password, Error **err);
bool failed_with(Error **err, ErrorKind kind);
/* Turns a row into what the API shows: every "*_at" becomes a timestamp. Returns `row`. */
json_t *row_present(json_t *row);
/* Returns `rows`, which may be NULL. */
json_t *rows_present(json_t *rows, json_t *(*present)(json_t *row));
/* From 0 or 1 to false or true. */
void row_present_flag(json_t *row, const char *column);
