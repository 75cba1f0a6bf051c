/* A backup is a pax archive, compressed with zstd:
 *
 *     backup.json   {"format", "version", "created_at", "sandboxes", "running": [ID], "lost":
 * [PATH]}
 *     ...           regular files and hard links, by their paths in the state directory
 *     checksum      XXH3-128, in hex, of the names, sizes, holes and data of all before it
 *
 * The path alone decides a file's mode and owner. No I/O. */
#pragma once

#include <sys/types.h>

#include "base/json.h"
#include "cli/state.h"
#include "runtime/sparse.h"

#define BACKUP_HEADER "backup.json"
#define BACKUP_CHECKSUM "checksum"
#define BACKUP_RECORDS STATE_DATA "/" STATE_RECORDS

enum { BACKUP_FORMAT = 1, BACKUP_HEADER_MAX = 64 * MIB };

typedef struct {
    const char *pattern;
    mode_t mode;
    bool is_servers; /* or else root's */
    bool may_be_linked;
} FileRule;

/* NULL for a path that no backup holds, as any is that could leave the state directory. */
const FileRule *backup_rule(const char *path);

typedef struct {
    Hasher *hasher;
    int64_t offset; /* where the member's last data ended */
} Tally;

/* `link` is the member that it is a hard link to, or NULL. */
void tally_member(Tally *tally, const char *path, const char *link, int64_t size);
/* How the data is cut into pieces makes no difference. */
void tally_data(Tally *tally, int64_t offset, Bytes data);
