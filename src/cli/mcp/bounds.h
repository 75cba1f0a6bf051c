/* What the operator's flags allow. No argument of a tool changes any of it. */
#pragma once

#include "cli/mcp/roster.h"
#include "cli/sandbox/creation.h"
#include "cli/settings.h"

typedef struct {
    const Settings *settings;
    json_t *request; /* of every create */
    char *network;   /* a sentence for the model */
    bool has_egress;
    Roster *roster;
} Bounds;

/* Asks no server. Free it either way. */
bool bounds_read(const Settings *settings, Bounds *bounds, Error **err);
void bounds_free(Bounds *bounds);
#define AUTO_BOUNDS __attribute__((cleanup(bounds_free)))

/* Fills in a creation that has its client. `snapshot_id` may be NULL. */
bool bounds_prepare(const Bounds *bounds, const char *snapshot_id, Creation *creation, Error **err);
