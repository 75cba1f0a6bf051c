/* Servers for a sandbox to try to reach, in a network that has no way out. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"

/* Addresses for documentation. */
#define DECOY_HOST "203.0.113.1"
#define DECOY_SITE "203.0.113.10"
#define DECOY_STRANGER "203.0.113.20"
#define DECOY_ALLOWED_NAME "allowed.example.com"
/* It is allowed too, but has the host's address. */
#define DECOY_REBOUND_NAME "rebound.example.com"

enum { DECOY_SOCKETS_MAX = 12 };

/* The site and the stranger take TCP on ports 53, 80 and 443 and UDP on 53 and 443. The host takes
 * TCP on 80. The site's UDP port 53 is the resolver. */
typedef struct {
    int sockets[DECOY_SOCKETS_MAX];
    bool is_stream[DECOY_SOCKETS_MAX];
    size_t count;
    /* Connections and datagrams, but for the resolver's queries about the two names above. */
    atomic_int contacts;
} Decoys;

/* As root: moves this process into a network namespace of its own, which leads only to them. */
bool decoys_open(Decoys *decoys, Error **err);
/* On a thread, for as long as the process lives. */
bool decoys_serve(Decoys *decoys, Error **err);
