/* The vault, for this folder and for templates.
 *
 * A snapshot, a disk and a sandbox's journals are each one bundle, named by the id. Images and
 * memory files are shared bundles that those need. */
#pragma once

#include "sandbox/core.h"
#include "sandbox/vault/vault.h"
#include "template/digest.h"

#define VAULT_DISK "disk"

struct Vault {
    BlobStore *store;
    int drops_dir;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    json_t *busy; /* the names of the bundles whose turn it is */
};

/* vault.c */

/* One thread at a time works on a bundle. A snapshot's turn comes before that of what it needs. */
typedef struct {
    Vault *vault;
    const char *name;
} Turn;

Turn turn_take(Vault *vault, const char *name);
void turn_end(Turn *turn);
#define AUTO_TURN __attribute__((cleanup(turn_end), unused))

/* A directory for files that are being fetched, which goes with its scope. It is named like a
 * thing that no record claims, so after a crash start-up removes it. */
typedef struct {
    int parent;
    int dir;
    Id name;
} Staging;

#define NO_STAGING ((Staging){ .parent = -1, .dir = -1 })
bool staging_open(Staging *staging, int parent, Error **err);
/* Durably moves one of its files, or with NULL the directory itself, to `name` in the parent. */
bool staging_publish(const Staging *staging, const char *file, const char *name, Error **err);
void staging_remove(Staging *staging);
#define AUTO_STAGING __attribute__((cleanup(staging_remove)))

/* False only on failure. */
bool vault_has(Service *service, const char *name, bool *has, Error **err);
/* Puts a shared bundle of one file, unless it is there. */
bool vault_share(Service *service, const char *name, const BlobFile *file, Error **err);

/* memory.c */

/* The name of the bundle of that snapshot's memory file, for the caller to free; or NULL. */
char *vault_store_memory(Service *service, const Snapshot *snapshot, Error **err);
/* Links or fetches it into `dir`. The caller has the bundle's turn. */
bool vault_fetch_memory(Service *service, const char *name, int dir, Error **err);

/* images.c */

typedef struct {
    char text[DIGEST_HEX_SIZE + 8];
} ImageBundle;

ImageBundle image_bundle_of(const char *image_digest);
bool vault_store_image(Service *service, const char *image_digest, int image, Error **err);
/* Into `dir`, under the name that images have. */
bool vault_fetch_image(Service *service, const Digest *image, int dir, Error **err);
