#include "agent/channel.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/files/worker.h"
#include "agent/loop.h"
#include "agent/port.h"
#include "agent/process.h"
#include "agent/transport.h"
#include "link/flow.h"

enum { READ_SIZE = 4 * LINK_OUTPUT_MAX };

typedef struct {
    Flow flow;
    Watch watch;
    int worker;    /* a pidfd, or -1 */
    bool is_input; /* then it has no descriptor of its own */
    uint64_t process;
    uint64_t origin;
    bool is_followed;
    bool owes_opened;
    bool owes_failure;
    int failure; /* an errno; it is told after the data that came before it */
    bool was_reset;
    bool is_readable;
    bool is_blocked;
    bool is_shut; /* nothing more goes to the descriptor */
} Channel;

/* Those of an earlier host stay until the new one has opened its own and sweeps. */
static Channel *table[2 * LINK_CHANNELS_MAX];
static size_t table_len;

static Channel **find(uint64_t id)
{
    for (size_t i = 0; i < table_len; i++) {
        if (table[i]->flow.channel == id)
            return &table[i];
    }
    return NULL;
}

static void on_ready(void *owner, uint32_t events)
{
    Channel *channel = owner;

    channel->is_readable |= (events & ~(uint32_t)EPOLLOUT) != 0;
    channel->is_blocked &= !(events & ~(uint32_t)EPOLLIN);
}

static Input *find_input(uint64_t process_id)
{
    Process *process = process_find(process_id);
    return process ? &process_streams(process)->input : NULL;
}

/* What an earlier channel still holds is never delivered, so the host knows where to go on. */
static int take_over_input(Channel *channel, const LinkMessage *open)
{
    Input *input = find_input(open->process);

    if (!input)
        return ESRCH;
    input->channel = open->channel;
    channel->is_input = true;
    channel->process = open->process;
    channel->origin = input->taken;
    return 0;
}

static void deliver_input(Channel *channel)
{
    Bytes waiting = flow_peek(&channel->flow);

    if (!waiting.len && (channel->is_shut || !flow_at_end(&channel->flow)))
        return;
    Input *input = find_input(channel->process);
    if (input && input->channel != channel->flow.channel)
        return;
    if (waiting.len)
        flow_take(&channel->flow, input ? input_write(input, waiting) : waiting.len);
    channel->is_shut = flow_at_end(&channel->flow) && (!input || input_end(input));
}

/* A non-blocking descriptor, or a negative errno. */
static int open_descriptor(const LinkMessage *open, int *worker)
{
    if (open->offset < LINK_CHANNEL_WINDOW_MIN || open->offset > LINK_WINDOW)
        return -EINVAL;
    if (open->number == LINK_CHANNEL_FILES)
        return worker_start(open, worker);
    return open->number == LINK_CHANNEL_PORT ? port_connect(open) : -ENOSYS;
}

static Channel *add(const LinkMessage *open)
{
    Channel *channel = xcalloc(1, sizeof *channel);
    int worker = -1;
    int fd = open_descriptor(open, &worker);

    channel->worker = worker;
    channel->flow = (Flow){ .channel = open->channel, .window = open->offset };
    channel->watch = (Watch){ .fd = MAX_OF(fd, -1), .ready = on_ready, .owner = channel };
    channel->failure = fd < 0 ? -fd : 0;
    if (fd == -ENOSYS && open->number == LINK_CHANNEL_INPUT)
        channel->failure = take_over_input(channel, open);
    channel->is_shut = channel->failure != 0;
    return table[table_len++] = channel;
}

static LinkMessage failure_message(uint64_t id, int failure)
{
    return (LinkMessage){ .type = LINK_FAILED,
                          .channel = id,
                          .number = (uint64_t)failure,
                          .text = bytes_of_text(strerror(failure)) };
}

static void follow(const LinkMessage *open, Channel **place)
{
    if (!place && table_len == COUNT_OF(table)) {
        LinkMessage refusal = failure_message(open->channel, EMFILE);
        transport_send(&refusal);
        return;
    }
    Channel *channel = place ? *place : add(open);
    channel->is_followed = true;
    channel->owes_opened = channel->watch.fd >= 0 || channel->is_input;
    channel->owes_failure = true;
    flow_rewind(&channel->flow);
}

/* A peer must not take a stream that was cut for a whole one. */
static void discard(Channel **place)
{
    Channel *channel = *place;

    if (channel->is_input)
        deliver_input(channel);
    else if (!flow_at_end(&channel->flow))
        setsockopt(channel->watch.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
                   sizeof(struct linger));
    worker_end(&channel->worker);
    loop_close(&channel->watch);
    flow_free(&channel->flow);
    free(channel);
    *place = table[--table_len];
}

static void sweep(void)
{
    for (size_t i = table_len; i-- > 0;) {
        if (!table[i]->is_followed)
            discard(&table[i]);
    }
}

void channels_receive(const LinkMessage *message)
{
    Channel **place = find(message->channel);

    if (message->type == LINK_SWEEP)
        sweep();
    else if (message->type == LINK_OPEN)
        follow(message, place);
    else if (place && message->type == LINK_CLOSE)
        discard(place);
    else if (place && !flow_receive(&(*place)->flow, message))
        (*place)->failure = EPROTO;
}

void channels_unfollow(void)
{
    for (size_t i = 0; i < table_len; i++)
        table[i]->is_followed = false;
}

/* Once the reader has gone, input is dropped, so that the host gets to read why. */
static void deliver(Channel *channel)
{
    Bytes waiting = flow_peek(&channel->flow);

    if (waiting.len && !channel->is_shut && !channel->is_blocked) {
        ssize_t wrote = write(channel->watch.fd, waiting.data, waiting.len);
        channel->is_shut = wrote < 0 && errno != EAGAIN;
        channel->is_blocked = !channel->is_shut && wrote < (ssize_t)waiting.len;
        /* The write has used up the error that a read would have met. */
        if (wrote < 0 && errno == ECONNRESET && !channel->flow.is_ended)
            channel->was_reset = true;
        flow_take(&channel->flow, (size_t)MAX_OF(wrote, 0));
    }
    if (channel->is_shut) {
        flow_take(&channel->flow, flow_peek(&channel->flow).len);
    } else if (flow_at_end(&channel->flow)) {
        shutdown(channel->watch.fd, SHUT_WR);
        channel->is_shut = true;
    }
}

static size_t room_to_read(const Channel *channel)
{
    return channel->failure ? 0 : MIN_OF(flow_room(&channel->flow), READ_SIZE);
}

static void collect(Channel *channel)
{
    size_t room = room_to_read(channel);
    if (!room || !channel->is_readable)
        return;

    ssize_t got = read(channel->watch.fd, flow_reserve(&channel->flow, room), room);
    channel->is_readable = false;
    if (got > 0)
        flow_commit(&channel->flow, (size_t)got);
    else if (got == 0 && !channel->was_reset)
        flow_end(&channel->flow);
    else if (got == 0 || errno != EAGAIN)
        channel->failure = got == 0 ? ECONNRESET : errno;
}

void channels_tend(void)
{
    for (size_t i = 0; i < table_len; i++) {
        Channel *channel = table[i];
        if (channel->is_input) {
            deliver_input(channel);
            continue;
        }
        deliver(channel);
        collect(channel);
        if (channel->watch.fd >= 0)
            loop_watch(&channel->watch, (room_to_read(channel) ? EPOLLIN : 0) |
                                            (channel->is_blocked ? EPOLLOUT : 0));
    }
}

static bool next_event(Channel *channel, LinkMessage *out)
{
    if (!channel->is_followed)
        return false;
    if (channel->owes_opened) {
        *out = (LinkMessage){ .type = LINK_OPENED,
                              .channel = channel->flow.channel,
                              .offset = channel->origin };
        channel->owes_opened = false;
        return true;
    }
    if (flow_next(&channel->flow, out))
        return true;
    if (!channel->failure || !channel->owes_failure)
        return false;
    *out = failure_message(channel->flow.channel, channel->failure);
    channel->owes_failure = false;
    return true;
}

bool channels_next_event(LinkMessage *out)
{
    static size_t turn;

    for (size_t tried = 0; tried < table_len; tried++) {
        turn = (turn + 1) % table_len;
        if (next_event(table[turn], out))
            return true;
    }
    return false;
}
