/* What the files of this folder share. */
#pragma once

#include "auth/directory.h"
#include "store/digest.h"

#define LOGIN_PREFIX "lgn_"

enum { TOKEN_DIGITS = 64 };

struct Auth {
    Db *db;
};

typedef struct {
    char text[DIGEST_TEXT_SIZE];
} TokenHash;

/* `prefix` and 64 random hex digits. With that much entropy a fast hash is enough. */
Token token_new(const char *prefix, int64_t lifetime);
bool token_has_shape(const char *token, const char *prefix);
TokenHash token_hash(const char *token);

/* These write one row and check nothing. `password_hash` may be NULL. */
bool org_insert(Db *db, Id id, const char *name, const char *slug, Error **err);
bool user_insert(Db *db, Id id, Id org_id, const NewUser *user, const char *password_hash,
                 Error **err);
bool key_insert(Db *db, Id id, Id org_id, const NewKey *key, const char *secret, Error **err);

/* 1 to AUTH_NAME_MAX bytes without control characters. */
bool name_check(const char *field, const char *name, Error **err);
/* Turns a row into what the API shows: every "*_at" becomes a timestamp. Returns `row`. */
json_t *row_present(json_t *row);
