/* A piece of work that is done on another thread while its caller goes on. */
#pragma once

#include <pthread.h>

#include "base/error.h"

typedef struct {
    bool (*run)(void *argument, Error **err);
    void *argument;
    pthread_t thread;
    bool has_thread;
    Error *failure;
} Errand;

/* Where no thread can be had, it is done at once. */
void errand_start(Errand *errand, const char *name);
/* Must follow each start. Its failure takes the place of any in `err`. */
bool errand_await(Errand *errand, Error **err);

/* Runs it on up to `most` cores at once, this thread among them. Each call has to take pieces of
 * the work until none is left. Gives one of the failures, if any. */
bool errand_share(const char *name, size_t most, bool (*run)(void *argument, Error **err),
                  void *argument, Error **err);
