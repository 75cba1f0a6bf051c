/* Making a sandbox so that it can be taken back, wherever the create was cut short. */
#pragma once

#include "cli/client.h"

typedef struct {
    Client *client;
    json_t *request;
    char *egress_profiles; /* or NULL */
    Id key;
    bool was_sent;
    json_t *accepted;
    const char *id; /* set as soon as there is a sandbox, even one that then fails */
} Creation;

/* Returns once it runs. A name that another sandbox has is refused. */
bool creation_run(Creation *creation, Error **err);
/* Deletes the sandbox, if there is one. From then on, signals cut nothing short. */
bool creation_undo(Creation *creation, Error **err);
void creation_free(Creation *creation);
#define AUTO_CREATION __attribute__((cleanup(creation_free)))
