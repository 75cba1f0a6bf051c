/* What a sandbox's jail has used lately, as the host measures it. It is kept in memory. */
#pragma once

#include "base/buffer.h"
#include "sandbox/service.h"

#define USAGE_INTERVAL (5 * SECOND)
enum { USAGE_SAMPLES_MAX = 720 };

typedef struct {
    int64_t time;
    int64_t cpu_usage_usec;
    double cpu_share; /* of its vCPUs since the sample before, from 0 to 1 */
    int64_t memory;   /* these three in bytes */
    int64_t cache;
    int64_t disk;
} UsageSample;

/* Appends UsageSample after UsageSample, the oldest first. It does not count as access. */
bool usage_history(Service *service, Id org_id, Id id, Buffer *out, Error **err);

/* For the monitor, with the lock: takes one if it is due. */
struct Sandbox;
void usage_sample(struct Sandbox *sandbox);
