#include <string.h>
#include <sys/eventfd.h>

#include "sandbox/channel_relay.h"

/* What is on its way delays all else on the link, and an emulated guest takes it in slowly. */
static size_t choose_window(const Sandbox *sandbox, bool is_bulk)
{
    bool is_emulated =
        text_equal(sandbox->record.accelerator, accelerator_names[ACCELERATOR_EMULATION]);
    if (!is_bulk)
        return 128 * KIB;
    return is_emulated ? LINK_WINDOW / 2 : LINK_WINDOW;
}

static Channel *enlist(Sandbox *sandbox, const ChannelRequest *request, int event)
{
    Channel *channel = xcalloc(1, sizeof *channel);
    /* Its text is borrowed: a template outlasts its sandboxes' links. */
    const Template *template = template_by_digest(sandbox->service->runtime->config.catalog,
                                                  sandbox->record.template_digest, NULL);

    *channel = (Channel){
        .sandbox = sandbox_hold(sandbox),
        .generation = sandbox->record.generation,
        .user = xstrdup(request->user ? request->user
                        : template    ? template->user
                                      : ""),
        .flow = { .window = choose_window(sandbox, request->is_bulk), .is_host = true },
        .changed = PTHREAD_COND_INITIALIZER,
        .event = event,
        .next = sandbox->channels,
    };
    random_fill(&channel->flow.channel, sizeof channel->flow.channel);
    channel->flow.channel |= 1;
    buffer_add(&channel->arguments, request->arguments.data, request->arguments.len);
    channel->open =
        (LinkMessage){ .type = LINK_OPEN,
                       .channel = channel->flow.channel,
                       .number = request->kind,
                       .offset = channel->flow.window,
                       .process = request->target,
                       .user = bytes_of_text(channel->user),
                       .cwd = bytes_of_text(template && template->workdir && !request->is_from_home
                                                ? template->workdir
                                                : ""),
                       .data = buffer_bytes(&channel->arguments) };
    sandbox->channels = channel;
    sandbox->channel_count++;
    return channel;
}

Channel *channel_open(Service *service, Id org_id, Id sandbox_id, const ChannelRequest *request,
                      Error **err)
{
    AUTO_SANDBOX Sandbox *sandbox = registry_find(service, org_id, sandbox_id, err);
    if (!sandbox)
        return NULL;

    LOCK_SCOPE(&sandbox->lock);
    if (!access_await(sandbox, ACTIVITY_ACCESS, err))
        return NULL;
    if (sandbox->channel_count >= LINK_CHANNELS_MAX) {
        error_fill(err, ERR_RATE_LIMITED,
                   "a sandbox has at most %d connections, transfers and inputs at once",
                   LINK_CHANNELS_MAX);
        return NULL;
    }
    int event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (event < 0) {
        error_fill_errno(err, "open a channel");
        return NULL;
    }
    Channel *channel = enlist(sandbox, request, event);
    guest_link_send(sandbox->link, &channel->open);
    return channel;
}

void channel_close(Channel **channel)
{
    Channel *closed = TAKE(*channel);
    if (!closed)
        return;

    AUTO_SANDBOX Sandbox *sandbox = closed->sandbox;
    LOCK_SCOPE(&sandbox->lock);
    Channel **place = &sandbox->channels;
    while (*place != closed)
        place = &(*place)->next;
    *place = closed->next;
    sandbox->channel_count--;
    if (sandbox->link)
        guest_link_send(sandbox->link,
                        &(LinkMessage){ .type = LINK_CLOSE, .channel = closed->flow.channel });

    close(closed->event);
    flow_free(&closed->flow);
    buffer_free(&closed->arguments);
    error_clear(&closed->failure);
    free(closed->user);
    free(closed);
}

static bool is_sound(const Channel *channel, Error **err)
{
    return !channel->failure || error_copy(err, channel->failure);
}

bool channel_is_in_reach(Channel *channel)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    return channel->generation == channel->sandbox->record.generation;
}

static bool await_change(Channel *channel, int64_t deadline, Error **err)
{
    Sandbox *sandbox = channel->sandbox;

    if (!is_sound(channel, err))
        return false;
    if (deadline && cond_wait_until(&channel->changed, &sandbox->lock, deadline))
        return true;
    if (sandbox->shown != SANDBOX_RUNNING)
        return error_set(err, ERR_NOT_READY, "the sandbox is %s",
                         sandbox_state_names[sandbox->shown]);
    return error_set(err, ERR_NOT_READY, "the guest did not answer in time");
}

/* A sandbox that may not wake gets the data once it is woken. */
static void note_traffic(Sandbox *sandbox)
{
    if (sandbox->admits)
        sandbox_touch(sandbox, ACTIVITY_ACCESS);
    else
        access_request(sandbox, ACTIVITY_ACCESS, NULL);
}

bool channel_await_opened(Channel *channel, int64_t deadline, Error **err)
{
    LOCK_SCOPE(&channel->sandbox->lock);

    while (!channel->is_opened) {
        if (!await_change(channel, deadline, err))
            return false;
    }
    return true;
}

uint64_t channel_origin(Channel *channel)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    return channel->origin;
}

bool channel_is_sound(Channel *channel, Error **err)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    return is_sound(channel, err);
}

ssize_t channel_read(Channel *channel, void *out, size_t size, int64_t deadline, Error **err)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    Flow *flow = &channel->flow;

    while (!flow_peek(flow).len) {
        if (flow_at_end(flow))
            return 0;
        if (!await_change(channel, deadline, err))
            return -1;
    }
    size_t len = MIN_OF(size, flow_peek(flow).len);
    memcpy(out, flow_peek(flow).data, len);
    flow_take(flow, len);
    channel_push(channel);
    if (channel->sandbox->admits)
        sandbox_touch(channel->sandbox, ACTIVITY_ACCESS);
    return (ssize_t)len;
}

bool channel_write(Channel *channel, Bytes data, int64_t deadline, Error **err)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    Flow *flow = &channel->flow;
    Bytes part;

    if (!is_sound(channel, err))
        return false;
    if (flow->is_ended)
        return error_set(err, ERR_CONFLICT, "the input has been closed");
    note_traffic(channel->sandbox);
    while (data.len) {
        if (!flow_room(flow) && !await_change(channel, deadline, err))
            return false;
        bytes_take(&data, MIN_OF(data.len, flow_room(flow)), &part);
        memcpy(flow_reserve(flow, part.len), part.data, part.len);
        flow_commit(flow, part.len);
        channel_push(channel);
    }
    return true;
}

size_t channel_room(Channel *channel)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    return flow_room(&channel->flow);
}

void channel_end(Channel *channel)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    if (!channel->flow.is_ended && !channel->failure)
        note_traffic(channel->sandbox);
    flow_end(&channel->flow);
    channel_push(channel);
}

uint64_t channel_delivered(Channel *channel)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    return MIN_OF(channel->flow.delivered, channel->flow.written);
}

bool channel_has_delivered_end(Channel *channel)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    return channel->flow.is_ended && flow_is_delivered(&channel->flow);
}

bool channel_drain(Channel *channel, int64_t deadline, Error **err)
{
    LOCK_SCOPE(&channel->sandbox->lock);

    while (!flow_is_delivered(&channel->flow)) {
        if (!await_change(channel, deadline, err))
            return false;
    }
    return true;
}

bool channel_is_served(Channel *channel)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    return channel->sandbox->admits;
}

int channel_rearm(Channel *channel)
{
    LOCK_SCOPE(&channel->sandbox->lock);
    eventfd_t count;

    if (!channel->is_armed)
        eventfd_read(channel->event, &count);
    channel->is_armed = true;
    return channel->event;
}
