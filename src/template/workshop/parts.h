/* The workshop's insides. Its working directory is its disk. Failures are for the user to read. */
#pragma once

#include <archive.h>

#include "base/json.h"

#define SOURCE_DIR "source"
#define ROOT_DIR "root"

/* main.c */

PRINTF_LIKE(1) void workshop_say(const char *format, ...);
/* From any thread. It ends the jail, with every tool that still runs. */
_Noreturn void workshop_fail(const Error *error);
/* Always false. */
bool workshop_refuse_size(int64_t limit, Error **err);

/* archives.c */

/* Reads a tar to its end, refuses what cannot be unpacked safely, and takes its size from *room. */
bool archive_inspect(int fd, int64_t limit, int64_t *room, Error **err);
/* Into a new directory. With `is_root` it keeps owners, modes and attributes. */
bool archive_extract(int fd, const char *directory, bool is_root, int64_t limit, Error **err);
bool archive_expand(int from, int to, int64_t limit, Error **err);

/* source.c: each gives {"config": BLOB, "layers": [BLOB]}, where a BLOB is {"path", "digest"?}. */

json_t *source_pull(const json_t *order, Error **err);
json_t *source_load(const json_t *order, Error **err);
/* A document of at most 4 MiB, once its digest is checked. */
json_t *blob_read_json(const json_t *blob, Error **err);
/* Opens it, and compares its digest if it has one. -1 on failure. */
int blob_open(const json_t *blob, char digest[65], Error **err);

/* layers.c */

/* Unpacks the image into ROOT_DIR, and gives the report. */
json_t *layers_unpack(const json_t *image, int64_t limit, Error **err);
