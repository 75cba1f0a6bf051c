#include "api/base64.h"

#include <limits.h>
#include <openssl/evp.h>

size_t base64_span(Bytes text)
{
    static const bool is_digit[256] = {
        ['A' ... 'Z'] = true, ['a' ... 'z'] = true, ['0' ... '9'] = true,
        ['+'] = true,         ['/'] = true,
    };
    size_t digits = 0;

    while (digits < text.len && is_digit[text.data[digits]])
        digits++;
    size_t len = digits;
    while (len < text.len && len < digits + 2 && text.data[len] == '=')
        len++;
    return len;
}

/* OpenSSL is ten times as fast as libsodium here, but lets stray spaces and padding through. */
bool base64_decode(Bytes text, Buffer *out)
{
    if (text.len % 4 || text.len > INT_MAX || base64_span(text) != text.len)
        return false;
    if (!text.len)
        return true;
    int len = EVP_DecodeBlock(buffer_reserve(out, text.len), text.data, (int)text.len);
    size_t padding = (text.data[text.len - 1] == '=') + (text.data[text.len - 2] == '=');
    buffer_commit(out, len < 0 ? 0 : text.len / 4 * 3 - padding);
    return len >= 0;
}

void base64_encode(Bytes data, Buffer *out)
{
    uint8_t *digits = buffer_reserve(out, data.len / 3 * 4 + 5);
    buffer_commit(out, (size_t)EVP_EncodeBlock(digits, data.data, (int)data.len));
}
