#include "auth/audit.h"
#include "auth/internal.h"
#include "auth/login.h"

static const char *const schema[] = {
    "CREATE TABLE orgs (id TEXT PRIMARY KEY, name TEXT NOT NULL, slug TEXT NOT NULL UNIQUE,"
    "  created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL);"

    "CREATE TABLE users (id TEXT PRIMARY KEY, org_id TEXT NOT NULL REFERENCES orgs,"
    "  email TEXT NOT NULL, display_name TEXT NOT NULL, role TEXT NOT NULL, password_hash TEXT,"
    "  created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL);"
    "CREATE UNIQUE INDEX users_by_email ON users (lower(email));"
    "CREATE INDEX users_by_org ON users (org_id, id);"

    "CREATE TABLE cluster (id TEXT PRIMARY KEY, name TEXT NOT NULL,"
    "  managing_org_id TEXT NOT NULL REFERENCES orgs, root_user_id TEXT NOT NULL REFERENCES users,"
    "  created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL);"

    "CREATE TABLE api_keys (id TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE,"
    "  org_id TEXT NOT NULL REFERENCES orgs, user_id TEXT NOT NULL REFERENCES users,"
    "  name TEXT NOT NULL, surfaces BIGINT NOT NULL, created_by TEXT REFERENCES users,"
    "  last_used_at BIGINT, revoked_at BIGINT,"
    "  created_at BIGINT NOT NULL, updated_at BIGINT NOT NULL);"
    "CREATE INDEX api_keys_by_org ON api_keys (org_id, id);"

    "CREATE TABLE login_tokens (hash TEXT PRIMARY KEY, user_id TEXT NOT NULL REFERENCES users,"
    "  expires_at BIGINT NOT NULL);"

    /* One is written for each command and lives for minutes, so it has no index but its key. */
    "CREATE TABLE attach_tokens (hash TEXT PRIMARY KEY, org_id TEXT NOT NULL,"
    "  session_id TEXT NOT NULL, expires_at BIGINT NOT NULL);",

    "ALTER TABLE orgs ADD COLUMN disabled BIGINT NOT NULL DEFAULT 0;"

    "ALTER TABLE users ADD COLUMN deleted_at BIGINT;"
    "DROP INDEX users_by_email;"
    "CREATE UNIQUE INDEX users_by_email ON users (lower(email)) WHERE deleted_at IS NULL;"

    "ALTER TABLE api_keys ADD COLUMN expires_at BIGINT;"
    "ALTER TABLE api_keys ADD COLUMN federation BIGINT NOT NULL DEFAULT 0;"
    "CREATE INDEX api_keys_by_user ON api_keys (user_id, id);"

    "ALTER TABLE login_tokens ADD COLUMN id TEXT;"
    "UPDATE login_tokens SET id = substr(hash, 1, 8) || '-' || substr(hash, 9, 4) || '-' ||"
    "  substr(hash, 13, 4) || '-' || substr(hash, 17, 4) || '-' || substr(hash, 21, 12);"
    "CREATE UNIQUE INDEX login_tokens_by_id ON login_tokens (id);"
    "CREATE INDEX login_tokens_by_user ON login_tokens (user_id, expires_at);"

    "CREATE TABLE login_places (user_id TEXT NOT NULL REFERENCES users, place TEXT NOT NULL,"
    "  used_at BIGINT NOT NULL, PRIMARY KEY (user_id, place));"

    "ALTER TABLE attach_tokens ADD COLUMN credential_id TEXT;"

    "CREATE TABLE audit_events (id TEXT PRIMARY KEY, created_at BIGINT NOT NULL, org_id TEXT,"
    "  actor_id TEXT, key_id TEXT, action TEXT NOT NULL, target TEXT, outcome TEXT NOT NULL,"
    "  address TEXT NOT NULL, request_id TEXT);"
    "CREATE INDEX audit_events_by_org ON audit_events (org_id, id);"
    "CREATE INDEX audit_events_by_action ON audit_events (action, id);",
};

Auth *auth_open(Db *db, Error **err)
{
    if (!db_migrate(db, "auth", schema, COUNT_OF(schema), err))
        return NULL;
    Holds *holds = holds_open(err);
    if (!holds)
        return NULL;
    Auth *auth = xcalloc(1, sizeof *auth);
    *auth = (Auth){ .db = db,
                    .holds = holds,
                    .guesses = throttle_new(),
                    .audit_failures = throttle_new(),
                    .audit_retention = AUDIT_RETENTION_DEFAULT };
    if (!db_is_shared(db) || (auth->follower = follower_start(auth, AUTH_BLIND_LIMIT, err)))
        return auth;
    auth_close(auth);
    return NULL;
}

void auth_close(Auth *auth)
{
    if (!auth)
        return;
    follower_stop(auth->follower);
    holds_close(auth->holds);
    throttle_free(auth->guesses);
    throttle_free(auth->audit_failures);
    free(auth);
}

bool auth_prune(Auth *auth, int64_t now, Error **err)
{
    Db *db = auth->db;
    AUTO_ROLLBACK DbTransaction *transaction = db_begin(db, DB_LAZY, err);

    return transaction && db_lock(db, DIRECTORY_LOCK, err) &&
           db_run(db, err, "DELETE FROM login_tokens WHERE expires_at <= ?", DB_INT(now)) &&
           db_run(db, err, "DELETE FROM attach_tokens WHERE expires_at <= ?", DB_INT(now)) &&
           db_run(db, err, "DELETE FROM login_places WHERE used_at <= ?",
                  DB_INT(now - AUTH_PLACE_LIFETIME)) &&
           audit_prune(auth, now, err) && db_commit(&transaction, err);
}
