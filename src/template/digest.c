#include "template/digest.h"

#include <errno.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

Digest digest_of(Bytes content)
{
    uint8_t raw[SHA256_DIGEST_LENGTH];
    Digest digest;

    if (!EVP_Digest(content.data, content.len, raw, NULL, EVP_sha256(), NULL))
        abort();
    hex_encode(raw, sizeof raw, digest.hex);
    return digest;
}

Digester *digester_new(void)
{
    Digester *digester = EVP_MD_CTX_new();

    if (!digester || !EVP_DigestInit_ex(digester, EVP_sha256(), NULL))
        abort();
    return digester;
}

void digester_add(Digester *digester, Bytes content)
{
    if (!EVP_DigestUpdate(digester, content.data, content.len))
        abort();
}

Digest digester_take(Digester *digester)
{
    uint8_t raw[SHA256_DIGEST_LENGTH];
    Digest digest;

    if (!EVP_DigestFinal_ex(digester, raw, NULL) || !EVP_DigestInit_ex(digester, NULL, NULL))
        abort();
    hex_encode(raw, sizeof raw, digest.hex);
    return digest;
}

void digester_free(Digester **digester)
{
    EVP_MD_CTX_free(TAKE(*digester));
}

bool digest_of_file(int fd, Digest *out, Error **err)
{
    AUTO_DIGESTER Digester *digester = digester_new();
    AUTO_FREE uint8_t *block = xcalloc(1, MIB);

    for (ssize_t got; (got = TEMP_FAILURE_RETRY(read(fd, block, MIB))) != 0;) {
        if (got < 0)
            return error_errno(err, "read");
        digester_add(digester, (Bytes){ block, (size_t)got });
    }
    *out = digester_take(digester);
    return true;
}

bool digest_parse(const char *text, Digest *out)
{
    size_t len = sizeof out->hex - 1;

    if (!text || strspn(text, "0123456789abcdef") != len || text[len])
        return false;
    memcpy(out->hex, text, sizeof out->hex);
    return true;
}
