/* Making certificates. After a failure, tls_fail has the reason. */
#pragma once

#include <openssl/types.h>

#include "base/buffer.h"

typedef struct {
    EVP_PKEY *key;
    X509 *certificate;
} Identity;

void identity_free(Identity *identity);
#define AUTO_IDENTITY __attribute__((cleanup(identity_free)))

/* A new authority, whose name starts with `title`. */
bool identity_found(Identity *authority, const char *title);
/* A server's, for these host names and addresses. */
bool identity_certify(Identity *server, const Identity *authority, char *const *names,
                      size_t count);

/* Appends PEM. Either may be NULL. */
bool pem_add(Buffer *out, const EVP_PKEY *key, const X509 *certificate);
/* From what pem_add wrote of both. */
bool identity_read(Bytes pem, Identity *out);
/* Appends the PEM of the authorities that this host trusts, if it has any. */
void pem_add_host_roots(Buffer *out);
/* Gives how many certificates there are, or -1 if one is damaged. They go into `store`, and without
 * any key or text between them into `copy`. Either may be NULL. */
int pem_load_certificates(Bytes pem, X509_STORE *store, Buffer *copy);
