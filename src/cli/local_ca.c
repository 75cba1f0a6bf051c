#include "cli/local_ca.h"

#include <sys/stat.h>

#include "base/file.h"
#include "http/certificate.h"
#include "http/tls.h"

/* The key and the certificate, in one file so that they appear together. */
#define AUTHORITY "authority.pem"

static bool obtain_authority(int dir, Identity *authority, Error **err)
{
    AUTO_BUFFER Buffer pem = { 0 };

    if (!file_exists(dir, AUTHORITY))
        return (identity_found(authority, "Berth local CA") &&
                pem_add(&pem, authority->key, authority->certificate))
                   ? file_replace(dir, AUTHORITY, buffer_bytes(&pem), 0600, err)
                   : tls_fail("make a certificate authority", err);
    if (!file_read(dir, AUTHORITY, MIB, &pem, err))
        return false;
    return identity_read(buffer_bytes(&pem), authority) || tls_fail("read " AUTHORITY, err);
}

/* Only when it has changed, so that a server still starts on a full disk. */
static bool publish(int dir, const char *name, const Buffer *content, Error **err)
{
    AUTO_BUFFER Buffer present = { 0 };

    return (file_read(dir, name, content->len, &present, NULL) &&
            text_equal(buffer_text(&present), buffer_text(content))) ||
           file_replace(dir, name, buffer_bytes(content), 0644, err);
}

static bool publish_authority(int dir, const Identity *authority, Error **err)
{
    AUTO_BUFFER Buffer own = { 0 };
    AUTO_BUFFER Buffer bundle = { 0 };

    if (!pem_add(&own, NULL, authority->certificate))
        return tls_fail("write " LOCAL_CA_CERTIFICATE, err);
    pem_add_host_roots(&bundle);
    buffer_printf(&bundle, "\n%s", buffer_text(&own));
    return publish(dir, LOCAL_CA_CERTIFICATE, &own, err) &&
           publish(dir, LOCAL_CA_BUNDLE, &bundle, err);
}

bool local_ca_issue(const State *state, const TextList *names, Buffer *chain, Buffer *key,
                    Error **err)
{
    AUTO_CLOSE int dir = dir_make(state->dir, STATE_TLS, 0755, err);
    AUTO_IDENTITY Identity authority = { 0 };
    AUTO_IDENTITY Identity server = { 0 };

    if (dir >= 0 && fchmod(dir, 0755) < 0)
        return error_errno(err, "set the mode of %s/" STATE_TLS, state->path);
    if (dir < 0 || !obtain_authority(dir, &authority, err) ||
        !publish_authority(dir, &authority, err))
        return error_wrap(err, "%s/" STATE_TLS, state->path);
    return (identity_certify(&server, &authority, names->items, names->count) &&
            pem_add(chain, NULL, server.certificate) && pem_add(key, server.key, NULL)) ||
           tls_fail("issue the server's certificate", err);
}
