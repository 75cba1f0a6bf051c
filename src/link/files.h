/* What the host and a file worker say on a LINK_CHANNEL_FILES. The request is the channel's
 * argument, and each stream is a run of records. A stream that stops without its FILE_END or
 * FILE_FAILURE was cut. As on the link, numbers keep their meaning and fields are only added. */
#pragma once

#include "base/buffer.h"

enum {
    FILE_HEADER_SIZE = 5, /* a type and a 32-bit length */
    FILE_RECORD_MAX = 128 << 10,
    FILE_PATH_MAX = 4096,
    FILE_ENTRIES_MAX = 10000,
    FILE_CHANGES_MAX = 10000,
    FILE_ROOTS_MAX = 16,
    FILE_GLOBS_MAX = 64,
    FILE_GLOB_MAX = 256,
};
#define FILE_UNKNOWN_SIZE UINT64_MAX
/* Labels are extended attributes. They travel as names, without this, and values in turn. */
#define FILE_LABEL_PREFIX "user.e2b."

/* Each comment has the request's fields, then what the host sends, then the answer before its
 * FILE_END. */
typedef enum {
    FILE_STAT = 1,        /* path; ; ENTRY */
    FILE_LIST,            /* path, length (the depth); ; ENTRY... */
    FILE_READ,            /* path, offset, length, FROM_END, ANY_SIZE; ; READY, DATA... */
    FILE_WRITE,           /* ; (TARGET, DATA..., COMMIT)..., END; a READY for each that ANNOUNCEs */
    FILE_MAKE_DIRECTORY,  /* path, PARENTS */
    FILE_REMOVE,          /* path, RECURSIVE */
    FILE_RENAME,          /* path, new_path, PARENTS */
    FILE_PACK,            /* path; ; DATA... */
    FILE_UNPACK,          /* path; DATA..., END; READY */
    FILE_WATCH,           /* path, RECURSIVE; BUSY...; READY, CHANGE..., see FileChange */
    FILE_CHANGES_ENABLE,  /* roots, includes, excludes; ; TRACKING */
    FILE_CHANGES_DISABLE, /* ; ; TRACKING */
    FILE_CHANGES_QUERY,   /* one of BY_AGE, BY_TIME, BY_CURSOR in offset; ; TRACKING, CHANGE... */
} FileVerb;

enum {
    FILE_PARENTS = 1 << 0,
    FILE_RECURSIVE = 1 << 1,
    FILE_APPEND = 1 << 2,
    FILE_HAS_MODE = 1 << 3,
    FILE_ANNOUNCE = 1 << 4,
    FILE_FROM_END = 1 << 5,
    FILE_BY_AGE = 1 << 6,
    FILE_BY_TIME = 1 << 7,
    FILE_BY_CURSOR = 1 << 8, /* with its epoch in `length` */
    FILE_ANY_SIZE = 1 << 9,  /* read that part even of a file without a size, not all of it */
    /* For builds. A FILE_PACK then also takes one file, which it names ".". A FILE_UNPACK makes
     * `path` but starts at the root, and gives everything to the user in `new_path`, if any. Both
     * keep owners and extended attributes, and pass over what is not on the disk. */
    FILE_EXACT = 1 << 10,
    /* The user decides the home and who owns what is made or written, but no permission is checked.
     * A written file's attributes under FILE_LABEL_PREFIX become the target's `includes`. */
    FILE_UNCHECKED = 1 << 11,
    /* Entries have their last five members, and a FILE_MAKE_DIRECTORY or FILE_RENAME gives one. */
    FILE_DESCRIBE = 1 << 12,
    FILE_NEW = 1 << 13, /* a directory that exists already is EEXIST */
};

typedef enum {
    FILE_DATA = 1, /* plain bytes */
    FILE_END,      /* FileTotals */
    FILE_FAILURE,  /* FileFailure */
    FILE_TARGET,   /* FileRequest: path, mode, PARENTS, APPEND, HAS_MODE, ANNOUNCE */
    FILE_COMMIT,   /* empty: the target is whole */
    FILE_READY,    /* FileExtent */
    FILE_ENTRY,    /* FileEntry */
    FILE_CHANGE,   /* FileChange */
    FILE_TRACKING, /* FileTracking */
    FILE_BUSY,     /* empty: the worker is still at it */
} FileRecordType;

/* Decoded text and bytes borrow from the input. NULL text is sent as "". */

typedef struct {
    uint64_t verb;
    uint64_t flags;
    uint64_t mode;
    uint64_t offset;
    uint64_t length;
    const char *path;
    const char *new_path;
    Bytes roots; /* these three are strings that each end in a NUL */
    Bytes includes;
    Bytes excludes;
} FileRequest;

typedef struct {
    uint64_t files;
    uint64_t bytes;
} FileTotals;

typedef struct {
    uint64_t cause; /* an errno */
    uint64_t files; /* those that were written before it */
    const char *text;
} FileFailure;

/* The part of a file that follows. All three may be anything when no data does. */
typedef struct {
    uint64_t offset;
    uint64_t length;
    uint64_t total;   /* if it is FILE_UNKNOWN_SIZE, so is the length */
    const char *path; /* absolute, of a target that was announced */
} FileExtent;

typedef struct {
    uint64_t mode; /* with the type */
    uint64_t size;
    uint64_t modified; /* nanoseconds; 0 if that cannot say it */
    uint64_t uid;
    uint64_t gid;
    uint64_t links;
    const char *path;
    const char *target;
    const char *owner; /* names, or else numbers */
    const char *group;
    const char *resolved;   /* where a link leads in the end */
    uint64_t resolved_mode; /* 0 if that does not exist */
    Bytes labels;
} FileEntry;

typedef enum {
    FILE_CREATED,
    FILE_MODIFIED,
    FILE_REMOVED,
    FILE_RENAMED,
    FILE_CHMOD,
    FILE_OVERFLOW, /* of no path: changes were missed */
} FileChangeKind;

/* A watch answers each FILE_BUSY with the changes so far, and then with one of no kind. */
typedef struct {
    uint64_t kinds; /* a bit for each */
    uint64_t time;
    const char *root;
    const char *path; /* below the root; "" for the root itself */
} FileChange;

typedef struct {
    uint64_t observed_since; /* 0 while tracking is off */
    uint64_t retained_since;
    uint64_t epoch; /* with the position, the cursor */
    uint64_t position;
    uint64_t overflowed;
} FileTracking;

typedef struct {
    FileRecordType type;
    union {
        Bytes data;
        FileRequest target;
        FileTotals totals;
        FileFailure failure;
        FileExtent extent;
        FileEntry entry;
        FileChange change;
        FileTracking tracking;
    };
} FileRecord;

void file_request_encode(Buffer *out, const FileRequest *request);
bool file_request_decode(Bytes in, FileRequest *out);

void file_header_encode(uint8_t out[FILE_HEADER_SIZE], FileRecordType type, size_t len);
/* False if the record is over FILE_RECORD_MAX. */
bool file_header_decode(const uint8_t in[FILE_HEADER_SIZE], FileRecordType *type, size_t *len);
/* Header and payload. */
void file_record_encode(Buffer *out, const FileRecord *record);
/* False for a damaged payload, or a type that this version lacks. */
bool file_record_decode(FileRecordType type, Bytes payload, FileRecord *out);

/* Consumes one of a run of strings that each end in a NUL. NULL at the end. */
const char *file_take_text(Bytes *in);
