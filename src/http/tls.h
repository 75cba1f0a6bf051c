/* The certificate that a server presents. Any thread may call. */
#pragma once

#include <openssl/types.h>

#include "base/bytes.h"
#include "base/error.h"

typedef struct Tls Tls;

/* Both are PEM: the server's certificate followed by its issuers, and a key with no passphrase. A
 * fault in them is ERR_INVALID. */
Tls *tls_new(Bytes chain, Bytes key, Error **err);
/* For connections from now on. After a failure the earlier certificate stays. */
bool tls_replace(Tls *tls, Bytes chain, Bytes key, Error **err);
/* Whether the certificate's time has not begun, or is over. */
bool tls_is_out_of_date(Tls *tls);
void tls_free(Tls *tls);

/* The server's end of a connection, before its handshake; or NULL. */
SSL *tls_begin(Tls *tls, int fd);
/* Fills *err with OpenSSL's reason for its last failure on this thread. Always false. */
bool tls_fail(const char *doing, Error **err);
