/* Each target feeds one parser, and aborts if what comes out breaks a rule. libFuzzer drives them
 * in `make fuzz`, and seeded mutations of their samples do in the unit tests. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition);                        \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define SAMPLE(text)                                                                               \
    {                                                                                              \
        (const uint8_t *)(text), sizeof(text) - 1                                                  \
    }

/* Gives whether the parser accepted it. */
bool target_run(Bytes input);
/* Inputs that it accepts. An empty one ends the list. */
extern const Bytes target_samples[];
