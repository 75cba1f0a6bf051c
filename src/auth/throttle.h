/* Limits how often something may happen under each of any number of names, in fixed memory. When
 * names outnumber the cells, those that owe least are forgotten. Times are monotonic. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

enum { THROTTLE_CELLS = 32768 };

typedef struct Throttle Throttle;

typedef struct {
    int64_t burst;    /* so many at once, */
    int64_t interval; /* and then one in each of these */
} Pace;

typedef struct {
    uint64_t name; /* a keyed hash, so nobody can choose names that displace another */
    Pace pace;
} Charge;

Throttle *throttle_new(void);
void throttle_free(Throttle *throttle);

PRINTF_LIKE(3) Charge throttle_charge(const Throttle *throttle, Pace pace, const char *format, ...);
/* How long until all of the charges could be taken; 0 for now. */
int64_t throttle_wait(Throttle *throttle, const Charge *charges, size_t count, int64_t now);
/* The same, and with 0 they have all been taken. */
int64_t throttle_take(Throttle *throttle, const Charge *charges, size_t count, int64_t now);
void throttle_forgive(Throttle *throttle, Charge charge);
