/* A certificate authority of the state directory's own, for hosts that have no other. */
#pragma once

#include "cli/state.h"

#define LOCAL_CA_CERTIFICATE "ca.pem"
/* The host's usual authorities and this one, since SSL_CERT_FILE replaces the former. */
#define LOCAL_CA_BUNDLE "bundle.pem"

/* As root: makes the authority unless it exists, and has it certify a new key for `names`, which
 * are host names and addresses. The key is never stored. */
bool local_ca_issue(const State *state, const TextList *names, Buffer *chain, Buffer *key,
                    Error **err);
