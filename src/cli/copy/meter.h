/* One line on standard error about a transfer, if that is a terminal and the transfer is long. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *name;
    uint64_t total; /* 0 if unknown */
    uint64_t done;
    int64_t began;
    int64_t next_line;
    bool is_shown;
} Meter;

Meter meter_begin(const char *name, bool quiet);
void meter_add(Meter *meter, uint64_t bytes);
/* Wipes the line. More progress brings it back. */
void meter_clear(Meter *meter);
#define AUTO_METER __attribute__((cleanup(meter_clear)))
