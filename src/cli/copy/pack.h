/* Makes a tar of a host's file or tree, piece by piece as the upload asks for it. */
#pragma once

#include <fts.h>

#include "cli/copy/tar.h"
#include "template/dockerfile/ignore.h"

typedef struct {
    const char *top_name; /* the source's name in the archive; NULL leaves the top itself out */
    Meter *meter;
    const Ignores *ignores; /* or NULL */
    FTS *walk;
    size_t source_len;
    TarWriter writer;
    size_t taken; /* of the writer's output */
    const FTSENT *current;
    int file;
    off_t left;
    bool has_ended;
} Packer;

/* Follows no symbolic link, except the source itself with `follows`. Free it either way. */
bool packer_open(Packer *packer, const char *source, bool follows, Error **err);
/* A BodySource. */
ssize_t packer_read(uint8_t *out, size_t size, void *packer, Error **err);
void packer_free(Packer *packer);
#define AUTO_PACKER __attribute__((cleanup(packer_free)))
