/* The tar format, without I/O. It writes GNU's, in which names are plain bytes of any length and
 * numbers have no limit, and reads that, ustar and pax. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"

enum {
    TAR_BLOCK = 512,
    TAR_NAME_MAX = 4096,
    TAR_EXTENSION_MAX = 1 << 20, /* of one pax header */
};

#define TAR_ATTRIBUTE_KEY "SCHILY.xattr."

typedef enum {
    TAR_FILE = '0',
    TAR_HARD_LINK = '1',
    TAR_SYMLINK = '2',
    TAR_CHARACTER_DEVICE = '3',
    TAR_BLOCK_DEVICE = '4',
    TAR_DIRECTORY = '5',
    TAR_FIFO = '6',
    TAR_LONG_LINK = 'K',
    TAR_LONG_NAME = 'L',
    TAR_PAX = 'x',
    TAR_PAX_GLOBAL = 'g',
} TarType;

typedef struct {
    TarType type;
    const char *name;
    const char *link;
    mode_t mode; /* without the type */
    int64_t uid;
    int64_t gid;
    int64_t size;
    struct timespec modified; /* written in whole seconds */
    int64_t major;
    int64_t minor;
    Bytes attributes; /* extended ones, as pax records */
} TarEntry;

typedef struct {
    char name[100], mode[8], uid[8], gid[8], size[12], modified[12], checksum[8], type;
    char link[100], magic[8], user[32], group[32], major[8], minor[8], prefix[155], unused[12];
} TarHeader;

/* Its `size` bytes follow, and then the padding. */
void tar_add_header(Buffer *out, const TarEntry *entry);
Bytes tar_padding(uint64_t size);
Bytes tar_end_marker(void);
int64_t tar_checksum(const TarHeader *header);
void tar_add_attribute(Buffer *attributes, const char *name, Bytes value);
/* Consumes one, and gives its name for the caller to free. NULL at the end. */
char *tar_take_attribute(Bytes *attributes, Bytes *value);

/* Starts as { 0 }. */
typedef struct {
    TarEntry entry;      /* after TAR_GOT_ENTRY, until the next one */
    Bytes data;          /* after TAR_GOT_DATA; it borrows from the input */
    const char *problem; /* after TAR_DAMAGED */
    uint64_t offset;     /* of the input that is consumed */

    enum { TAR_IN_HEADER, TAR_IN_EXTENSION, TAR_IN_DATA, TAR_PAST_END } state;
    uint64_t left;
    uint64_t padding;
    TarType extension;
    Buffer gathered;
    Buffer name;
    Buffer link;
    Buffer attributes;
    struct {
        Buffer name;
        Buffer link;
        Buffer attributes;
        bool has_size, has_time, has_uid, has_gid;
        int64_t size;
        int64_t uid;
        int64_t gid;
        struct timespec time;
    } next; /* what extensions have said of the coming entry */
} TarReader;

typedef enum {
    TAR_NEED_MORE,
    TAR_GOT_ENTRY,
    TAR_GOT_DATA,
    TAR_ENTRY_DONE,
    TAR_DAMAGED,
} TarEvent;

/* Consumes input up to the next event. What follows the end marker is dropped. */
TarEvent tar_read(TarReader *reader, Bytes *in);
/* What is wrong if the input ends here, or NULL. */
const char *tar_explain_end(const TarReader *reader);
void tar_reader_free(TarReader *reader);
#define AUTO_TAR_READER __attribute__((cleanup(tar_reader_free)))
