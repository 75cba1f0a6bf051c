/* What a sandbox starts from: a root image, and the kernel and agent that run it. */
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "base/json.h"

enum { DIGEST_HEX_SIZE = 65, TEMPLATE_NAME_SIZE = 256, TEMPLATE_TAG_SIZE = 129 };

typedef struct {
    char name[TEMPLATE_NAME_SIZE];
    char tag[TEMPLATE_TAG_SIZE];  /* empty when the reference names a digest */
    char algorithm[8];            /* "sha256", "blake3", or empty */
    char digest[DIGEST_HEX_SIZE]; /* a prefix of 12 to 64 digits, or empty */
} TemplateReference;

/* NAME, NAME:TAG or NAME@ALGORITHM:HEX. Bad syntax is ERR_MALFORMED. */
bool template_reference_parse(const char *text, TemplateReference *out, Error **err);
/* [HOST[:PORT]/]PATH[:TAG][@DIGEST], as far as its letters go. Anything else is ERR_INVALID. */
bool image_reference_check(const char *text, Error **err);

/* Immutable, and alive until it is dropped from its catalog. */
typedef struct {
    char digest[DIGEST_HEX_SIZE]; /* SHA-256 of the manifest; of a built-in one's image */
    int image;                    /* EROFS, opened read-only; -1 until it has been fetched */
    const char *user;             /* these three are the defaults for commands */
    json_t *env;                  /* an object of strings */
    const char *workdir;          /* NULL for the user's home */
    json_t *manifest;             /* see manifest.h; a built-in one's has none of that */
} Template;

typedef struct {
    char digest[DIGEST_HEX_SIZE]; /* covers both files, and so the agent */
    int kernel;                   /* opened read-only */
    int initramfs;                /* opened read-only */
} GuestKernel;

typedef struct TemplateCatalog TemplateCatalog;

typedef struct {
    const char *cache_dir;
    const char *mirror; /* NULL takes the host's */
} TemplateSource;

/* As root: fetches the kernel and builds the named built-in template, unless the cache has them.
 * Says on standard error what takes long. Concurrent callers wait for one another. */
bool template_prepare(const TemplateSource *source, const char *name, Error **err);

/* As root, after template_prepare. Everything is opened here, so the catalog works from any
 * thread after privileges are dropped. Images are also hard-linked into `pins` (a directory in
 * the state, or -1) where the file system allows, so that clearing the cache strands nothing. */
TemplateCatalog *template_catalog_open(const char *cache_dir, int pins, Error **err);
void template_catalog_free(TemplateCatalog *catalog);

/* Where a node of a cluster gets what it lacks. */
typedef struct {
    /* Adds the template of that digest to the catalog, with or without its image. */
    const Template *(*recall)(void *context, const char *digest, Error **err);
    /* Opens its image, which may take long. -1 on failure. */
    int (*fetch)(void *context, const Template *template, Error **err);
    void *context;
} TemplateSupply;

/* Before other threads use the catalog. */
void template_catalog_supply(TemplateCatalog *catalog, TemplateSupply supply);

/* These two may be called at any time. The first takes `image`, which is -1 only with a supply, and
 * is safe to repeat. Whoever drops a template knows that nothing uses it. With a supply nobody can
 * be sure, so there a dropped one stays readable for a day. */
const Template *template_catalog_add(TemplateCatalog *catalog, json_t *manifest, int image);
void template_catalog_drop(TemplateCatalog *catalog, const char *digest);

/* The ERR_PRECONDITION for a known name with an unknown tag or digest. Always false. */
bool template_refuse_release(const TemplateReference *reference, Error **err);
/* Among the built-in ones. An unknown name is ERR_NOT_FOUND. A known name with an unknown tag or
 * digest is ERR_PRECONDITION, with the detail reason=template_release_not_found. */
const Template *template_resolve(TemplateCatalog *catalog, const TemplateReference *reference,
                                 Error **err);
/* A built-in one of this host, or NULL. Also finds a pinned image that no tag names any more. */
const Template *template_builtin(const TemplateCatalog *catalog, const char *digest);
/* Any that the catalog or its supply has. Nothing is downloaded. */
const Template *template_by_digest(const TemplateCatalog *catalog, const char *digest, Error **err);
/* The same, and a new descriptor of its image, which is fetched if need be. -1 on failure. */
int template_open_image(TemplateCatalog *catalog, const char *digest, Error **err);
bool template_fetch(TemplateCatalog *catalog, const char *digest, Error **err);
/* A new descriptor if the image is here, or -1. */
int template_copy_image(const Template *template);
/* Of this host or of another. */
bool template_is_builtin(const Template *template);
const char *template_image_digest(const Template *template);
/* Those whose images are here, as an array of strings. */
json_t *template_catalog_digests(const TemplateCatalog *catalog);
const GuestKernel *template_kernel(const TemplateCatalog *catalog);
/* The agent's program, which is linked statically. */
Bytes template_agent(void);
