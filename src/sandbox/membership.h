/* What the sandboxes' rules need of a cluster, which lies above them. A single host has none. */
#pragma once

#include "runtime/machine.h"

typedef struct {
    const char *runtime;   /* NULL for the default */
    const Hardware *saved; /* what its memory is tied to, or NULL */
    const char *template_digest;
    int64_t memory_mib;
    Id near; /* the node that has the only copy of its snapshot */
    bool leaves_here;
    bool is_enquiry; /* nothing is sent to the node that is chosen */
} Needs;

typedef enum {
    STANDING_READY,
    STANDING_CORDONED, /* it gets no more sandboxes */
    STANDING_DRAINING, /* and gives its own away */
    STANDING_LOST,     /* its lease has run out, and other nodes take its sandboxes */
} Standing;

typedef struct {
    Id node_id;
    const char *node_name;
    void *context;
    /* A ready node, which may be this one. ERR_CAPACITY if none fits. */
    bool (*place)(void *context, const Needs *needs, Id *node, Error **err);
    /* As the database has it now. A node that has been forgotten is lost. */
    bool (*standing)(void *context, Id node, Standing *out, Error **err);
    /* False while the fence holds this node's machines. */
    bool (*has_lease)(void *context);
    /* At start-up, once no jail is left whose sandbox another node has taken. */
    bool (*unfence)(void *context, Error **err);
    /* Has every other node run egress_heed, and gives the sum of their counts, or -1. */
    int64_t (*tell)(void *context, const json_t *change, Error **err);
} Membership;
