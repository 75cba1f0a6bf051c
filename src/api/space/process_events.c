#include "api/space/process_events.h"

#include <inttypes.h>

#include "api/base64.h"
#include "api/space/session_views.h"
#include "api/space/views.h"
#include "http/stream.h"

/* Entry N has the id ID_BASE + 2N. The odd id before it belongs to a resync that leads to it. Both
 * resume exactly, and no small number that a client makes up is taken for either. */
#define ID_BASE (1ULL << 32)

static uint64_t entry_id(uint64_t sequence)
{
    return ID_BASE + 2 * sequence;
}

static uint64_t sequence_after(uint64_t id)
{
    if (id == 0)
        return 1;
    return id > ID_BASE ? (id - ID_BASE) / 2 + 1 : 0;
}

/* Not through a JSON object, since nearly all of a stream's bytes pass here. */
bool process_send_output(EventSink *sink, const JournalEntry *entry, uint64_t seq, Buffer *frame)
{
    const char *type = entry->stream == STREAM_STDOUT ? "stdout" : "stderr";

    buffer_truncate(frame, 0);
    buffer_printf(frame, "{\"type\":\"%s\",\"seq\":%" PRIu64 ",", type, seq);
    if (sink->websocket)
        buffer_printf(frame, "\"event_id\":%" PRIu64 ",", entry_id(entry->sequence));
    buffer_add_text(frame, "\"data_base64\":\"");
    base64_encode(entry->data, frame);
    buffer_add_text(frame, "\"}");
    return sink_send_text(sink, type, entry_id(entry->sequence), buffer_bytes(frame));
}

bool process_send_opening(EventSink *sink, Stream *stream, StreamOpening opening)
{
    AUTO_COMMAND_RECORD CommandRecord command = stream_command(stream);
    AUTO_JSON json_t *id = json_id(PROCESS_PREFIX, command.id);
    SessionRecord session = session_of_command(&command);
    uint64_t next;

    if (opening.lead)
        sink_send_frame(sink, "command", 0, json_pack("{sO}", "command", opening.lead));
    json_t *attached = attached_view(&session);
    if (opening.input_bytes)
        json_object_set(attached, "input_bytes", opening.input_bytes);
    sink_send_frame(sink, "attached", 0, attached);
    sink_send_frame(sink, "process_started", 0,
                    json_pack("{sO sI}", "process_id", id, "pid", (json_int_t)command.pid));

    if (opening.skips_past)
        return stream_skip_past(stream);
    SeekResult seek = stream_seek(stream, sequence_after(opening.last_event_id), &next);
    if (seek == SEEK_EXACT)
        return false;
    const char *reason =
        seek == SEEK_EVICTED ? "cursor_out_of_window" : "cursor_replay_unavailable";
    sink_send_frame(sink, "resync_required", entry_id(next) - 1,
                    json_pack("{ss}", "reason", reason));
    return next > 1;
}

void process_send_exit(EventSink *sink, Stream *stream, bool missed_output)
{
    AUTO_COMMAND_RECORD CommandRecord command = stream_command(stream);
    AUTO_ERROR Error *cause = NULL;

    if (command.error) {
        error_from_json(command.error, &cause);
        sink_send_error(sink, "backend_stream_error", cause);
    }
    sink_send_frame(sink, "process_exited", 0,
                    json_pack("{so sI ss sb so}", "process_id", json_id(PROCESS_PREFIX, command.id),
                              "exit_code", (json_int_t)command.exit_code, "status",
                              exit_status_names[command.status], "output_truncated",
                              missed_output || command.output_lost, "cause",
                              exit_cause_view(command.cause)));
}

/* READ_NOTHING_YET if the reader has gone, the session is revoked or the server stops. */
static ReadResult send_entries(EventSink *sink, Stream *stream, const Attachment *attachment,
                               Error **err)
{
    AUTO_BUFFER Buffer frame = { 0 };
    JournalEntry entry;

    /* Only when it would have to wait is what has gathered sent. */
    for (int64_t deadline = 0;;) {
        ReadResult result = stream_read(stream, deadline, &entry, err);
        if (attachment_is_revoked(attachment))
            return READ_NOTHING_YET;
        if (result == READ_END || result == READ_FAILED)
            return result;
        if (!(result == READ_ENTRY ? process_send_output(sink, &entry, entry.sequence, &frame)
                                   : sink_pause(sink)))
            return READ_NOTHING_YET;
        deadline = result == READ_ENTRY ? 0 : deadline_in(SINK_WAIT);
    }
}

bool process_events_serve(ApiCall *call, Id command_id, Attachment *attachment,
                          StreamOpening opening, Error **err)
{
    AUTO_STREAM Stream *stream =
        stream_open(call->context, call->caller.org_id, command_id, STREAM_FOLLOW, err);
    AUTO_ERROR Error *failure = NULL;
    if (!stream)
        return false;

    EventSink sink = sink_begin(call, opening.status);
    bool missed_output = process_send_opening(&sink, stream, opening);
    ReadResult result = send_entries(&sink, stream, attachment, &failure);
    if (result == READ_END) {
        process_send_exit(&sink, stream, missed_output);
        sink_send_closed(&sink, "backend_closed");
    } else if (result == READ_FAILED) {
        sink_send_error(&sink, "backend_stream_error", failure);
        sink_send_closed(&sink, "error");
    } else if (attachment_is_revoked(attachment)) {
        sink_send_closed(&sink, "revoked");
    } else {
        /* The process goes on, and the reader can come back to the next server. */
        sink_send_closed(&sink, "backend_reconnecting");
    }
    return true;
}

bool process_events_follow(ApiCall *call, const SessionRecord *session, Attachment *attachment,
                           Error **err)
{
    StreamOpening opening = { .status = 200 };

    return space_last_event_id(call, &opening.last_event_id, err) &&
           process_events_serve(call, session->id, attachment, opening, err);
}
