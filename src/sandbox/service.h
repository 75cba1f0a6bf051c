/* The sandboxes of one state directory, and the rules for them. Any thread may call. */
#pragma once

#include "auth/auth.h"
#include "blob/blob.h"
#include "runtime/runtime.h"
#include "sandbox/egress/config.h"
#include "sandbox/membership.h"

typedef struct Service Service;

enum { DEFAULT_VCPUS = 2, DEFAULT_MEMORY_MIB = 1024 };
#define DEFAULT_TEMPLATE "seed:latest"

typedef struct {
    int64_t pool_size;
    double overcommit;           /* promised memory over the host's; 0 is unlimited */
    int64_t max_memory_mib;      /* of one sandbox */
    int64_t memory_reserve_mib;  /* kept free on the host; 0 takes a twentieth, at least 256 */
    int64_t output_limit_mib;    /* of one command's journal */
    int64_t stream_stall;        /* how long a reader may make no progress */
    int64_t checkpoint_interval; /* of periodic snapshots */
    int64_t record_retention;    /* of a deleted sandbox's record, operations and history */
    bool keeps_tag_pools;
    int64_t max_template_mib; /* of its files, and of an upload */
    int64_t builds;           /* that run at once */
    int64_t build_timeout;
    char *const *trusted_registries; /* reached from the host's own network; "*" is all */
    size_t trusted_registry_count;
} ServiceSettings;

/* All borrowed, for as long as the service lives. */
typedef struct {
    ServiceSettings settings;
    const EgressConfig *egress;
    const Membership *membership; /* these two are NULL on a single host */
    const BlobConfig *objects;
    Db *db;
    Auth *auth;
    Runtime *runtime;
    int data_dir;
    int jails_dir; /* STATE/jails, to list */
} ServiceConfig;

/* Takes back the sandboxes of an earlier server, removes what no record claims, and goes on with
 * the operations that were in flight. */
Service *service_open(const ServiceConfig *config, Error **err);
/* Boots the default shape unless its snapshot exists, and then keeps the pool filled. */
bool service_warm_up(Service *service, Error **err);
/* Ends the pool, waits for running operations until the deadline, and leaves every sandbox as it
 * is. Threads may still use the service, so the caller can only exit afterwards. */
void service_stop(Service *service, int64_t deadline);

const ServiceSettings *service_settings(const Service *service);
Runtime *service_runtime(const Service *service);
