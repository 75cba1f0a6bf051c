/* A template boots once for each shape and is saved. Every fresh VM is a clone of that, while a
 * container starts as quickly from nothing. */
#pragma once

#include "sandbox/core.h"

typedef struct {
    const Engine *engine;
    const Template *template;
    int64_t vcpus;
    int64_t memory_mib;
    bool is_warm;      /* the start command has run, so its disk cannot be replaced */
    Patience patience; /* for the start command */
} Shape;

/* Its members are borrowed. */
Hardware shape_hardware(const Runtime *runtime, const Shape *shape);

/* Keeps the saved shapes that this host and this agent can still use. */
Shapes *shapes_open(Service *service, Error **err);
/* Boots the shape unless it is saved. A container is tried each time. */
bool shapes_prepare(Shapes *shapes, const Shape *shape, Error **err);
/* A thawed clone with its own entropy and identity. */
Machine *shapes_clone(Shapes *shapes, const Shape *shape, Error **err);
/* [{"vcpus", "memory_mib", "snapshot_id", "size"}] of that template. */
json_t *shapes_describe(Shapes *shapes, const char *template_digest);
void shapes_retire(Shapes *shapes, const char *template_digest);
/* Removes those that have long been unused, except `kept`. Their clones are not affected. */
void shapes_collect(Shapes *shapes, const Shape *kept);

/* A command line as the link carries it, from one string literal with NULs between the words. */
#define ARGV(words)                                                                                \
    {                                                                                              \
        (const uint8_t *)(words), sizeof(words)                                                    \
    }
