/* Columns for a person to read. Every cell is shown as text, whatever it holds. */
#pragma once

#include <stdint.h>

#include "base/json.h"

/* `rows` is an array of arrays of strings; anything else in a cell shows as "-". */
bool table_print(const json_t *rows, Error **err);
/* Such as "3 minutes ago", from an RFC 3339 time in UTC. */
json_t *table_age(const char *timestamp);
/* Such as "1.5 GiB", for the caller to free. */
char *size_format(uint64_t bytes);
