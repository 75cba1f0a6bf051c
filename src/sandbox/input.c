#include "sandbox/input.h"

#include <assert.h>

#define OPEN_TIME (2 * MINUTE)

typedef struct {
    InputPiece piece;
    uint64_t end; /* of its data, among all that was added */
} Mark;

struct Input {
    Channel *channel;
    uint64_t origin;
    uint64_t added;
    bool is_ended;
    Buffer waiting;
    size_t waiting_sent;
    size_t first_mark;
    size_t mark_count;
    Mark marks[INPUT_PIECES_MAX];
};

Input *input_open(Service *service, const CommandRecord *command, Error **err)
{
    ChannelRequest request = { .kind = LINK_CHANNEL_INPUT, .target = (uint64_t)command->process };
    AUTO_CHANNEL Channel *channel =
        channel_open(service, command->org_id, command->sandbox_id, &request, err);

    if (!channel || !channel_await_opened(channel, deadline_in(OPEN_TIME), err))
        return NULL;
    Input *input = xcalloc(1, sizeof *input);
    input->origin = channel_origin(channel);
    input->channel = TAKE(channel);
    return input;
}

void input_close(Input **input)
{
    AUTO_FREE Input *closed = TAKE(*input);
    if (!closed)
        return;
    input_pump(closed, NULL);
    channel_close(&closed->channel);
    buffer_free(&closed->waiting);
}

uint64_t input_origin(const Input *input)
{
    return input->origin;
}

static size_t unsent(const Input *input)
{
    return input->waiting.len - input->waiting_sent;
}

bool input_has_room(const Input *input)
{
    return unsent(input) < INPUT_WAITING_MAX && input->mark_count < INPUT_PIECES_MAX;
}

bool input_add(Input *input, InputPiece piece, Bytes data)
{
    assert(input->mark_count < INPUT_PIECES_MAX);
    if (input->is_ended && !piece.is_end)
        return false;
    buffer_add(&input->waiting, data.data, data.len);
    input->added += data.len;
    input->is_ended = piece.is_end;
    input->marks[(input->first_mark + input->mark_count++) % INPUT_PIECES_MAX] =
        (Mark){ piece, input->added };
    return true;
}

int input_pump(Input *input, Error **err)
{
    int event = channel_rearm(input->channel);
    size_t room = channel_room(input->channel);
    Bytes part = { buffer_bytes(&input->waiting).data + input->waiting_sent,
                   MIN_OF(room, unsent(input)) };

    if (!channel_is_sound(input->channel, err) ||
        (part.len && !channel_write(input->channel, part, 0, err)))
        return -1;
    input->waiting_sent += part.len;
    if (input->waiting_sent >= unsent(input)) {
        buffer_consume(&input->waiting, input->waiting_sent);
        input->waiting_sent = 0;
    }
    if (input->is_ended && !unsent(input))
        channel_end(input->channel);
    return event;
}

bool input_next_taken(Input *input, InputPiece *out)
{
    const Mark *mark = &input->marks[input->first_mark];

    if (!input->mark_count || channel_delivered(input->channel) < mark->end ||
        (mark->piece.is_end && !channel_has_delivered_end(input->channel)))
        return false;
    *out = mark->piece;
    input->first_mark = (input->first_mark + 1) % INPUT_PIECES_MAX;
    input->mark_count--;
    return true;
}
