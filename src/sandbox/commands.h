/* Commands, as the APIs use them. */
#pragma once

#include "sandbox/journal.h"
#include "sandbox/records.h"
#include "sandbox/service.h"
#include "store/idempotency.h"

/* commands.c */

enum { PENDING_COMMANDS_MAX = 1024 };

/* Of `wanted` it reads org_id, sandbox_id and what a request can say. Nothing
 * runs until the first stream is opened. A replay gives the same command with another token. */
bool commands_create(Service *service, const CommandRecord *wanted, const Idempotency *idempotency,
                     CommandRecord *out, Token *token, Error **err);
bool commands_get(Service *service, Id org_id, Id sandbox_id, Id id, CommandRecord *out,
                  Error **err);
/* The history, newest first, from the one older than `before` (no id: from the newest). It stays
 * after the sandbox is deleted, so the caller checks what the sandbox's state allows. */
bool commands_list(Service *service, Id org_id, Id sandbox_id, Id before, size_t limit,
                   RecordVisitor *visit, void *context, Error **err);

/* These three reach into the guest, so the sandbox has to run or to wake. */

/* Those that run, in the order of their ids. `visit` must not call the service. */
bool processes_list(Service *service, Id org_id, Id sandbox_id, Id after, RecordVisitor *visit,
                    void *context, Error **err);
/* One that has started, whether or not it still runs. */
bool processes_get(Service *service, Id org_id, Id sandbox_id, Id id, CommandRecord *out,
                   Error **err);
/* To its whole tree. One that has ended is ERR_NOT_FOUND. */
bool processes_signal(Service *service, Id org_id, Id sandbox_id, Id id, int signal, Error **err);

/* stream.c */

typedef struct Stream Stream;

enum { STREAMS_PER_SANDBOX_MAX = 1024 };

typedef enum {
    STREAM_FOLLOW, /* starts the process if it is pending, and lasts until its end */
    STREAM_DRIVE,  /* the same, and a process that it starts gets the stdin or pty it asked for */
    STREAM_SO_FAR, /* only what the journal holds now */
} StreamMode;

/* A command that could not start gives that error, now and at every later attempt. */
Stream *stream_open(Service *service, Id org_id, Id command_id, StreamMode mode, Error **err);
void stream_close(Stream **stream);
#define AUTO_STREAM __attribute__((cleanup(stream_close)))

/* A copy of the command's record as it is now. */
CommandRecord stream_command(Stream *stream);

typedef enum {
    SEEK_EXACT,
    SEEK_EVICTED, /* the stream goes on with the oldest entry that is left */
    SEEK_UNKNOWN, /* no such entry was ever written; likewise */
} SeekResult;

/* Before the first read: skips to the entry with this sequence number, and sets *next to the
 * number of the entry that will really come first. */
SeekResult stream_seek(Stream *stream, uint64_t sequence, uint64_t *next);
/* Instead of that: skips what was written before this stream opened. Gives whether there was any.
 */
bool stream_skip_past(Stream *stream);

typedef enum { READ_ENTRY, READ_NOTHING_YET, READ_END, READ_FAILED } ReadResult;

/* Revocation cuts the wait short. */
ReadResult stream_read(Stream *stream, int64_t deadline, JournalEntry *out, Error **err);
/* For poll: readable once there is more than at the last READ_NOTHING_YET. Only for STREAM_DRIVE.
 */
int stream_event(const Stream *stream);
/* For a command with a pty. */
void stream_resize(Stream *stream, uint16_t cols, uint16_t rows);
