/* One command's output, in one file that only grows; its oldest part is dropped by punching a
 * hole. The caller serialises the calls on a Journal. Cursors read without that lock.
 *
 * All numbers are big-endian. The head is "BRTHJRNL", a 32-bit format, 32 zero bits, and the 64-bit
 * position and sequence number of the oldest entry. An entry is a stream (1 or 2) in one byte, a
 * 24-bit length, the 64-bit link offset after it, and the data. */
#pragma once

#include <openssl/evp.h>

#include "base/buffer.h"
#include "base/error.h"

typedef enum { STREAM_STDOUT = 1, STREAM_STDERR = 2 } OutputStream;

enum { JOURNAL_DIGEST_SIZE = 65 };

typedef struct {
    int64_t position;
    uint64_t sequence; /* from 1 */
} JournalMark;

typedef struct {
    int dir;
    char *name;
    int fd; /* -1 until there is output */
    JournalMark first;
    JournalMark end;
    uint64_t end_offset;    /* 0 until there is output */
    bool is_ragged;         /* the file may lack its head, or hold bytes past the end */
    EVP_MD_CTX *digests[2]; /* NULL if they could not cover everything */
} Journal;

/* Writes nothing. A missing file is an empty journal, and a torn last entry is passed over until
 * the next append cuts it off. `name` may lie in a subdirectory, which is made when needed. Free
 * the journal even after a failure. */
bool journal_open(Journal *journal, int dir, const char *name, Error **err);
void journal_free(Journal *journal);

/* Makes the file now, which the first append would otherwise do. */
bool journal_prepare(Journal *journal, Error **err);
/* After a failure the journal is as it was. */
bool journal_append(Journal *journal, OutputStream stream, Bytes data, uint64_t end_offset,
                    Error **err);
int64_t journal_size(const Journal *journal);
/* Drops old entries until it is within `limit` bytes, but none at or after the position `needed`.
 */
void journal_trim(Journal *journal, int64_t limit, int64_t needed);
bool journal_sync(const Journal *journal, Error **err);
/* SHA-256 of all that one stream has carried; false if that is not known. */
bool journal_digest(const Journal *journal, OutputStream stream, char hex[JOURNAL_DIGEST_SIZE]);

typedef struct {
    uint64_t sequence;
    OutputStream stream;
    uint64_t end_offset;
    Bytes data; /* valid until the cursor's next use */
} JournalEntry;

typedef struct {
    JournalMark next;
    Buffer window; /* the file's bytes from `window_position` on */
    int64_t window_position;
} JournalCursor;

/* The entry at the cursor, which must lie before `end`. A broken one is ERR_PRECONDITION. */
bool journal_read(int fd, JournalCursor *cursor, int64_t end, JournalEntry *out, Error **err);
void journal_cursor_free(JournalCursor *cursor);
#define AUTO_JOURNAL_CURSOR __attribute__((cleanup(journal_cursor_free)))
