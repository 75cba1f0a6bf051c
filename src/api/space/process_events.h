/* A command's stream as frames, and as server-sent events. */
#pragma once

#include "api/space/handlers.h"
#include "sandbox/commands.h"

typedef struct {
    int status;
    json_t *lead;           /* a Command for the first frame, or NULL */
    uint64_t last_event_id; /* 0: from the start */
    bool skips_past;        /* only new output, instead */
    json_t *input_bytes;    /* for `attached`, or NULL */
} StreamOpening;

/* Starts the command if it is pending. A failure comes before the first frame, or not at all. */
bool process_events_serve(ApiCall *call, Id command_id, Attachment *attachment,
                          StreamOpening opening, Error **err);
/* The same, for a session's events route. */
bool process_events_follow(ApiCall *call, const SessionRecord *session, Attachment *attachment,
                           Error **err);

/* Up to the first output. Gives whether this reader misses some of that. */
bool process_send_opening(EventSink *sink, Stream *stream, StreamOpening opening);
/* `frame` is scratch space. */
bool process_send_output(EventSink *sink, const JournalEntry *entry, uint64_t seq, Buffer *frame);
/* All but `closed`. */
void process_send_exit(EventSink *sink, Stream *stream, bool missed_output);
