/* The files of a backup, kept from removal and from change by descriptors and nameless copies. So
 * nothing is left of them once the process ends, however it does. */
#pragma once

#include "cli/backup/format.h"

typedef struct {
    char *path;
    const char *link; /* an earlier pin's path, if this is the same file */
    int fd;           /* -1 for a link, and for content that is in the spool */
    int64_t spooled_at;
    int64_t size;
    bool is_growing;
    bool has_fixed_end;
    bool is_mounted;
} Pin;

typedef struct {
    int data_dir; /* both borrowed */
    int disks_dir;
    Pin *items;
    size_t count;
    int spool; /* small files, one after another, since they may outnumber the descriptors */
    int64_t spool_size;
    json_t *inodes; /* the position of the first pin of each */
    json_t *lost;   /* the paths that should have been there */
} Pins;

Pins pins_new(int data_dir, int disks_dir);
void pins_free(Pins *pins);
#define AUTO_PINS __attribute__((cleanup(pins_free)))

/* Takes the descriptor. */
bool pins_add_open(Pins *pins, const char *path, int fd, Error **err);
/* One of an inventory's files, which the server may have tampered with. */
bool pins_add_servers(Pins *pins, const json_t *file, Error **err);

/* root_files.c: secrets, VMMs, and an inventory's built-in templates. */
bool pins_add_roots(Pins *pins, int state_dir, const char *cache_dir, json_t *templates,
                    Error **err);

/* still_copies.c: replaces the files that are still being written by copies of one instant. */
bool pins_copy_changing(Pins *pins, Error **err);
