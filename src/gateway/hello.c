#include "gateway/hello.h"

#include <string.h>

#include "base/buffer.h"

enum {
    HANDSHAKE_RECORD = 22,
    RECORD_MAX = 16384,
    CLIENT_HELLO = 1,
    SERVER_NAME_EXTENSION = 0,
    HOST_NAME_TYPE = 0,
    VERSION_AND_RANDOM_LEN = 34,
};

static bool take_vector(Bytes *in, size_t width, Bytes *out)
{
    uint64_t len;
    return bytes_take_number(in, width, &len) && bytes_take(in, len, out);
}

static bool is_address(Bytes text)
{
    AUTO_FREE char *copy = xstrndup((const char *)text.data, text.len);
    Address address;

    return strlen(copy) == text.len && address_parse(copy, &address);
}

static bool read_server_name(Bytes extension, char name[HOST_NAME_SIZE])
{
    uint64_t type;
    Bytes list;
    Bytes text;

    if (!take_vector(&extension, 2, &list) || !bytes_take_number(&list, 1, &type) ||
        !take_vector(&list, 2, &text) || type != HOST_NAME_TYPE || list.len || extension.len)
        return false;
    return is_address(text) || host_name_read(text, name);
}

static bool read_extensions(Bytes extensions, char name[HOST_NAME_SIZE])
{
    for (bool has_name = false; extensions.len;) {
        uint64_t type;
        Bytes extension;
        if (!bytes_take_number(&extensions, 2, &type) || !take_vector(&extensions, 2, &extension))
            return false;
        if (type != SERVER_NAME_EXTENSION)
            continue;
        if (has_name || !read_server_name(extension, name))
            return false;
        has_name = true;
    }
    return true;
}

static bool read_body(Bytes body, char name[HOST_NAME_SIZE])
{
    Bytes passed;
    Bytes extensions;

    /* The session's id, the ciphers and the compression methods. */
    if (!bytes_take(&body, VERSION_AND_RANDOM_LEN, &passed) || !take_vector(&body, 1, &passed) ||
        !take_vector(&body, 2, &passed) || !take_vector(&body, 1, &passed))
        return false;
    return !body.len ||
           (take_vector(&body, 2, &extensions) && !body.len && read_extensions(extensions, name));
}

static HelloResult read_message(Bytes message, char name[HOST_NAME_SIZE])
{
    uint64_t type;
    uint64_t len;

    if (!bytes_take_number(&message, 1, &type) || type != CLIENT_HELLO)
        return HELLO_BROKEN;
    if (!bytes_take_number(&message, 3, &len))
        return HELLO_PARTIAL;
    if (message.len < len)
        return len > HELLO_MAX ? HELLO_BROKEN : HELLO_PARTIAL;
    return message.len == len && read_body(message, name) ? HELLO_WHOLE : HELLO_BROKEN;
}

HelloResult hello_read(Bytes stream, char name[HOST_NAME_SIZE])
{
    Bytes rest = { stream.data, MIN_OF(stream.len, (size_t)HELLO_MAX) };
    AUTO_BUFFER Buffer message = { 0 };
    HelloResult result = HELLO_PARTIAL;
    uint64_t header;
    Bytes record;

    *name = '\0';
    while (result == HELLO_PARTIAL && bytes_take_number(&rest, 5, &header)) {
        size_t len = header & UINT16_MAX;
        if (header >> 32 != HANDSHAKE_RECORD || !len || len > RECORD_MAX)
            return HELLO_BROKEN;
        if (!bytes_take(&rest, len, &record))
            break;
        buffer_add(&message, record.data, record.len);
        result = read_message(buffer_bytes(&message), name);
    }
    if (result == HELLO_PARTIAL && stream.len >= HELLO_MAX)
        result = HELLO_BROKEN;
    if (result != HELLO_WHOLE)
        *name = '\0';
    return result;
}
