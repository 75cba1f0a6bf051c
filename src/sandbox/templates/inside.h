/* Templates, for src/sandbox/ alone. docs/architecture.md has what is stored where. */
#pragma once

#include "sandbox/shapes.h"
#include "sandbox/templates/templates.h"
#include "template/manifest.h"

/* Builds' sandboxes and snapshots belong to this organization, which nobody can act for. */
static const Id BUILDERS = { "00000000-0000-7000-8000-000000000000" };

/* In the record of a built-in template. "size" would count against quotas. */
#define BUILTIN_SIZE "image_size"

typedef struct TagPool TagPool;

typedef struct {
    atomic_bool is_followed;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool has_any;
    bool has_removal;
} TemplateNews;

struct Library {
    int images_dir;
    pthread_mutex_t lock; /* guards `holds`, and keeps collection out; before the pin lock */
    json_t *holds;        /* by digest, a count */

    pthread_mutex_t pools_change_lock;
    pthread_rwlock_t pools_lock;
    TagPool *pools;

    TemplateNews news;
};

/* library.c. A template that these give is held: it stays until library_release. None of
 * them downloads an image; template_fetch does, and so does starting a machine. */

/* After records_migrate. library_open does this too. */
bool library_migrate(Db *db, Error **err);
/* After the vault, and before the shapes and recovery. */
bool library_open(Service *service, Error **err);
bool library_is_builtin(const char *name);
/* Adds it to the catalog, and does not hold it. */
const Template *library_load(Service *service, json_t *manifest, Error **err);
const Template *library_resolve(Service *service, Id org_id, const TemplateReference *reference,
                                Error **err);
const Template *library_hold(Service *service, const char *digest, Error **err);
/* Accepts NULL. */
void library_release(Service *service, const Template *template);

/* In bytes, wherever the image is. */
int64_t library_image_size(const Template *template);

/* A new file beside the images, or -1. Without `name` it has none. */
int library_make_file(Service *service, Id *name, Error **err);
/* Makes a template of such a file, and takes the name. `manifest` lacks "image" and "size". */
const Template *library_add_image(Service *service, int file, Id name, json_t *manifest,
                                  Error **err);
/* The same with the image of a template that is held. */
const Template *library_derive(Service *service, const Template *base, json_t *manifest,
                               Error **err);

/* What an earlier build made for that key, or NULL. */
const Template *library_recall(Service *service, Id org_id, const char *key);
bool library_remember(Service *service, Id org_id, const char *key, const Template *template,
                      Error **err);

/* sharing.c */

/* Lets other nodes use a template that is held. On a single host it does nothing. */
bool library_publish(Service *service, const Template *template, Error **err);
/* That, for all that a single host had and used. Call it once the host's records are the cluster's.
 */
bool library_store_all(Service *service, Error **err);
/* The digests of the templates whose images are on this node, as an array of strings. */
json_t *library_local_digests(Service *service);
/* Removes the rows about the templates and shapes of a node that has gone for good. */
bool library_forget_node(Service *service, Id node_id, Error **err);

/* These are for a cluster alone. `rows` are those of the table of templates. */
bool sharing_open(Service *service, const json_t *rows, Error **err);
/* Its image must be in the object store. */
bool sharing_record(Service *service, const char *digest, const char *image, const json_t *manifest,
                    Error **err);
/* Gives up this node's claim, and removes the record if nothing else needs it. */
bool sharing_let_go(Service *service, const char *digest, Error **err);
bool sharing_renew(Service *service, Error **err);

/* news.c */

/* Tells other nodes that tags have changed; in a transaction, at its commit. */
bool news_announce(Service *service, bool is_removal, Error **err);
/* From the first call on, this node's pools and copies follow what they announce. */
void news_follow(Service *service);

/* tags.c: in the caller's transaction, with a template that was published. Afterwards call
 * tag_pools_update. */
bool library_tag(Service *service, Id org_id, const TemplateReference *tag,
                 const Template *template, Error **err);

/* defaults.c */

/* Gives a new record the template's digest, and its defaults for what the request left out. */
void defaults_apply(const Service *service, const Template *template, SandboxRecord *record);
/* What a create that asks for nothing else gets. */
Shape defaults_shape(const Service *service, const Template *template, const Engine *engine);
int64_t defaults_disk_mib(const Template *template);

/* start.c */

bool template_has_start(const Template *template);
/* Runs the start command in a machine that the gateway does not serve yet, and waits until it is
 * ready. Meanwhile the machine has the network of `sandbox`, or with NULL the template's. */
bool template_start(Service *service, const Shape *shape, const SandboxRecord *sandbox,
                    Machine *machine, Error **err);

/* pools.c: the default pool and those of tags. */

/* Makes the tags' pools agree with the records. It may wait for a machine that is starting. */
void tag_pools_update(Service *service);
size_t tag_pools_count(Service *service, const char *digest);
Machine *pools_take(Service *service, const Shape *shape);
bool pools_drain(Service *service);

/* collect.c */

/* Whether a name, a sandbox or a snapshot needs it. */
bool library_is_used(Service *service, const char *digest, bool *is_used, Error **err);
/* Removes the templates that nothing names or uses, and gives the bytes that this frees here. */
int64_t library_free_unused(Service *service);
/* That, and charges each organization for what it has left. */
int64_t library_collect(Service *service);
/* That, after dropping what has been in the builds' cache for too long. */
void library_tidy(Service *service);
