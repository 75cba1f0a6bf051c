/* What catalog.c and catalog_added.c share. */
#pragma once

#include "template/cache.h"
#include "template/template.h"

typedef struct Release {
    Template template;
    bool latest;
    struct Release *next;
} Release;

typedef struct Added Added;

struct TemplateCatalog {
    GuestKernel kernel;
    Cache *cache;
    Release *_Atomic releases; /* the built-in ones, which are only ever added to */
    json_t *added;             /* the address of each other one, by its digest */
    Added *dropped;            /* the latest first */
    TemplateSupply supply;
};

void catalog_free_added(TemplateCatalog *catalog);
