/* The addresses that the gateway has found for one sandbox's names. No I/O. */
#pragma once

#include "base/clock.h"
#include "gateway/address.h"

/* Programs keep an address for longer than they are told to. */
#define GRANT_LIFETIME HOUR
enum { GRANTS_MAX = 2048 };

typedef struct {
    char *name;
    Address address;
    int64_t ends_at;
} Grant;

/* `{ 0 }` is empty. Times are monotonic. */
typedef struct {
    Grant *items; /* the oldest first */
    size_t count;
} Grants;

/* Past the limit, the oldest goes. */
void grants_add(Grants *grants, const char *name, Address address, int64_t now);
bool grants_have(const Grants *grants, const char *name, Address address, int64_t now);
/* The newest first, borrowed until the next addition. Gives their number. */
size_t grants_names(const Grants *grants, Address address, int64_t now, const char **out,
                    size_t max);
void grants_free(Grants *grants);
