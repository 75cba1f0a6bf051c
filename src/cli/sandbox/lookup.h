/* From what a person typed to the sandbox, snapshot or command that was meant. */
#pragma once

#include "cli/client.h"

enum { SHORT_ID_LEN = 12, ID_PREFIX_MIN = 4 };

typedef struct {
    const char *noun;
    const char *prefix;
    const char *id_key;
    const char *name_key; /* NULL where there are no names */
} ItemKind;

extern const ItemKind sandbox_kind, snapshot_kind, command_kind;

/* The id's last digits. They are random, while the first ones are the time. */
const char *lookup_short_id(const char *id);
/* The items of all pages, each with an id that is safe in a URL. NULL on failure. */
json_t *lookup_list(Client *client, const ItemKind *kind, const char *path, Error **err);
/* The one item with that id, else with that name, else whose id or short id starts so. It is
 * borrowed. None is ERR_NOT_FOUND, and several are ERR_CONFLICT. */
json_t *lookup_match(const ItemKind *kind, const json_t *items, const char *typed, Error **err);
/* "sbx_UUID" if that or the bare UUID was typed, else NULL. The caller frees. */
char *lookup_whole_id(const ItemKind *kind, const char *typed);

/* The sandbox as the API shows it. NULL on failure. */
json_t *lookup_sandbox(Client *client, const char *typed, Error **err);
/* Its id, for the caller to free. A whole id is taken on trust, and may be a deleted one's. */
char *lookup_sandbox_id(Client *client, const char *typed, Error **err);
/* Among one sandbox's, or all with NULL. A label means the newest that has it. The caller frees. */
char *lookup_snapshot_id(Client *client, const char *sandbox_id, const char *typed, Error **err);
