#include "http/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <string.h>

#include "base/thread.h"

/* For TLS 1.2; all of 1.3's are fine. */
#define CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"
#define MODES                                                                                      \
    (SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER)
#define KEY_NAME "berth-node-1"

struct Tls {
    pthread_mutex_t lock;
    SSL_CTX *context;
};

bool tls_fail(const char *doing, Error **err)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    ERR_clear_error();
    return error_set(err, ERR_INVALID, "%s: %s", doing, reason ? reason : "OpenSSL failed");
}

static bool use_chain(SSL_CTX *context, Bytes chain, Error **err)
{
    BIO *text = BIO_new_mem_buf(chain.len ? (const void *)chain.data : "", (int)chain.len);
    X509 *leaf = PEM_read_bio_X509(text, NULL, NULL, "");
    bool used = leaf && SSL_CTX_use_certificate(context, leaf);

    X509_free(leaf);
    for (X509 *issuer; used && (issuer = PEM_read_bio_X509(text, NULL, NULL, ""));) {
        used = SSL_CTX_add1_chain_cert(context, issuer);
        X509_free(issuer);
    }
    BIO_free(text);
    /* Only the end of the text may end the chain, and not a damaged certificate. */
    if (!used || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return tls_fail("the certificate is no usable PEM", err);
    ERR_clear_error();
    return true;
}

static bool use_key(SSL_CTX *context, Bytes pem, Error **err)
{
    BIO *text = BIO_new_mem_buf(pem.len ? (const void *)pem.data : "", (int)pem.len);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, NULL, "");
    bool is_read = key != NULL;
    bool fits =
        is_read && SSL_CTX_use_PrivateKey(context, key) && SSL_CTX_check_private_key(context);

    EVP_PKEY_free(key);
    BIO_free(text);
    return fits || tls_fail(is_read ? "the key does not belong to the certificate"
                                    : "the key is no PEM without a passphrase",
                            err);
}

static SSL_CTX *make_context(Bytes chain, Bytes key, Error **err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());

    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) ||
        !SSL_CTX_set_cipher_list(context, CIPHERS)) {
        tls_fail("set up TLS", err);
    } else if (use_chain(context, chain, err) && use_key(context, key, err)) {
        SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE);
        SSL_CTX_set_mode(context, MODES);
        return context;
    }
    SSL_CTX_free(context);
    return NULL;
}

Tls *tls_new(Bytes chain, Bytes key, Error **err)
{
    AUTO_FREE Tls *tls = xcalloc(1, sizeof *tls);

    *tls = (Tls){ PTHREAD_MUTEX_INITIALIZER, make_context(chain, key, err) };
    return tls->context ? TAKE(tls) : NULL;
}

static unsigned give_key(SSL *connection, const char *identity, unsigned char *out, unsigned size)
{
    if (size < TLS_KEY_SIZE || !text_equal(identity, KEY_NAME))
        return 0;
    memcpy(out, SSL_CTX_get_app_data(SSL_get_SSL_CTX(connection)), TLS_KEY_SIZE);
    return TLS_KEY_SIZE;
}

static unsigned offer_key(SSL *connection, const char *hint, char *identity, unsigned identity_size,
                          unsigned char *out, unsigned size)
{
    (void)hint;
    text_copy(identity, identity_size, KEY_NAME);
    return give_key(connection, identity, out, size);
}

Tls *tls_new_shared(const uint8_t key[TLS_KEY_SIZE], Error **err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());

    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") ||
        !SSL_CTX_set_num_tickets(context, 0) || !SSL_CTX_set_app_data(context, (void *)key)) {
        tls_fail("set up TLS", err);
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_psk_server_callback(context, give_key);
    SSL_CTX_set_psk_client_callback(context, offer_key);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, MODES);

    Tls *tls = xcalloc(1, sizeof *tls);
    *tls = (Tls){ PTHREAD_MUTEX_INITIALIZER, context };
    return tls;
}

bool tls_replace(Tls *tls, Bytes chain, Bytes key, Error **err)
{
    SSL_CTX *context = make_context(chain, key, err);
    if (!context)
        return false;

    LOCK_SCOPE(&tls->lock);
    SSL_CTX_free(tls->context); /* each connection has a reference of its own */
    tls->context = context;
    return true;
}

bool tls_is_out_of_date(Tls *tls)
{
    LOCK_SCOPE(&tls->lock);
    const X509 *leaf = SSL_CTX_get0_certificate(tls->context);

    return X509_cmp_timeframe(NULL, X509_get0_notBefore(leaf), X509_get0_notAfter(leaf)) != 0;
}

SSL *tls_begin(Tls *tls, int fd)
{
    LOCK_SCOPE(&tls->lock);
    SSL *connection = SSL_new(tls->context);

    if (connection && SSL_set_fd(connection, fd))
        return connection;
    SSL_free(connection);
    return NULL;
}
