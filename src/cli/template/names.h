/* From what a person typed to a template's routes. */
#pragma once

#include "cli/client.h"
#include "cli/settings.h"

/* The route of the tag or the release that it names, for the caller to free; or NULL. */
char *template_path(const char *typed, Error **err);
/* Its variant, as the API shows it; or NULL. */
json_t *template_variant(Client *client, const char *typed, Error **err);
bool template_set_pool(Client *client, const char *typed, int64_t size, Error **err);
/* The template that an image becomes if it is given no tag. The caller frees. */
char *template_name_for_image(const char *image);

/* import.c */

/* With --image, imports it unless its template exists, and puts that into the create request. */
bool template_for_image(Client *client, const Settings *settings, json_t *create, Error **err);

/* manage.c */

/* As connection_use, but with a server of its own if none runs. Gives the exit status. */
int template_command(const Settings *settings, bool (*work)(Client *, const Settings *, Error **),
                     Error **err);
