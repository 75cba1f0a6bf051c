/* What a connection's first bytes show it to be. No I/O.
 *
 * It errs towards TLS and HTTP: what any server might take for one of them must get that one's
 * checks, since an address that is shared serves whichever name is asked for. */
#pragma once

#include "base/bytes.h"

typedef enum {
    OPENING_UNDECIDED,
    OPENING_TEXT_SO_FAR, /* part of a line, which names no host yet but may become a request */
    OPENING_TLS,
    OPENING_HTTP,
    OPENING_OTHER,
} Opening;

/* Once it is one of the last three, no further byte changes it. */
Opening opening_of(Bytes first);
