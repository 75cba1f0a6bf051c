/* One request to a file worker in a sandbox, as records each way (link/files.h). All that comes
 * back is the guest's word. A call waits while the sandbox is paused or saved, and fails if a
 * running guest makes no progress for the service's stall time. */
#pragma once

#include "link/files.h"
#include "sandbox/channels.h"

typedef struct {
    Service *service;
    Id org_id;
    Id sandbox_id;
    const char *user; /* NULL takes the template's */
    /* Asked now and then during a wait. NULL for never. */
    bool (*is_abandoned)(void *context);
    void *context;
    bool is_from_home; /* relative paths pass over the template's directory */
} FileAccess;

typedef struct FileCall FileCall;

/* Wakes the sandbox where its policy says so. */
FileCall *file_call_open(const FileAccess *access, const FileRequest *request, Error **err);
/* A file that was not committed is dropped. Accepts NULL. */
void file_call_close(FileCall **call);
#define AUTO_FILE_CALL __attribute__((cleanup(file_call_close)))

/* Records gather until there are enough, or the next receive. FILE_DATA may be of any length. Fails
 * with the worker's failure as soon as there is one. */
bool file_call_send(FileCall *call, const FileRecord *record, Error **err);

/* The next record, which lasts until the next call. It is of that type or, with `or_end`, a
 * FILE_END. A FILE_FAILURE becomes the error. */
bool file_call_receive(FileCall *call, FileRecordType type, bool or_end, FileRecord *out,
                       Error **err);
/* The same without waiting. The type is 0 if no whole record is there yet. */
bool file_call_poll(FileCall *call, FileRecordType type, bool or_end, FileRecord *out, Error **err);
/* Sends a FILE_BUSY at once, whatever waits to be received. */
void file_call_nudge(FileCall *call);
/* For one that outlasts its request: whose `is_abandoned` it asks from now on. NULL for nobody's.
 */
void file_call_serve(FileCall *call, const FileAccess *access);
/* False once the sandbox's processes have gone. */
bool file_call_is_in_reach(FileCall *call);
/* As channel_rearm. */
int file_call_rearm(FileCall *call);
/* After a failure: how many files the worker says it wrote before that, or -1 if it did not say. */
int64_t file_call_files_before_failure(const FileCall *call);
/* For an answer that breaks the protocol. Always false. */
bool file_call_refuse_answer(Error **err);
