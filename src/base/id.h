#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A hyphenated lower-case UUID, without the prefix that an API may put before it. A struct, so
 * that it copies by assignment; all zeros means "none". It is always safe as a file name. */
typedef struct {
    char text[37];
} Id;

/* Version 7. Within one process each id sorts after the one before it. */
Id id_new(void);
/* Accepts either case. */
bool id_parse(const char *text, Id *out);
/* The same as 32 digits, without hyphens. */
typedef struct {
    char text[33];
} BareId;
BareId id_bare(Id id);
/* From the first 32 characters. */
bool id_parse_bare(const char *digits, Id *out);
/* For text that Berth stored itself: NULL, or anything that is not an id, gives "none". */
Id id_of(const char *text);
bool id_is_set(Id id);
bool id_equal(Id a, Id b);

/* From the kernel's generator. */
void random_fill(void *out, size_t len);
