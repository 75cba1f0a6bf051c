#include "http/certificate.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/file.h"
#include "base/id.h"

/* Some clients refuse a server's certificate that lasts longer. */
enum { SERVER_DAYS = 825, AUTHORITY_DAYS = 20 * 365, SERIAL_BITS = 127 };

void identity_free(Identity *identity)
{
    EVP_PKEY_free(TAKE(identity->key));
    X509_free(TAKE(identity->certificate));
}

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

bool identity_found(Identity *authority, const char *title)
{
    AUTO_FREE char *name = xasprintf("%s %s", title, id_new().text);

    if (!draft(authority, authority, name, AUTHORITY_DAYS))
        return false;
    X509 *own = authority->certificate;
    return extend(own, own, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
           extend(own, own, NID_key_usage, "critical,keyCertSign,cRLSign") &&
           X509_sign(own, authority->key, EVP_sha256());
}

static bool add_names(X509 *certificate, char *const *names, size_t count)
{
    GENERAL_NAMES *list = GENERAL_NAMES_new();
    bool added = list != NULL;

    for (size_t i = 0; added && i < count; i++) {
        GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_IPADD, names[i], 0);
        if (!name)
            name = a2i_GENERAL_NAME(NULL, NULL, NULL, GEN_DNS, names[i], 0);
        added = name && sk_GENERAL_NAME_push(list, name);
    }
    ERR_clear_error();
    added = added && X509_add1_ext_i2d(certificate, NID_subject_alt_name, list, 0, 0) == 1;
    GENERAL_NAMES_free(list);
    return added;
}

bool identity_certify(Identity *server, const Identity *authority, char *const *names, size_t count)
{
    if (!draft(server, authority, "Berth server", SERVER_DAYS))
        return false;
    X509 *own = server->certificate;
    X509 *issuer = authority->certificate;
    return extend(own, issuer, NID_authority_key_identifier, "keyid") &&
           extend(own, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
           extend(own, issuer, NID_key_usage, "critical,digitalSignature") &&
           extend(own, issuer, NID_ext_key_usage, "serverAuth") && add_names(own, names, count) &&
           X509_sign(own, authority->key, EVP_sha256());
}

bool pem_add(Buffer *out, const EVP_PKEY *key, const X509 *certificate)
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

static BIO *reader_of(Bytes pem)
{
    return BIO_new_mem_buf(pem.len ? (const void *)pem.data : "", (int)pem.len);
}

bool identity_read(Bytes pem, Identity *out)
{
    BIO *text = reader_of(pem);

    out->key = PEM_read_bio_PrivateKey(text, NULL, NULL, "");
    out->certificate = PEM_read_bio_X509(text, NULL, NULL, "");
    BIO_free(text);
    return out->key && out->certificate;
}

void pem_add_host_roots(Buffer *out)
{
    if (!file_read(AT_FDCWD, "/etc/ssl/certs/ca-certificates.crt", 16 * MIB, out, NULL))
        file_read(AT_FDCWD, X509_get_default_cert_file(), 16 * MIB, out, NULL);
}

int pem_load_certificates(Bytes pem, X509_STORE *store, Buffer *copy)
{
    BIO *text = reader_of(pem);
    int count = 0;

    for (X509 *each; (each = PEM_read_bio_X509(text, NULL, NULL, "")); count++) {
        if (store)
            X509_STORE_add_cert(store, each);
        if (copy)
            pem_add(copy, NULL, each);
        X509_free(each);
    }
    BIO_free(text);
    bool is_whole = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error();
    return is_whole ? count : -1;
}
