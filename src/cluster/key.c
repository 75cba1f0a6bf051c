#include "cluster/key.h"

#include <ctype.h>
#include <fcntl.h>
#include <sodium.h>
#include <string.h>

#include "base/file.h"
#include "store/seal.h"

#define SEAL_KEY "seal key"

bool cluster_key_read(const char *path, Secret *out, Error **err)
{
    AUTO_BUFFER Buffer content = { 0 };

    if (!file_read(AT_FDCWD, path, CLUSTER_KEY_MAX, &content, err))
        return error_wrap(err, "--cluster-key");
    Bytes text = buffer_bytes(&content);
    while (text.len && isspace(text.data[text.len - 1]))
        text.len--;
    while (text.len && isspace(*text.data))
        text = (Bytes){ text.data + 1, text.len - 1 };
    if (text.len < CLUSTER_KEY_MIN)
        return error_set(
            err, ERR_INVALID,
            "--cluster-key: %s must hold at least %d bytes; `openssl rand -hex 32` makes one", path,
            CLUSTER_KEY_MIN);
    crypto_hash_sha256(out->bytes, text.data, text.len);
    return true;
}

Secret cluster_key_derive(const Secret *key, const char *purpose)
{
    Secret derived;

    crypto_auth_hmacsha256(derived.bytes, (const uint8_t *)purpose, strlen(purpose), key->bytes);
    return derived;
}

Credentials cluster_key_credentials(const Secret *key)
{
    Credentials credentials = auth_credentials_generate();

    hex_encode(cluster_key_derive(key, "password").bytes, sizeof(Secret) / 2, credentials.password);
    hex_encode(cluster_key_derive(key, "api key").bytes, sizeof(Secret), credentials.api_key);
    return credentials;
}

bool cluster_key_unlock(const Secret *key, Db *db, Secret *seal_key, Error **err)
{
    Secret wrapper = cluster_key_derive(key, "seal");
    AUTO_FREE char *fresh =
        seal(&wrapper, SEAL_KEY, (Bytes){ seal_key->bytes, sizeof seal_key->bytes });
    AUTO_JSON json_t *row =
        db_row(db, err,
               "INSERT INTO secrets (name, value) VALUES (?, ?) "
               "ON CONFLICT (name) DO UPDATE SET value = secrets.value RETURNING value",
               DB_TEXT(SEAL_KEY), DB_TEXT(fresh));
    AUTO_BUFFER Buffer plain = { 0 };

    if (!row)
        return false;
    if (!unseal(&wrapper, SEAL_KEY, json_get_text(row, "value"), &plain, NULL) ||
        plain.len != sizeof seal_key->bytes)
        return error_set(err, ERR_PRECONDITION,
                         "--cluster-key is not the key of this database's cluster");
    memcpy(seal_key->bytes, plain.data, plain.len);
    return true;
}
