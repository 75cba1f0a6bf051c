/* Having the server make a template, and showing how it goes. */
#pragma once

#include "cli/client.h"
#include "cli/settings.h"

/* A request with what the flags say about any build, or NULL. */
json_t *building_request(const Settings *settings, Error **err);
/* Uploads a tar, and names it in the request. */
bool building_upload(Client *client, json_t *request, BodySource *source, void *context,
                     Error **err);
/* Gives the build once it has succeeded. Its log goes to standard error, and an interrupt cancels
 * it. */
json_t *building_run(Client *client, const Settings *settings, json_t *request, Error **err);
/* That, for `template build` and `template import`: sets the pools, and prints the result. */
bool building_finish(Client *client, const Settings *settings, json_t *request, Error **err);
