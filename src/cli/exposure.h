/* How a server faces the network: its certificate, and the URL that clients know it by. */
#pragma once

#include "cli/host.h"
#include "http/listener.h"

typedef struct {
    bool is_for_others; /* not only for the command that started it. The caller sets this */
    Tls *tls;           /* NULL without TLS */
    char *public_url;   /* with no slash at its end, or NULL */
    char *bundle;       /* the path of the local authority's, or NULL */
    char *side_bundle;  /* the same where TLS was not asked for, and only some clients need it */
} Exposure;

/* As root: checks the settings, loads or issues the certificate and gives it to the listeners.
 * Tells the host which files its launcher may open again. */
bool exposure_open(Exposure *exposure, const Settings *settings, const State *state, Host *host,
                   HttpListener *listeners, size_t count, Error **err);
/* Reads the operator's certificate again, and logs how that went. */
void exposure_reload(const Exposure *exposure, const Host *host);
