/* Readers of a command's output. Each follows the journal at its own pace. */
#include <sys/eventfd.h>

#include "sandbox/attachments.h"
#include "sandbox/commands.h"
#include "sandbox/custody/inside.h"
#include "sandbox/relay.h"

#define START_TIME (2 * MINUTE)

struct Stream {
    Sandbox *sandbox;
    Command *command;
    StreamMode mode;
    Reader reader;
    JournalCursor cursor;
    JournalMark known_end; /* entries before it are read without the lock */
    int fd;
    int event;
    bool has_launched;
    uint64_t wanted; /* earlier entries are passed over */
};

static bool launch(Sandbox *sandbox, Command *command, Error **err)
{
    CommandRecord *record = &command->record;

    if (sandbox->command_count >= LINK_PROCESSES_MAX)
        return error_set(err, ERR_RATE_LIMITED, "a sandbox runs at most %d commands at once",
                         LINK_PROCESSES_MAX);
    random_fill(&record->process, sizeof record->process);
    record->process = (record->process & INT64_MAX) | 1;
    record->state = COMMAND_ATTACHING;
    record->exit_code = 0;
    json_decref(TAKE(record->error));
    if (!command_save(sandbox, command, err))
        return false;
    command_enlist(sandbox, command);
    relay_start(sandbox, command);
    journal_prepare(&command->journal, NULL); /* while the guest starts the process */
    return true;
}

/* With the lock, and the command as it is stored now. */
static bool start_pending(Stream *stream, CommandRecord *record, Error **err)
{
    Sandbox *sandbox = stream->sandbox;

    if (record->generation != sandbox->record.generation)
        return error_set(err, ERR_CONFLICT, "the sandbox stopped before this command started");
    record->takes_input = stream->mode == STREAM_DRIVE && (record->wants_stdin || record->pty);
    stream->has_launched = true;
    stream->command = command_load(sandbox->service, record, err);
    return stream->command && launch(sandbox, stream->command, err);
}

static bool await_start(Stream *stream, Error **err)
{
    Command *command = stream->command;
    int64_t deadline = deadline_in(START_TIME);

    while (command->record.state == COMMAND_ATTACHING) {
        if (!custody_check(stream->sandbox, err))
            return false;
        if (!cond_wait_until(&command->changed, &stream->sandbox->lock, deadline))
            return error_set(err, ERR_NOT_READY, "the guest has not started the command yet");
    }
    if (command->record.is_revoked)
        return session_has_ended(SESSION_REVOKED, err);
    return command->record.started_at || error_from_json(command->record.error, err);
}

/* Sets stream->command, unless the command is at rest: then `record` is the stored one. */
static bool join_live(Stream *stream, CommandRecord *record, Error **err)
{
    Sandbox *sandbox = stream->sandbox;
    bool follows = stream->mode != STREAM_SO_FAR;
    Id id = record->id;
    LOCK_SCOPE(&sandbox->lock);

    if (follows && record->is_revoked)
        return session_has_ended(SESSION_REVOKED, err);
    if (follows && record->state == COMMAND_PENDING) {
        if (record->pty && stream->mode != STREAM_DRIVE)
            return error_set(err, ERR_INVALID, "a command with a pty starts only over a WebSocket");
        if (!access_await(sandbox, ACTIVITY_COMMAND, err))
            return false;
    } else if (stream->mode == STREAM_DRIVE && !command_has_ended(record)) {
        if (!access_await(sandbox, ACTIVITY_ACCESS, err))
            return false;
    } else if (follows && !command_has_ended(record)) {
        access_request(sandbox, ACTIVITY_ACCESS, NULL); /* asleep or not, it can be replayed */
    }

    if (!custody_check(sandbox, err))
        return false;
    stream->command = command_find(sandbox, id);
    if (stream->command) {
        stream->command->references++;
        return true;
    }
    /* Another reader may have run it to its end in the meantime. */
    command_record_free(record);
    *record = (CommandRecord){ 0 };
    if (!commands_get(sandbox->service, sandbox->org_id, sandbox->id, id, record, err))
        return false;
    if (!follows || command_has_ended(record))
        return true;
    if (record->state != COMMAND_PENDING)
        return error_set(err, ERR_INTERNAL, "this command's journal cannot be opened");
    if (!sandbox->admits)
        return error_set(err, ERR_NOT_READY, "the sandbox is not ready for this command yet");
    return start_pending(stream, record, err);
}

static void look_at_journal(Stream *stream)
{
    stream->known_end = stream->command->journal.end;
    stream->fd = stream->command->journal.fd;
}

static bool register_reader(Stream *stream, Error **err)
{
    Sandbox *sandbox = stream->sandbox;
    Command *command = stream->command;
    LOCK_SCOPE(&sandbox->lock);

    stream->cursor.next = command->journal.first;
    stream->reader = (Reader){ .position = command->journal.first.position,
                               .event = -1,
                               .sets_pace = stream->mode == STREAM_DRIVE && command->record.pty,
                               .next = command->readers };
    command->readers = &stream->reader;
    if (stream->mode != STREAM_SO_FAR) {
        if (!await_start(stream, err))
            return false;
        if (!stream->has_launched && !command_has_ended(&command->record)) {
            command->record.reconnect_count++;
            command_save(sandbox, command, NULL);
        }
    }
    look_at_journal(stream);
    return true;
}

static bool count_stream(Sandbox *sandbox, Error **err)
{
    LOCK_SCOPE(&sandbox->lock);
    return ++sandbox->stream_count <= STREAMS_PER_SANDBOX_MAX ||
           error_set(err, ERR_RATE_LIMITED, "a sandbox has at most %d streams at once",
                     STREAMS_PER_SANDBOX_MAX);
}

static bool open_event(Stream *stream, Error **err)
{
    if (stream->mode != STREAM_DRIVE)
        return true;
    stream->event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return stream->event >= 0 || error_errno(err, "open a stream");
}

Stream *stream_open(Service *service, Id org_id, Id command_id, StreamMode mode, Error **err)
{
    AUTO_COMMAND_RECORD CommandRecord record = { 0 };
    if (!commands_get(service, org_id, (Id){ 0 }, command_id, &record, err))
        return NULL;
    Sandbox *sandbox = registry_find(service, org_id, record.sandbox_id, err);
    if (!sandbox)
        return NULL;

    AUTO_STREAM Stream *stream = xcalloc(1, sizeof *stream);
    *stream = (Stream){ .sandbox = sandbox, .mode = mode, .event = -1 };
    if (!count_stream(sandbox, err) || !open_event(stream, err) || !join_live(stream, &record, err))
        return NULL;
    /* Nothing changes a journal at rest, so reading it through needs no lock. */
    if (!stream->command)
        stream->command = command_load(service, &record, err);
    return stream->command && register_reader(stream, err) ? TAKE(stream) : NULL;
}

void stream_close(Stream **stream)
{
    Stream *closed = TAKE(*stream);
    if (!closed)
        return;

    Sandbox *sandbox = closed->sandbox;
    pthread_mutex_lock(&sandbox->lock);
    sandbox->stream_count--;
    if (closed->command) {
        for (Reader **place = &closed->command->readers; *place; place = &(*place)->next) {
            if (*place == &closed->reader) {
                *place = closed->reader.next;
                break;
            }
        }
        relay_reader_moved(sandbox, closed->command);
        command_drop(&closed->command);
    }
    if (sandbox->admits && closed->mode != STREAM_SO_FAR)
        sandbox_touch(sandbox, ACTIVITY_ACCESS);
    pthread_mutex_unlock(&sandbox->lock);

    sandbox_drop(&sandbox);
    fd_close(&closed->event);
    journal_cursor_free(&closed->cursor);
    free(closed);
}

CommandRecord stream_command(Stream *stream)
{
    LOCK_SCOPE(&stream->sandbox->lock);
    CommandRecord record = stream->command->record;
    members_own(command_members, &record);
    return record;
}

SeekResult stream_seek(Stream *stream, uint64_t sequence, uint64_t *next)
{
    *next = stream->cursor.next.sequence;
    if (sequence < 1 || sequence > stream->known_end.sequence)
        return SEEK_UNKNOWN;
    if (sequence < *next)
        return SEEK_EVICTED;
    *next = stream->wanted = sequence;
    return SEEK_EXACT;
}

bool stream_skip_past(Stream *stream)
{
    if (!stream->has_launched)
        stream->cursor.next = stream->known_end;
    return stream->cursor.next.sequence > 1;
}

/* Tells the journal what this reader is done with, and learns what is new. */
static ReadResult catch_up(Stream *stream, int64_t deadline, Error **err)
{
    Command *command = stream->command;
    int64_t position = stream->cursor.next.position;
    LOCK_SCOPE(&stream->sandbox->lock);

    if (stream->reader.position != position) {
        stream->reader.position = position;
        relay_reader_moved(stream->sandbox, command);
    }
    if (stream->mode == STREAM_SO_FAR)
        return position < stream->known_end.position ? READ_ENTRY : READ_END;

    while (position == command->journal.end.position) {
        if (command_has_ended(&command->record))
            return READ_END;
        if (!custody_check(stream->sandbox, err))
            return READ_FAILED;
        if (stream->reader.event != stream->event) {
            eventfd_read(stream->event, &(eventfd_t){ 0 });
            stream->reader.event = stream->event;
        }
        if (!deadline || command->record.is_revoked ||
            !cond_wait_until(&command->changed, &stream->sandbox->lock, deadline))
            return READ_NOTHING_YET;
    }
    look_at_journal(stream);
    return READ_ENTRY;
}

ReadResult stream_read(Stream *stream, int64_t deadline, JournalEntry *out, Error **err)
{
    const int64_t report_step = 256 * KIB;

    do {
        int64_t position = stream->cursor.next.position;
        if (position == stream->known_end.position ||
            position - stream->reader.position >= report_step) {
            ReadResult result = catch_up(stream, deadline, err);
            if (result != READ_ENTRY)
                return result;
        }
        if (!journal_read(stream->fd, &stream->cursor, stream->known_end.position, out, err))
            return READ_FAILED;
    } while (out->sequence < stream->wanted);
    return READ_ENTRY;
}

int stream_event(const Stream *stream)
{
    return stream->event;
}

void stream_resize(Stream *stream, uint16_t cols, uint16_t rows)
{
    LOCK_SCOPE(&stream->sandbox->lock);

    stream->command->resized_to = LINK_SIZE(cols, rows);
    /* Otherwise it is sent when the command is next followed. */
    if (stream->sandbox->admits)
        relay_terminal(stream->sandbox, stream->command);
}
