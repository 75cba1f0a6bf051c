/* A sandbox's files. Relative paths start at the user's home. docs/files.md has the rules. */
#pragma once

#include "sandbox/file_call.h"

/* Of all paths and link targets in one answer. */
#define FILES_ANSWER_MAX (8 * MIB)

/* FILE_MAKE_DIRECTORY, FILE_REMOVE or FILE_RENAME. */
bool files_change(const FileAccess *access, const FileRequest *request, Error **err);

/* FILE_LIST; or FILE_STAT or a change with FILE_DESCRIBE, which visit once. Each entry has an
 * absolute path. */
typedef void FileVisitor(void *context, const FileEntry *entry);
bool files_visit(const FileAccess *access, const FileRequest *request, FileVisitor *visit,
                 void *context, Error **err);

typedef struct {
    FileCall *call;
    FileExtent extent; /* of a FILE_READ; its length is what was asked for at most */
    uint64_t most;
    uint64_t received;
} Download;

/* FILE_READ or FILE_PACK. */
bool download_begin(Download *download, const FileAccess *access, const FileRequest *request,
                    Error **err);
/* The next piece, valid until the next call. An empty one is the end, and all has then come. */
bool download_next(Download *download, Bytes *piece, Error **err);
void download_free(Download *download);
#define AUTO_DOWNLOAD __attribute__((cleanup(download_free)))

typedef struct {
    FileCall *call;
    FileTotals sent;
    bool is_archive;
    const char
        *path; /* of a file that was just announced: absolute, and valid until the next call */
} Upload;

/* FILE_WRITE, whose files follow, or FILE_UNPACK, whose bytes do. */
bool upload_begin(Upload *upload, const FileAccess *access, const FileRequest *request,
                  Error **err);
/* Starts a file, and commits the one before. With FILE_ANNOUNCE it fails now, not after the first
 * data, if the path cannot be written. */
bool upload_file(Upload *upload, const FileRequest *target, Error **err);
bool upload_write(Upload *upload, Bytes data, Error **err);
/* True once everything is in its place. Without it, the last file is left as it was. */
bool upload_finish(Upload *upload, FileTotals *out, Error **err);
void upload_free(Upload *upload);
#define AUTO_UPLOAD __attribute__((cleanup(upload_free)))

/* The three FILE_CHANGES verbs. A query visits each changed path, oldest first. */
typedef void ChangeVisitor(void *context, const FileChange *change);
bool files_track(const FileAccess *access, const FileRequest *request, FileTracking *out,
                 ChangeVisitor *visit, void *context, Error **err);
/* Globs for what tools make and people rarely want to hear of. Each ends in a NUL. */
Bytes files_default_excludes(void);

/* Returns once changes are being noticed. */
FileCall *watch_open(const FileAccess *access, const char *path, uint64_t flags, Error **err);
typedef enum { WATCH_QUIET, WATCH_CHANGED, WATCH_ENDED, WATCH_FAILED } WatchResult;
/* Does not wait; see file_call_rearm. A change has exactly one kind. A watch ends when its path
 * has gone. */
WatchResult watch_poll(FileCall *watch, FileChange *out, Error **err);
/* Waits for all changes up to now. It is WATCH_QUIET if the watch goes on, and fails past `most`.
 */
WatchResult watch_catch_up(FileCall *watch, size_t most, ChangeVisitor *visit, void *context,
                           Error **err);
