#include "cli/local_ca.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#include "base/file.h"
#include "http/tls.h"

/* The key and the certificate, in one file so that they appear together. */
#define AUTHORITY "authority.pem"

/* Some clients refuse a server's certificate that lasts longer. */
enum { SERVER_DAYS = 825, AUTHORITY_DAYS = 20 * 365, SERIAL_BITS = 127 };

typedef struct {
    EVP_PKEY *key;
    X509 *certificate;
} Identity;

static void identity_free(Identity *identity)
{
    EVP_PKEY_free(identity->key);
    X509_free(identity->certificate);
}
#define AUTO_IDENTITY __attribute__((cleanup(identity_free)))

static bool extend(X509 *certificate, X509 *issuer, int kind, const char *value)
{
    X509V3_CTX context = { 0 };

    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, kind, value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

static bool draw_serial(X509 *certificate)
{
    BIGNUM *number = BN_new();
    bool drawn = number && BN_rand(number, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
                 BN_to_ASN1_INTEGER(number, X509_get_serialNumber(certificate));

    BN_free(number);
    return drawn;
}

/* It counts from yesterday, for clients whose clocks are behind. `issuer` may be `out`. */
static bool draft(Identity *out, const Identity *issuer, const char *name, int days)
{
    X509 *certificate = out->certificate = X509_new();

    out->key = EVP_EC_gen("P-256");
    return certificate && out->key && X509_set_version(certificate, X509_VERSION_3) &&
           draw_serial(certificate) && X509_set_pubkey(certificate, out->key) &&
           X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, NULL) &&
           X509_time_adj_ex(X509_getm_notAfter(certificate), days - 2, 0, NULL) &&
           X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                      (const unsigned char *)name, -1, -1, 0) &&
           X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate)) &&
           extend(certificate, issuer->certificate, NID_subject_key_identifier, "hash");
}

static bool found(Identity *authority)
{
    AUTO_FREE char *name = xasprintf("Berth local CA %s", id_new().text);

    if (!draft(authority, authority, name, AUTHORITY_DAYS))
        return false;
    X509 *own = authority->certificate;
    return extend(own, own, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
           extend(own, own, NID_key_usage, "critical,keyCertSign,cRLSign") &&
           X509_sign(own, authority->key, EVP_sha256());
}

static bool add_names(X509 *certificate, const TextList *names)
{
    GENERAL_NAMES *list = GENERAL_NAMES_new();
    bool added = list != NULL;

    for (size_t i = 0; added && i < names->count; i++) {
        GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_IPADD, names->items[i], 0);
        if (!name)
            name = a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_DNS, names->items[i], 0);
        added = name && sk_GENERAL_NAME_push(list, name);
    }
    ERR_clear_error();
    added = added && X509_add1_ext_i2d(certificate, NID_subject_alt_name, list, 0, 0) == 1;
    GENERAL_NAMES_free(list);
    return added;
}

static bool certify(Identity *server, const Identity *authority, const TextList *names)
{
    if (!draft(server, authority, "Berth server", SERVER_DAYS))
        return false;
    X509 *own = server->certificate;
    X509 *issuer = authority->certificate;
    return extend(own, issuer, NID_authority_key_identifier, "keyid") &&
           extend(own, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
           extend(own, issuer, NID_key_usage, "critical,digitalSignature") &&
           extend(own, issuer, NID_ext_key_usage, "serverAuth") && add_names(own, names) &&
           X509_sign(own, authority->key, EVP_sha256());
}

/* Either may be NULL. */
static bool add_pem(Buffer *out, const EVP_PKEY *key, const X509 *certificate)
{
    BIO *text = BIO_new(BIO_s_mem());
    char *data = NULL;
    bool written = text &&
                   (!key || PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL)) &&
                   (!certificate || PEM_write_bio_X509(text, certificate));

    if (written) {
        long len = BIO_get_mem_data(text, &data);
        buffer_add(out, data, (size_t)len);
    }
    BIO_free(text);
    return written;
}

static bool obtain_authority(int dir, Identity *authority, Error **err)
{
    AUTO_BUFFER Buffer pem = { 0 };

    if (!file_exists(dir, AUTHORITY))
        return (found(authority) && add_pem(&pem, authority->key, authority->certificate))
                   ? file_replace(dir, AUTHORITY, buffer_bytes(&pem), 0600, err)
                   : tls_fail("make a certificate authority", err);
    if (!file_read(dir, AUTHORITY, MIB, &pem, err))
        return false;
    BIO *text = BIO_new_mem_buf(buffer_text(&pem), (int)pem.len);
    authority->key = PEM_read_bio_PrivateKey(text, NULL, NULL, "");
    authority->certificate = PEM_read_bio_X509(text, NULL, NULL, "");
    BIO_free(text);
    return (authority->key && authority->certificate) || tls_fail("read " AUTHORITY, err);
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

    if (!add_pem(&own, NULL, authority->certificate))
        return tls_fail("write " LOCAL_CA_CERTIFICATE, err);
    if (!file_read(AT_FDCWD, "/etc/ssl/certs/ca-certificates.crt", 16 * MIB, &bundle, NULL))
        file_read(AT_FDCWD, X509_get_default_cert_file(), 16 * MIB, &bundle, NULL);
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
    return (certify(&server, &authority, names) && add_pem(chain, NULL, server.certificate) &&
            add_pem(key, server.key, NULL)) ||
           tls_fail("issue the server's certificate", err);
}
