/* A single host's records become those of a new cluster, with that host as its first node. */
#pragma once

#include "store/secret.h"

/* All or nothing, into an empty database, and safe to repeat with the same `node`. */
bool cluster_found(Db *single, Db *shared, Id node, const Secret *key, Secret seal_key,
                   Error **err);
