#include "store/seal.h"

#include <sodium.h>
#include <string.h>

#include "base/file.h"

/* XChaCha20-Poly1305: the nonce and then the ciphertext, in hex. */
#define FORMAT_PREFIX "1:"

enum {
    KEY_FILE_FORMAT = 1,
    NONCE_SIZE = crypto_aead_xchacha20poly1305_ietf_NPUBBYTES,
    TAG_SIZE = crypto_aead_xchacha20poly1305_ietf_ABYTES,
};

static char *hex_of(const char *prefix, const uint8_t *data, size_t len)
{
    AUTO_FREE char *hex = xcalloc(2 * len + 1, 1);

    hex_encode(data, len, hex);
    return xasprintf("%s%s", prefix, hex);
}

char *seal(const Secret *key, const char *label, Bytes plain)
{
    size_t len = NONCE_SIZE + plain.len + TAG_SIZE;
    AUTO_FREE uint8_t *box = xcalloc(len, 1);

    random_fill(box, NONCE_SIZE);
    crypto_aead_xchacha20poly1305_ietf_encrypt(box + NONCE_SIZE, NULL, plain.data, plain.len,
                                               (const uint8_t *)label, strlen(label), NULL, box,
                                               key->bytes);
    return hex_of(FORMAT_PREFIX, box, len);
}

bool unseal(const Secret *key, const char *label, const char *sealed, Buffer *out, Error **err)
{
    const char *hex = sealed ? text_after(sealed, FORMAT_PREFIX) : NULL;
    size_t len = hex ? strlen(hex) / 2 : 0;
    AUTO_FREE uint8_t *box = xcalloc(len + 1, 1);

    if (len < NONCE_SIZE + TAG_SIZE ||
        sodium_hex2bin(box, len, hex, strlen(hex), NULL, NULL, NULL) < 0 ||
        crypto_aead_xchacha20poly1305_ietf_decrypt(
            buffer_reserve(out, len), NULL, NULL, box + NONCE_SIZE, len - NONCE_SIZE,
            (const uint8_t *)label, strlen(label), box, key->bytes) < 0)
        return error_set(err, ERR_PRECONDITION, "it was sealed under another key, or is damaged");
    buffer_commit(out, len - NONCE_SIZE - TAG_SIZE);
    return true;
}

char *seal_fingerprint(const Secret *key, Bytes plain)
{
    uint8_t own_key[crypto_generichash_KEYBYTES];
    uint8_t hash[crypto_generichash_BYTES];

    crypto_kdf_derive_from_key(own_key, sizeof own_key, 1, "matching", key->bytes);
    crypto_generichash(hash, sizeof hash, plain.data, plain.len, own_key, sizeof own_key);
    return hex_of("", hash, sizeof hash);
}

bool seal_key_provide(int dir, const char *name, Secret *out, Error **err)
{
    size_t len = 0;

    if (!file_exists(dir, name)) {
        random_fill(out->bytes, sizeof out->bytes);
        AUTO_FREE char *fresh = hex_of("", out->bytes, sizeof out->bytes);
        AUTO_JSON json_t *document = json_pack("{si ss}", "format", KEY_FILE_FORMAT, "key", fresh);
        return json_file_write(dir, name, document, 0600, err);
    }
    AUTO_JSON json_t *document = json_file_read(dir, name, KEY_FILE_FORMAT, err);
    const char *hex = json_get_text(document, "key");
    if (!document)
        return false;
    return (hex &&
            sodium_hex2bin(out->bytes, sizeof out->bytes, hex, strlen(hex), NULL, &len, NULL) ==
                0 &&
            len == sizeof out->bytes) ||
           error_set(err, ERR_PRECONDITION, "%s holds no key", name);
}
