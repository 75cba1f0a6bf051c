/* libarchive between this program's streams, for plain tar alone. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "cli/copy/meter.h"
#include "cli/transfer.h"

typedef struct {
    struct archive *archive;
    Body *body;
    Meter *meter;
    Error *failure; /* of the body */
} TarInput;

bool tar_input_open(TarInput *reader, Error **err);
/* *entry is NULL once the archive, and the body with it, has ended well. */
bool tar_input_next(TarInput *reader, struct archive_entry **entry, Error **err);
/* Why a call on the archive failed. Always false. */
bool tar_input_fail(TarInput *reader, Error **err);
void tar_input_free(TarInput *reader);
#define AUTO_TAR_INPUT __attribute__((cleanup(tar_input_free)))

/* The name without empty and "." parts, so "" for the top, for the caller to free. One that is
 * absolute, too long or has ".." gives NULL. */
char *tar_clean_name(const char *name, Error **err);

typedef struct {
    struct archive *archive;
    Buffer out; /* for the caller to take from */
} TarWriter;

void tar_writer_open(TarWriter *writer);
/* `link` is the target of a symbolic link or, for a regular file, makes it a hard link. */
bool tar_writer_begin(TarWriter *writer, const char *name, const struct stat *status,
                      const char *link, Error **err);
bool tar_writer_add(TarWriter *writer, Bytes data, Error **err);
bool tar_writer_end(TarWriter *writer, Error **err);
void tar_writer_free(TarWriter *writer);
