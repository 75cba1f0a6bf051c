/* The certificate that a server presents. Any thread may call. */
#pragma once

#include <openssl/types.h>

#include "base/bytes.h"
#include "base/error.h"

typedef struct Tls Tls;

enum { TLS_KEY_SIZE = 32 };

/* Both are PEM: the server's certificate followed by its issuers, and a key with no passphrase. A
 * fault in them is ERR_INVALID. */
Tls *tls_new(Bytes chain, Bytes key, Error **err);
/* For both ends, with no certificate: TLS 1.3 under a key that both must have, and a fresh one for
 * each connection. The bytes must outlive it. */
Tls *tls_new_shared(const uint8_t key[TLS_KEY_SIZE], Error **err);
/* For connections from now on. After a failure the earlier certificate stays. */
bool tls_replace(Tls *tls, Bytes chain, Bytes key, Error **err);
/* Whether the certificate's time has not begun, or is over. */
bool tls_is_out_of_date(Tls *tls);

/* One end of a connection, before its handshake; or NULL. */
SSL *tls_begin(Tls *tls, int fd);
/* Fills *err with OpenSSL's reason for its last failure on this thread. Always false. */
bool tls_fail(const char *doing, Error **err);
