/* Arithmetic on ranges of addresses. No I/O. */
#pragma once

#include "base/buffer.h"
#include "gateway/address.h"

/* Appends the fewest Ranges that hold all of `whole` but the holes. False once `out` has more than
 * `most`. */
bool range_subtract(Range whole, const Range *holes, size_t count, size_t most, Buffer *out);
