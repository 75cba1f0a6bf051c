/* A sandbox's TCP ports: which of them are open under a host name, and connections to them. A
 * session reaches its port whether that is open or not. */
#pragma once

#include "sandbox/sessions.h"

enum {
    OPEN_PORTS_MAX = 256,
    /* Strangers on a public port must leave channels for the owner's files and input. */
    PORT_CONNECTIONS_MAX = LINK_CHANNELS_MAX * 3 / 4,
};

typedef struct {
    int64_t port;
    bool is_open;
    bool is_public;
    int64_t created_at;
    int64_t updated_at;
} PortRecord;

/* ports.c */

/* Of `wanted` it reads port, is_open and, to open, is_public. Durable, and in any state. Closing
 * revokes the port's sessions. Closing, or making a public port private, cuts its connections. A
 * replay gives the first result again. */
bool ports_set(Service *service, Id org_id, Id sandbox_id, const PortRecord *wanted,
               const Idempotency *idempotency, PortRecord *out, Error **err);
/* Gives `visit` each PortRecord, by port. */
bool ports_list(Service *service, Id sandbox_id, RecordVisitor *visit, void *context, Error **err);
/* Whether it has been opened or closed. If so, only that decides who may reach it. */
bool ports_recall(Service *service, Id sandbox_id, int64_t port, PortRecord *out);
/* In the transaction that makes a fork's child: closes what the parent keeps from the public. */
bool ports_inherit(Db *db, const SandboxRecord *child, Error **err);
/* For a caller who is not known yet. A closed port and a missing sandbox are the same
 * ERR_NOT_FOUND. */
bool ports_find_open(Service *service, Id sandbox_id, int64_t port, PortRecord *out, Id *org_id,
                     Error **err);

/* port_connection.c */

typedef struct {
    Id org_id;
    Id sandbox_id;
    int64_t port;
    Attachment *attachment; /* of the session that lets the caller in, if one does */
    bool needs_open;
    bool needs_public;
} PortRequest;

/* As channel_open. */
Channel *port_connect_guest(Service *service, const PortRequest *request, Error **err);
/* False once its port was closed or its session revoked: what is still unread is for nobody. */
bool port_is_allowed(Channel *channel, Error **err);
/* Rewords a failure that the guest reported, with the reason port_not_listening or
 * connection_failed. Whether it was one. */
bool port_explain(int64_t port, Error **err);
