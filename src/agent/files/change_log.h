/* The latest change of each path, oldest first, and the globs that choose the paths. No I/O. */
#pragma once

#include <sys/queue.h>

#include "link/files.h"

typedef struct LoggedChange {
    TAILQ_ENTRY(LoggedChange) in_order;
    size_t root;
    char *path;
    int64_t time;
    uint64_t position;
    struct {
        int64_t time;
        uint64_t position; /* 0 for never */
    } last[FILE_OVERFLOW]; /* of each kind */
} LoggedChange;

typedef struct {
    TAILQ_HEAD(, LoggedChange) changes;
    void *by_path;
    size_t count;
    size_t path_bytes;
    uint64_t position; /* counts all that was noted */
    /* Of the last change that was dropped or missed. */
    uint64_t lost_position;
    int64_t lost_time;
} ChangeLog;

enum { CHANGE_LOG_BYTES_MAX = 2 << 20 };

void change_log_init(ChangeLog *log);
void change_log_free(ChangeLog *log);
/* Drops the oldest beyond FILE_CHANGES_MAX paths, or CHANGE_LOG_BYTES_MAX of them. */
void change_log_note(ChangeLog *log, size_t root, const char *path, FileChangeKind kind,
                     int64_t time);
/* A bit for each kind that happened after the position and not before the time. */
uint64_t change_kinds_since(const LoggedChange *change, uint64_t position, int64_t time);

/* Whether one of the globs, which each end in a NUL, fits the path or a directory above it. A glob
 * with a slash starts at the root, and any other fits a name at any depth. */
bool globs_match(Bytes globs, const char *path);
