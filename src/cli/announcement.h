/* STATE/server.json, which tells clients where the server listens. It outlives its server, so it
 * counts only while that process holds LOCK_ANNOUNCED. */
#pragma once

#include "cli/exposure.h"

/* As root, with the lock. */
bool announcement_write(const State *state, const HttpListener *listeners, size_t count,
                        const Exposure *exposure, bool on_demand, Error **err);
/* The running server's, with at least one item in "urls", which are plain and for this host. With
 * no server it is ERR_NOT_FOUND, and with one that is still preparing ERR_NOT_READY. */
json_t *announcement_read(const State *state, Error **err);
