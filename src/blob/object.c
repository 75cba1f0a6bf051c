/* An object is a byte for its format and two sections: the table, and the content as a zstd frame.
 * A section is a 32-bit length, a nonce and XChaCha20-Poly1305, which also covers the object's
 * name and which section it is. */
#include <sodium.h>
#include <string.h>
#include <zstd.h>

#include "blob/inside.h"

enum {
    OBJECT_FORMAT = 1,
    COMPRESSION_LEVEL = 1,
    NONCE_BYTES = crypto_aead_xchacha20poly1305_ietf_NPUBBYTES,
    SEAL_BYTES = NONCE_BYTES + crypto_aead_xchacha20poly1305_ietf_ABYTES,
    HEAD_MAX = 1 + 4 + SEAL_BYTES + CHUNK_PIECES * TABLE_ENTRY_BYTES,
};

typedef enum { SECTION_TABLE, SECTION_CONTENT } Section;

typedef struct {
    uint8_t format;
    uint8_t section;
    ObjectName name;
} Label;

Hash hash_of(const BlobStore *store, Bytes content)
{
    Hash hash;

    crypto_generichash(hash.bytes, sizeof hash.bytes, content.data, content.len,
                       store->hash_key.bytes, sizeof store->hash_key.bytes);
    return hash;
}

ObjectName object_name_new(const BlobStore *store, Bytes content)
{
    uint8_t bytes[OBJECT_NAME_LEN / 2];
    Hash hash = hash_of(store, content);
    ObjectName name;

    memcpy(bytes, hash.bytes, HASH_BYTES);
    random_fill(bytes + HASH_BYTES, sizeof bytes - HASH_BYTES);
    hex_encode(bytes, sizeof bytes, name.text);
    return name;
}

bool object_name_parse(const char *text, ObjectName *out)
{
    if (!text || strspn(text, "0123456789abcdef") != OBJECT_NAME_LEN || text[OBJECT_NAME_LEN])
        return false;
    text_copy(out->text, sizeof out->text, text);
    return true;
}

static char *key_of(const BlobStore *store, const ObjectName *name)
{
    return xasprintf("%s/%s", store->id.text, name->text);
}

static char *table_name(const ObjectName *name)
{
    return xasprintf("%s.table", name->text);
}

static void add_section(const BlobStore *store, const ObjectName *name, Section section,
                        Bytes plain, Buffer *out)
{
    Label label = { OBJECT_FORMAT, section, *name };

    buffer_add_number(out, 4, plain.len + SEAL_BYTES);
    uint8_t *nonce = buffer_reserve(out, plain.len + SEAL_BYTES);
    random_fill(nonce, NONCE_BYTES);
    crypto_aead_xchacha20poly1305_ietf_encrypt(nonce + NONCE_BYTES, NULL, plain.data, plain.len,
                                               (const uint8_t *)&label, sizeof label, NULL, nonce,
                                               store->seal_key.bytes);
    buffer_commit(out, plain.len + SEAL_BYTES);
}

static bool open_section(const BlobStore *store, const ObjectName *name, Section section,
                         Bytes object, Buffer *out, Error **err)
{
    Label label = { OBJECT_FORMAT, section, *name };
    uint64_t format = 0;
    uint64_t len = 0;
    Bytes sealed = { 0 };
    bool is_whole = bytes_take_number(&object, 1, &format);

    if (format > OBJECT_FORMAT)
        return error_set(err, ERR_PRECONDITION, "it is damaged, or from a later version of Berth");
    for (Section each = SECTION_TABLE; is_whole && each <= section; each++)
        is_whole = bytes_take_number(&object, 4, &len) && bytes_take(&object, len, &sealed);
    if (!is_whole || format != OBJECT_FORMAT || len < SEAL_BYTES ||
        crypto_aead_xchacha20poly1305_ietf_decrypt(
            buffer_reserve(out, len), NULL, NULL, sealed.data + NONCE_BYTES, len - NONCE_BYTES,
            (const uint8_t *)&label, sizeof label, sealed.data, store->seal_key.bytes) != 0)
        return error_set(err, ERR_PRECONDITION, "it is damaged");
    buffer_commit(out, len - SEAL_BYTES);
    return true;
}

/* Says what a failure of the bucket means for that object. Always false. */
static bool fail(const ObjectName *name, Error **failure, Error **err)
{
    ErrorKind kind = (*failure)->kind;

    if (kind == ERR_FORBIDDEN || kind == ERR_UNAVAILABLE)
        return error_set(err, ERR_UNAVAILABLE, "%s", (*failure)->text);
    return error_set(err, ERR_PRECONDITION, "object %s: %s", name->text, (*failure)->text);
}

bool object_put(BlobStore *store, const ObjectName *name, Bytes table, Bytes content, Error **err)
{
    size_t room = ZSTD_compressBound(content.len);
    AUTO_FREE uint8_t *packed = xrealloc(NULL, room, 1);
    size_t len = ZSTD_compress(packed, room, content.data, content.len, COMPRESSION_LEVEL);
    AUTO_FREE char *key = key_of(store, name);
    AUTO_FREE char *cached = table_name(name);
    AUTO_BUFFER Buffer object = { 0 };
    AUTO_ERROR Error *failure = NULL;

    if (ZSTD_isError(len))
        return error_set(err, ERR_INTERNAL, "compress: %s", ZSTD_getErrorName(len));
    buffer_add_number(&object, 1, OBJECT_FORMAT);
    add_section(store, name, SECTION_TABLE, table, &object);
    size_t head_len = object.len;
    add_section(store, name, SECTION_CONTENT, (Bytes){ packed, len }, &object);
    if (!s3_put(store->s3, key, buffer_bytes(&object), &failure))
        return error_set(err, ERR_UNAVAILABLE, "%s", failure->text);
    if (table.len)
        chunk_cache_write(store->cache, cached, (Bytes){ object.data, head_len });
    return true;
}

static bool get_section(BlobStore *store, const ObjectName *name, Section section, size_t max,
                        Buffer *out, Error **err)
{
    AUTO_FREE char *cached = section == SECTION_TABLE ? table_name(name) : xstrdup(name->text);
    AUTO_FREE char *key = key_of(store, name);
    AUTO_BUFFER Buffer object = { 0 };
    AUTO_ERROR Error *failure = NULL;

    if (chunk_cache_read(store->cache, cached, max, &object)) {
        if (open_section(store, name, section, buffer_bytes(&object), out, NULL))
            return true;
        chunk_cache_forget(store->cache, cached);
    }
    if (!(section == SECTION_TABLE ? s3_get_start : s3_get)(store->s3, key, max, &object,
                                                            &failure) ||
        !open_section(store, name, section, buffer_bytes(&object), out, &failure))
        return fail(name, &failure, err);
    chunk_cache_write(store->cache, cached, buffer_bytes(&object));
    return true;
}

bool object_get(BlobStore *store, const ObjectName *name, size_t max, Buffer *out, Error **err)
{
    AUTO_BUFFER Buffer packed = { 0 };
    size_t object_max = HEAD_MAX + 4 + SEAL_BYTES + ZSTD_compressBound(max);

    if (!get_section(store, name, SECTION_CONTENT, object_max, &packed, err))
        return false;
    unsigned long long len = ZSTD_getFrameContentSize(packed.data, packed.len);
    if (len > max || ZSTD_decompress(buffer_reserve(out, len), len, packed.data, packed.len) != len)
        return error_set(err, ERR_PRECONDITION, "object %s: it is damaged", name->text);
    buffer_commit(out, len);
    return true;
}

bool object_get_table(BlobStore *store, const ObjectName *name, Buffer *out, Error **err)
{
    return get_section(store, name, SECTION_TABLE, HEAD_MAX, out, err);
}

bool object_delete(BlobStore *store, const ObjectName *name, Error **err)
{
    AUTO_FREE char *key = key_of(store, name);
    AUTO_FREE char *table = table_name(name);
    AUTO_ERROR Error *failure = NULL;

    chunk_cache_forget(store->cache, name->text);
    chunk_cache_forget(store->cache, table);
    return s3_delete(store->s3, key, &failure) || fail(name, &failure, err);
}

json_t *object_list(BlobStore *store, const char *after, Error **err)
{
    AUTO_ERROR Error *failure = NULL;
    json_t *names = s3_list(store->s3, store->id.text, after, &failure);

    if (!names)
        error_fill(err, ERR_UNAVAILABLE, "list the bucket: %s", failure->text);
    return names;
}
