/* The catalog of runtimes, as GET /v1/runtimes and `berth runtime list` show it. */
#pragma once

#include "runtime/runtime.h"

/* The preferred one first. */
extern const EngineKind listing_order[ENGINE_KIND_COUNT];

/* Works on a runtime with engines alone, too: without `config.catalog` no kernel is named. */
json_t *listing_entry(Runtime *runtime, EngineKind kind);
