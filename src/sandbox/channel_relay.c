#include "sandbox/channel_relay.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>

enum { GUEST_TEXT_MAX = 512 };

static void announce_change(Channel *channel)
{
    pthread_cond_broadcast(&channel->changed);
    if (channel->is_armed)
        eventfd_write(channel->event, 1);
    channel->is_armed = false;
}

void channel_push(Channel *channel)
{
    GuestLink *link = channel->sandbox->link;
    LinkMessage message;

    while (link && !channel->failure && flow_next(&channel->flow, &message))
        guest_link_send(link, &message);
}

void channel_set_failure(Channel *channel, const Error *cause)
{
    if (channel->failure)
        return;
    error_copy(&channel->failure, cause);
    announce_change(channel);
}

void channels_on_connected(Sandbox *sandbox)
{
    if (!sandbox->link)
        return;
    for (Channel *channel = sandbox->channels; channel; channel = channel->next) {
        if (channel->failure)
            continue;
        guest_link_send(sandbox->link, &channel->open);
        flow_rewind(&channel->flow);
        channel_push(channel);
    }
    /* The guest may still have those of an earlier server, or of a fork's parent. */
    guest_link_send(sandbox->link, &(LinkMessage){ .type = LINK_SWEEP });
}

static void on_failed(Channel *channel, const LinkMessage *message)
{
    int number = (int)MIN_OF(message->number, INT32_MAX);
    const char *name = strerrorname_np(number);
    AUTO_ERROR Error *cause = NULL;

    error_fill(&cause,
               number == EMFILE || number == EAGAIN ? ERR_RATE_LIMITED
               : number == ESRCH                    ? ERR_NOT_FOUND
               : number == EINVAL                   ? ERR_INVALID
                                                    : ERR_UNAVAILABLE,
               "%.*s", (int)MIN_OF(message->text.len, GUEST_TEXT_MAX),
               message->text.len ? (const char *)message->text.data : "");
    error_add_detail(&cause, "errno", name ? name : "unknown");
    channel_set_failure(channel, cause);
}

void channels_on_message(Sandbox *sandbox, const LinkMessage *message)
{
    Channel *channel = sandbox->channels;

    while (channel && channel->flow.channel != message->channel)
        channel = channel->next;
    if (!channel || channel->failure)
        return;

    if (message->type == LINK_FAILED) {
        on_failed(channel, message);
    } else if (message->type == LINK_OPENED) {
        channel->is_opened = true;
        channel->origin = MIN_OF(message->offset, INT64_MAX);
    } else if (!flow_receive(&channel->flow, message)) {
        AUTO_ERROR Error *cause = NULL;
        error_fill(&cause, ERR_UNAVAILABLE, "the guest sent more than it may");
        channel_set_failure(channel, cause);
    }
    channel_push(channel);
    announce_change(channel);
}

void channels_reconcile(Sandbox *sandbox, const char *reason)
{
    AUTO_ERROR Error *cause = NULL;

    error_fill(&cause, ERR_CONFLICT, "%s", reason ? reason : "the sandbox stopped");
    error_add_detail(&cause, "reason", "sandbox_not_running");
    for (Channel *channel = sandbox->channels; channel; channel = channel->next) {
        if (channel->generation != sandbox->record.generation)
            channel_set_failure(channel, cause);
    }
}
