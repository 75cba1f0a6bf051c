/* Every guest has the same addresses, and is alone with its gateway. */
#pragma once

#define NETWORK_DEVICE "eth0"
#define NETWORK_GATEWAY "169.254.0.1"
#define NETWORK_ADDRESS "169.254.0.2"
#define NETWORK_MASK "255.255.255.252"
/* Fixed, so that what a saved guest remembers of its neighbour holds behind the next tap. */
#define NETWORK_GATEWAY_MAC "02:be:27:00:00:01"
#define NETWORK_MAC "02:be:27:00:00:02"

enum { NETWORK_PREFIX_BITS = 30 };

/* Where LINK_TRUST leaves its certificates: after all others that the guest trusts, and alone in
 * the directory from which update-ca-certificates builds that bundle anew. */
#define TRUST_BUNDLE "/etc/ssl/certs/ca-certificates.crt"
#define TRUST_OWN "/usr/local/share/ca-certificates/berth-egress.crt"
