#include "sandbox/journal.h"

#include <assert.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>

#include "base/file.h"

#define MAGIC "BRTHJRNL"
#define READ_AHEAD (256 * KIB)

enum { FORMAT = 1, HEAD_SIZE = 32, ENTRY_HEADER_SIZE = 12, ENTRY_DATA_MAX = (1 << 24) - 1 };

/* Trimming a little more than needed keeps it rare. */
enum { TRIM_STEPS = 16 };

static bool damaged(Error **err)
{
    return error_set(err, ERR_PRECONDITION, "the output journal is damaged");
}

/* `len` bytes at the cursor. */
static bool peek(int fd, JournalCursor *cursor, int64_t end, size_t len, Bytes *out, Error **err)
{
    int64_t position = cursor->next.position;
    int64_t skipped = position - cursor->window_position;

    if (position + (int64_t)len > end)
        return damaged(err);
    if (skipped < 0 || (size_t)skipped + len > cursor->window.len) {
        size_t wanted = (size_t)MIN_OF(end - position, MAX_OF((int64_t)len, READ_AHEAD));
        buffer_truncate(&cursor->window, 0);
        if (!fd_pread_all(fd, buffer_reserve(&cursor->window, wanted), wanted, position, err))
            return error_wrap(err, "output journal");
        buffer_commit(&cursor->window, wanted);
        cursor->window_position = position;
        skipped = 0;
    }
    *out = (Bytes){ cursor->window.data + skipped, len };
    return true;
}

bool journal_read(int fd, JournalCursor *cursor, int64_t end, JournalEntry *out, Error **err)
{
    uint64_t stream = 0;
    uint64_t len = 0;
    Bytes entry;
    Bytes header;

    if (!peek(fd, cursor, end, ENTRY_HEADER_SIZE, &header, err))
        return false;
    bytes_take_number(&header, 1, &stream);
    bytes_take_number(&header, 3, &len);
    bytes_take_number(&header, 8, &out->end_offset);
    if ((stream != STREAM_STDOUT && stream != STREAM_STDERR) || len == 0)
        return damaged(err);
    if (!peek(fd, cursor, end, ENTRY_HEADER_SIZE + len, &entry, err))
        return false;

    cursor->next.position += (int64_t)entry.len;
    bytes_take(&entry, ENTRY_HEADER_SIZE, &header);
    out->data = entry;
    out->stream = (OutputStream)stream;
    out->sequence = cursor->next.sequence++;
    return true;
}

void journal_cursor_free(JournalCursor *cursor)
{
    buffer_free(&cursor->window);
}

static bool write_head(int fd, JournalMark first, Error **err)
{
    AUTO_BUFFER Buffer head = { 0 };

    buffer_add_text(&head, MAGIC);
    buffer_add_number(&head, 4, FORMAT);
    buffer_add_number(&head, 4, 0);
    buffer_add_number(&head, 8, (uint64_t)first.position);
    buffer_add_number(&head, 8, first.sequence);
    return fd_pwrite_all(fd, head.data, head.len, 0, err);
}

/* A head that never reached the disk leaves the journal empty. */
static bool read_head(Journal *journal, int64_t size, Error **err)
{
    uint8_t stored[HEAD_SIZE] = { 0 };
    Bytes head = { stored, sizeof stored };
    Bytes part;
    uint64_t format = 0;
    uint64_t position = 0;

    if (size >= HEAD_SIZE && !fd_pread_all(journal->fd, stored, sizeof stored, 0, err))
        return false;
    journal->is_ragged = bytes_all_zero(head);
    if (journal->is_ragged)
        return true;
    if (!bytes_take(&head, strlen(MAGIC), &part) || memcmp(part.data, MAGIC, part.len) != 0)
        return damaged(err);
    bytes_take_number(&head, 4, &format);
    if (format > FORMAT)
        return error_set(err, ERR_PRECONDITION,
                         "the output journal has format %llu, and this Berth reads up to %d",
                         (unsigned long long)format, FORMAT);
    bytes_take(&head, 4, &part);
    bytes_take_number(&head, 8, &position);
    bytes_take_number(&head, 8, &journal->first.sequence);
    journal->first.position = (int64_t)position;
    return (position >= HEAD_SIZE && position <= INT64_MAX / 2) || damaged(err);
}

static void drop_digests(Journal *journal)
{
    for (size_t i = 0; i < COUNT_OF(journal->digests); i++)
        EVP_MD_CTX_free(TAKE(journal->digests[i]));
}

static void count_entry(Journal *journal, OutputStream stream, Bytes data, uint64_t end_offset)
{
    if (journal->digests[stream - 1])
        EVP_DigestUpdate(journal->digests[stream - 1], data.data, data.len);
    journal->end.position += ENTRY_HEADER_SIZE + (int64_t)data.len;
    journal->end.sequence++;
    journal->end_offset = end_offset;
}

static bool scan(Journal *journal, Error **err)
{
    int64_t size = lseek(journal->fd, 0, SEEK_END);
    if (!read_head(journal, size, err))
        return false;
    if (journal->first.sequence > 1)
        drop_digests(journal);

    AUTO_JOURNAL_CURSOR JournalCursor cursor = { .next = journal->first };
    AUTO_ERROR Error *failure = NULL;
    JournalEntry entry;
    journal->end = journal->first;
    while (cursor.next.position < size &&
           journal_read(journal->fd, &cursor, size, &entry, &failure))
        count_entry(journal, entry.stream, entry.data, entry.end_offset);
    if (failure && failure->kind != ERR_PRECONDITION)
        return error_move(err, &failure);
    journal->is_ragged |= size > journal->end.position;
    return true;
}

bool journal_open(Journal *journal, int dir, const char *name, Error **err)
{
    AUTO_ERROR Error *failure = NULL;

    *journal = (Journal){ .dir = dir, .name = xstrdup(name), .first = { HEAD_SIZE, 1 } };
    journal->end = journal->first;
    for (size_t i = 0; i < COUNT_OF(journal->digests); i++) {
        journal->digests[i] = EVP_MD_CTX_new();
        if (!journal->digests[i] || !EVP_DigestInit_ex(journal->digests[i], EVP_sha256(), NULL))
            abort();
    }
    journal->fd = file_open(dir, name, O_RDWR, &failure);
    if (journal->fd < 0)
        return failure->kind == ERR_NOT_FOUND || error_move(err, &failure);
    return scan(journal, err);
}

void journal_free(Journal *journal)
{
    if (!journal->name)
        return;
    fd_close(&journal->fd);
    free(TAKE(journal->name));
    drop_digests(journal);
}

static int open_parent(const Journal *journal, Error **err)
{
    AUTO_FREE char *path = xstrdup(journal->name);
    return dir_make(journal->dir, dirname(path), 0700, err);
}

static bool create_file(Journal *journal, Error **err)
{
    AUTO_CLOSE int parent = open_parent(journal, err);

    journal->fd = parent < 0 ? -1 : file_open(journal->dir, journal->name, O_RDWR | O_CREAT, err);
    journal->is_ragged = true;
    return journal->fd >= 0;
}

/* Left there, a torn entry could outlast a shorter one, and its rest pose as an entry. */
static bool mend(Journal *journal, Error **err)
{
    if (ftruncate(journal->fd, journal->end.position) < 0)
        return error_errno(err, "cut off a torn entry");
    journal->is_ragged = !write_head(journal->fd, journal->first, err);
    return !journal->is_ragged;
}

bool journal_prepare(Journal *journal, Error **err)
{
    return (journal->fd >= 0 || create_file(journal, err)) &&
           (!journal->is_ragged || mend(journal, err));
}

bool journal_append(Journal *journal, OutputStream stream, Bytes data, uint64_t end_offset,
                    Error **err)
{
    AUTO_BUFFER Buffer entry = { 0 };

    assert(data.len > 0 && data.len <= ENTRY_DATA_MAX);
    if (!journal_prepare(journal, err))
        return false;
    buffer_reserve(&entry, ENTRY_HEADER_SIZE + data.len);
    buffer_add_number(&entry, 1, stream);
    buffer_add_number(&entry, 3, data.len);
    buffer_add_number(&entry, 8, end_offset);
    buffer_add(&entry, data.data, data.len);
    if (!fd_pwrite_all(journal->fd, entry.data, entry.len, journal->end.position, err)) {
        journal->is_ragged = true;
        return false;
    }
    count_entry(journal, stream, data, end_offset);
    return true;
}

int64_t journal_size(const Journal *journal)
{
    return journal->end.position - journal->first.position;
}

void journal_trim(Journal *journal, int64_t limit, int64_t needed)
{
    if (journal_size(journal) <= limit)
        return;

    /* The last entry stays, since it tells the next server where the link left off. */
    int64_t end = journal->end.position;
    int64_t goal = MIN_OF(end - limit + limit / TRIM_STEPS, needed);
    AUTO_JOURNAL_CURSOR JournalCursor cursor = { .next = journal->first };
    JournalMark first = journal->first;
    JournalEntry entry;
    while (first.position < goal && journal_read(journal->fd, &cursor, end, &entry, NULL) &&
           cursor.next.position < end)
        first = cursor.next;

    if (first.position == journal->first.position || !write_head(journal->fd, first, NULL))
        return;
    journal->first = first;
    fallocate(journal->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, HEAD_SIZE,
              first.position - HEAD_SIZE);
}

bool journal_sync(const Journal *journal, Error **err)
{
    if (journal->fd < 0)
        return true;
    AUTO_CLOSE int parent = open_parent(journal, err);
    return parent >= 0 &&
           ((fsync(journal->fd) == 0 && fsync(parent) == 0 && fsync(journal->dir) == 0) ||
            error_errno(err, "sync an output journal"));
}

bool journal_digest(const Journal *journal, OutputStream stream, char hex[JOURNAL_DIGEST_SIZE])
{
    uint8_t digest[JOURNAL_DIGEST_SIZE / 2];
    EVP_MD_CTX *copy = EVP_MD_CTX_new();

    bool known = journal->digests[stream - 1] && copy &&
                 EVP_MD_CTX_copy_ex(copy, journal->digests[stream - 1]) &&
                 EVP_DigestFinal_ex(copy, digest, NULL);
    EVP_MD_CTX_free(copy);
    if (known)
        hex_encode(digest, sizeof digest, hex);
    return known;
}
