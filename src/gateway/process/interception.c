/* The gateway as the guest's TLS server and the upstream's TLS client. */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "gateway/process/relays.h"
#include "http/certificate.h"

#define HANDSHAKE_TIME (30 * SECOND)
#define LEAF_REUSE DAY
#define HTTP_1_1 "\x08http/1.1"

enum { LEAVES_KEPT = 256 };

typedef struct {
    char *name;
    int64_t stale_at;
    Identity identity;
} Leaf;

struct Interceptor {
    pthread_mutex_t lock;
    char *authority_pem;
    char *roots_pem;
    Identity authority;
    SSL_CTX *towards_guests;
    SSL_CTX *towards_upstreams;
    Leaf leaves[LEAVES_KEPT];
    size_t next_leaf;
};

Interceptor *interceptor_new(const char *authority, const char *roots)
{
    Interceptor *interceptor = xcalloc(1, sizeof *interceptor);

    pthread_mutex_init(&interceptor->lock, NULL);
    interceptor->authority_pem = xstrdup(authority);
    interceptor->roots_pem = xstrdup(roots);
    return interceptor;
}

static int choose_protocol(SSL *tls, const unsigned char **out, unsigned char *out_len,
                           const unsigned char *offered, unsigned offered_len, void *context)
{
    (void)tls;
    (void)context;
    return SSL_select_next_proto((unsigned char **)out, out_len, (const unsigned char *)HTTP_1_1,
                                 strlen(HTTP_1_1), offered, offered_len) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static SSL_CTX *make_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION))
        abort();
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    return context;
}

/* Reading the roots takes long, and most gateways never need them. */
static void prepare(Interceptor *interceptor)
{
    LOCK_SCOPE(&interceptor->lock);

    if (interceptor->towards_guests)
        return;
    identity_read(bytes_of_text(interceptor->authority_pem), &interceptor->authority);
    interceptor->towards_guests = make_context(TLS_server_method());
    SSL_CTX_set_alpn_select_cb(interceptor->towards_guests, choose_protocol, NULL);

    SSL_CTX *context = interceptor->towards_upstreams = make_context(TLS_client_method());
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_alpn_protos(context, (const unsigned char *)HTTP_1_1, strlen(HTTP_1_1));
    SSL_CTX_set_default_read_buffer_len(context, 64 << 10);
    SSL_CTX_set_read_ahead(context, true);
    pem_load_certificates(bytes_of_text(interceptor->roots_pem), SSL_CTX_get_cert_store(context),
                          NULL);
}

/* With the lock. NULL on failure. */
static const Identity *find_leaf(Interceptor *interceptor, char *name)
{
    for (const Leaf *leaf = interceptor->leaves; leaf < interceptor->leaves + LEAVES_KEPT; leaf++) {
        if (text_equal(leaf->name, name) && clock_monotonic() < leaf->stale_at)
            return &leaf->identity;
    }
    Leaf *leaf = &interceptor->leaves[interceptor->next_leaf++ % LEAVES_KEPT];
    free(TAKE(leaf->name));
    identity_free(&leaf->identity);
    if (!interceptor->authority.key || !interceptor->authority.certificate ||
        !identity_certify(&leaf->identity, &interceptor->authority, &name, 1))
        return NULL;
    leaf->name = xstrdup(name);
    leaf->stale_at = deadline_in(LEAF_REUSE);
    return &leaf->identity;
}

static bool use_leaf(Interceptor *interceptor, SSL *tls, char *name)
{
    LOCK_SCOPE(&interceptor->lock);
    const Identity *leaf = find_leaf(interceptor, name);

    return leaf && SSL_use_cert_and_key(tls, leaf->certificate, leaf->key, NULL, true) == 1;
}

static bool shake_hands(Leg *leg)
{
    int64_t deadline = deadline_in(HANDSHAKE_TIME);
    int result;

    while ((result = SSL_do_handshake(leg->tls)) != 1) {
        leg_note_tls(leg, result);
        if (leg->has_ended)
            return false;
        /* What the gateway had read ahead is used up. */
        if (SSL_get_rfd(leg->tls) < 0 && SSL_want_read(leg->tls) && !SSL_set_rfd(leg->tls, leg->fd))
            return false;
        if (!legs_wait(leg, NULL, deadline))
            return false;
    }
    return true;
}

static const char *handshake_problem(const SSL *tls)
{
    long verdict = tls ? SSL_get_verify_result(tls) : X509_V_OK;
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    return verdict != X509_V_OK ? X509_verify_cert_error_string(verdict)
           : reason             ? reason
                                : "the handshake did not finish";
}

static bool greet_upstream(Connection *connection, Interceptor *interceptor)
{
    SSL *tls = connection->upstream.tls = SSL_new(interceptor->towards_upstreams);

    if (!tls)
        return false;
    SSL_set_connect_state(tls);
    SSL_set_hostflags(tls,
                      X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    return SSL_set_fd(tls, connection->upstream.fd) &&
           SSL_set_tlsext_host_name(tls, connection->name) &&
           SSL_set1_host(tls, connection->name) && shake_hands(&connection->upstream);
}

static bool greet_guest(Connection *connection, Interceptor *interceptor)
{
    SSL *tls = connection->guest.tls = SSL_new(interceptor->towards_guests);
    BIO *hello = tls ? BIO_new(BIO_s_mem()) : NULL;

    if (!hello)
        return false;
    SSL_set_accept_state(tls);
    SSL_set0_rbio(tls, hello);
    BIO_write(hello, connection->input.data, (int)connection->input.len);
    buffer_truncate(&connection->input, 0);
    return SSL_set_wfd(tls, connection->guest.fd) && use_leaf(interceptor, tls, connection->name) &&
           shake_hands(&connection->guest);
}

/* The guest is greeted also after the upstream has failed, since only then can it be told why. */
void relay_https(Connection *connection)
{
    Interceptor *interceptor = connection->tenant->site->interceptor;
    AUTO_FREE char *hint = NULL;

    if (!connection_judge(connection, PROTOCOL_HTTPS, connection->name)) {
        connection_refuse(connection, NULL);
        return;
    }
    if (!connection_dial(connection))
        return;
    prepare(interceptor);
    ERR_clear_error();
    if (!greet_upstream(connection, interceptor))
        hint = xasprintf("its TLS cannot be trusted: %s; the operator can add an authority with "
                         "--egress-ca",
                         handshake_problem(connection->upstream.tls));
    ERR_clear_error();
    if (!greet_guest(connection, interceptor) && !hint) {
        hint = xasprintf("the program refused interception (%s); if it needs HTTP/2 or its own "
                         "authorities, add the host to tls_interception_exemptions",
                         handshake_problem(NULL));
        SSL_free(TAKE(connection->guest.tls));
        connection_refuse(connection, &(Trouble){ false, "interception_refused", hint });
    } else if (hint) {
        connection_refuse(connection, &(Trouble){ false, "upstream_tls", hint });
    } else {
        relay_http(connection);
    }
}
