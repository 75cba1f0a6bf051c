/* The server's end of the gateway: a process with a uid of its own and no files, which holds the
 * sockets that each guest's TCP and DNS arrive at. Nothing leaves a guest in any other way.
 *
 * This end remembers what it has told the gateway. If that process ends or stops answering, it is
 * replaced and told again, and until then every guest is closed in. Any thread may call.
 *
 * An effective policy is
 *   {"layers": [{"source": TEXT, "default_action": "allow"|"deny", "allow": [D], "deny": [D]}],
 *    "tls_interception": BOOL, "tls_interception_exemptions": [D],
 *    "credential_rules": [{"rule_id", "host", "port", "path_prefix", "methods": [TEXT],
 *                          "headers": [{"name", "value"}]}]}
 * Every layer must allow. The first is the sandbox's own, and the others are ceilings. D is a
 * destination, which may have a "source" other than its layer's, such as "profile:pip". A null
 * "value" is a secret that cannot be had at present, and a request that needs it gets a 502. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "launcher/launcher.h"

typedef struct Gateway Gateway;

/* For each sandbox. 0 is no limit, for the last one only. */
typedef struct {
    int64_t connections;
    int64_t rate; /* new connections and name queries each second */
    int64_t mibps;
} GatewayLimits;

/* `events` is an array of the network events that docs/egress.md describes, each with its
 * "sandbox_id", and with times in wall-clock nanoseconds. It is called on one thread at a time, and
 * must not call back. */
typedef void GatewayEventSink(const json_t *events, void *context);

/* All is copied. */
typedef struct {
    Launcher *launcher;
    GatewayLimits limits;
    const json_t *permits;   /* ranges, as text, for which the built-in block is lifted */
    const json_t *resolvers; /* "ADDRESS:PORT"; with none, the host's own configuration */
    const json_t *own_ports; /* the server's, which stay closed on the host's addresses */
    Bytes extra_roots;       /* PEM, trusted upstream beside the host's */
    Bytes authority;         /* from gateway_authority_new */
    GatewayEventSink *on_events;
    void *context;
} GatewayConfig;

typedef struct {
    bool is_reachable;
    int64_t active_connections;
    int64_t total_connections;
    int64_t denied_connections;
    int64_t bytes_forwarded;
} GatewayStats;

/* The PEM key and certificate with which TLS is intercepted. The whole is a secret. */
bool gateway_authority_new(Buffer *out, Error **err);
/* Its certificate alone, for guests. */
bool gateway_authority_certificate(Bytes authority, Buffer *out, Error **err);

Gateway *gateway_open(const GatewayConfig *config, Error **err);
/* Hands over the last events and ends the process for good. */
void gateway_close(Gateway *gateway);

/* Serves the sandbox on that machine, in place of any earlier one. `sockets` are from
 * launcher_open_network, and are taken; with none, it opens them. It does not wait for the process:
 * what the guest sends meanwhile waits in them. */
void gateway_attach(Gateway *gateway, Id sandbox, Id machine, FdList *sockets, json_t *policy);
/* On return the policy holds, and the connections that it forbids are closed, if need be by ending
 * the process. A sandbox that is not attached is fine, as it is below. */
void gateway_update(Gateway *gateway, Id sandbox, json_t *policy);
/* Resets the sandbox's connections and closes its sockets. */
void gateway_detach(Gateway *gateway, Id sandbox);
/* Since it was attached, or the gateway replaced. */
GatewayStats gateway_stats(Gateway *gateway, Id sandbox);
/* On return the sink has had every event so far. Otherwise it gets them within a second. */
void gateway_flush_events(Gateway *gateway);

/* The gateway's whole life, in the process that launcher_start_gateway makes. */
_Noreturn void gateway_main(void);
