#include "gateway/range_set.h"

static bool holds(Range outer, Range inner)
{
    return outer.bits <= inner.bits && range_has(outer, inner.first);
}

bool range_subtract(Range whole, const Range *holes, size_t count, size_t most, Buffer *out)
{
    AUTO_BUFFER Buffer inside = { 0 };

    for (size_t i = 0; i < count; i++) {
        if (holds(holes[i], whole))
            return true;
        if (holds(whole, holes[i]))
            buffer_add(&inside, &holes[i], sizeof *holes);
    }
    if (!inside.len) {
        buffer_add(out, &whole, sizeof whole);
        return out->len / sizeof whole <= most;
    }

    Range lower = { whole.first, whole.bits + 1 };
    Range upper = lower;
    upper.first.bytes[whole.bits / 8] |= 0x80 >> whole.bits % 8;
    holes = (const Range *)inside.data;
    count = inside.len / sizeof whole;
    return range_subtract(lower, holes, count, most, out) &&
           range_subtract(upper, holes, count, most, out);
}
