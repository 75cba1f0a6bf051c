#include "auth/throttle.h"

#include <sodium.h>
#include <string.h>

#include "base/id.h"
#include "base/thread.h"

enum { WAYS = 8, SETS = THROTTLE_CELLS / WAYS };

typedef struct {
    uint64_t name;
    int64_t paid_at; /* when it will owe nothing */
} Cell;

struct Throttle {
    uint8_t key[crypto_shorthash_KEYBYTES];
    pthread_mutex_t mutex;
    Cell sets[SETS][WAYS];
};

Throttle *throttle_new(void)
{
    Throttle *throttle = xcalloc(1, sizeof *throttle);

    random_fill(throttle->key, sizeof throttle->key);
    pthread_mutex_init(&throttle->mutex, NULL);
    return throttle;
}

void throttle_free(Throttle *throttle)
{
    free(throttle);
}

Charge throttle_charge(const Throttle *throttle, Pace pace, const char *format, ...)
{
    Charge charge = { .pace = pace };
    va_list args;

    _Static_assert(sizeof charge.name == crypto_shorthash_BYTES, "the hash must fit");
    va_start(args, format);
    AUTO_FREE char *name = xvasprintf(format, args);
    va_end(args);
    crypto_shorthash((uint8_t *)&charge.name, (const uint8_t *)name, strlen(name), throttle->key);
    return charge;
}

/* The name's own, or else the one that it would displace. */
static Cell *cell_for(Throttle *throttle, uint64_t name)
{
    Cell *set = throttle->sets[name % SETS];
    Cell *least = set;

    for (Cell *cell = set; cell < set + WAYS; cell++) {
        if (cell->name == name)
            return cell;
        if (cell->paid_at < least->paid_at)
            least = cell;
    }
    return least;
}

static int64_t debt_of(Throttle *throttle, uint64_t name, int64_t now)
{
    const Cell *cell = cell_for(throttle, name);
    return cell->name == name ? MAX_OF(cell->paid_at - now, 0) : 0;
}

static int64_t longest_wait(Throttle *throttle, const Charge *charges, size_t count, int64_t now)
{
    int64_t longest = 0;

    for (const Charge *charge = charges; charge < charges + count; charge++) {
        int64_t wait =
            debt_of(throttle, charge->name, now) - (charge->pace.burst - 1) * charge->pace.interval;
        longest = MAX_OF(longest, wait);
    }
    return longest;
}

int64_t throttle_wait(Throttle *throttle, const Charge *charges, size_t count, int64_t now)
{
    LOCK_SCOPE(&throttle->mutex);
    return longest_wait(throttle, charges, count, now);
}

int64_t throttle_take(Throttle *throttle, const Charge *charges, size_t count, int64_t now)
{
    LOCK_SCOPE(&throttle->mutex);
    int64_t wait = longest_wait(throttle, charges, count, now);

    for (const Charge *charge = charges; !wait && charge < charges + count; charge++) {
        int64_t debt = debt_of(throttle, charge->name, now) + charge->pace.interval;
        *cell_for(throttle, charge->name) = (Cell){ charge->name, now + debt };
    }
    return wait;
}

void throttle_forgive(Throttle *throttle, Charge charge)
{
    LOCK_SCOPE(&throttle->mutex);
    Cell *cell = cell_for(throttle, charge.name);

    if (cell->name == charge.name)
        *cell = (Cell){ 0 };
}
