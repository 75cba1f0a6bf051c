#include "agent/session.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/cgroup.h"
#include "agent/channel.h"
#include "agent/container.h"
#include "agent/flush.h"
#include "agent/identity.h"
#include "agent/primer.h"
#include "agent/process.h"
#include "agent/root.h"
#include "agent/transport.h"
#include "agent/trust.h"
#include "base/clock.h"

static void answer_with(uint64_t request, int failure, const char *text)
{
    transport_send(&(LinkMessage){ .type = LINK_DONE,
                                   .request = request,
                                   .number = (uint64_t)failure,
                                   .text = bytes_of_text(text) });
}

static void answer(uint64_t request, int failure)
{
    answer_with(request, failure, failure ? strerror(failure) : "");
}

static void answer_error(uint64_t request, const Error *err)
{
    static const int numbers[ERR_KIND_COUNT] = {
        [ERR_INVALID] = EINVAL, [ERR_TIMEOUT] = ETIMEDOUT, [ERR_NOT_FOUND] = ENOENT,
        [ERR_CONFLICT] = EBUSY, [ERR_CAPACITY] = ENOSPC,
    };

    if (err)
        answer_with(request, numbers[err->kind] ? numbers[err->kind] : EIO, err->text);
    else
        answer(request, 0);
}

static void on_hello(const LinkMessage *message)
{
    primer_release();
    transport_drop_unsent();
    processes_unfollow();
    channels_unfollow();
    flush_forget_requests();
    transport_send(
        &(LinkMessage){ .type = LINK_WELCOME, .nonce = message->nonce, .version = LINK_VERSION });
}

static void on_set_clock(const LinkMessage *message)
{
    struct timespec time = timespec_of((int64_t)message->time);
    int failure = !container_is_ours() && clock_settime(CLOCK_REALTIME, &time) < 0 ? errno : 0;

    if (message->request)
        answer(message->request, failure);
}

static void on_renew(const LinkMessage *message)
{
    AUTO_ERROR Error *err = NULL;

    if (identity_reseed(message->data, &err) && message->text.len)
        identity_renew(message->text, &err);
    answer_error(message->request, err);
}

static void on_trust(const LinkMessage *message)
{
    AUTO_ERROR Error *err = NULL;

    trust_install(message->data, &err);
    answer_error(message->request, err);
}

static void on_start(const LinkMessage *message)
{
    Process *process = process_find(message->process);

    if (!process)
        process = process_start(message, root_is_attached() ? NULL : "the disk is detached");
    if (process) {
        process_follow(process, message->offset);
        return;
    }
    AUTO_FREE char *text = xasprintf("the sandbox has %d commands already", LINK_PROCESSES_MAX);
    transport_send(&(LinkMessage){ .type = LINK_REFUSED,
                                   .process = message->process,
                                   .number = LINK_REFUSAL_BUSY,
                                   .text = bytes_of_text(text) });
}

static void on_follow(const LinkMessage *message)
{
    Process *process = process_find(message->process);

    if (process)
        process_follow(process, message->offset);
    else
        transport_send(&(LinkMessage){ .type = LINK_UNKNOWN, .process = message->process });
}

static void on_acknowledge(const LinkMessage *message)
{
    Process *process = process_find(message->process);

    if (process)
        process_acknowledge(process, message->offset);
}

static void on_signal(const LinkMessage *message)
{
    Process *process = process_find(message->process);

    answer(message->request,
           process ? process_signal(process, message->request, message->number) : ESRCH);
}

static void on_terminal(const LinkMessage *message)
{
    Process *process = process_find(message->process);

    if (process)
        streams_set_terminal(process_streams(process), message->size);
}

static void on_release(const LinkMessage *message)
{
    Process *process = process_find(message->process);

    if (process)
        process_release(process);
}

static void on_flush(const LinkMessage *message)
{
    flush_request(message->request, answer);
}

static void on_detach_disk(const LinkMessage *message)
{
    AUTO_ERROR Error *err = NULL;

    primer_end();
    if (cgroups_populated() || flush_is_running())
        error_fill(&err, ERR_CONFLICT, "a process is still using the disk");
    else
        root_detach(&err);
    answer_error(message->request, err);
}

static void on_attach_disk(const LinkMessage *message)
{
    AUTO_ERROR Error *err = NULL;

    if (root_await_disk_size(message->offset, &err))
        root_attach(&err);
    answer_error(message->request, err);
}

static void on_hold_or_proceed(const LinkMessage *message)
{
    AUTO_ERROR Error *err = NULL;

    processes_note_hold(message->type == LINK_HOLD);
    cgroups_freeze(message->type == LINK_HOLD, &err);
    if (message->request)
        answer_error(message->request, err);
}

static void on_prime(const LinkMessage *message)
{
    primer_arm();
    if (message->request)
        answer(message->request, 0);
}

static void receive(const LinkMessage *message)
{
    static void (*const handlers[])(const LinkMessage *) = {
        [LINK_HELLO] = on_hello,
        [LINK_SET_CLOCK] = on_set_clock,
        [LINK_RENEW] = on_renew,
        [LINK_START] = on_start,
        [LINK_FOLLOW] = on_follow,
        [LINK_ACKNOWLEDGE] = on_acknowledge,
        [LINK_SIGNAL] = on_signal,
        [LINK_RELEASE] = on_release,
        [LINK_FLUSH] = on_flush,
        [LINK_DETACH_DISK] = on_detach_disk,
        [LINK_ATTACH_DISK] = on_attach_disk,
        [LINK_HOLD] = on_hold_or_proceed,
        [LINK_PROCEED] = on_hold_or_proceed,
        [LINK_PRIME] = on_prime,
        [LINK_OPEN] = channels_receive,
        [LINK_HOST_DATA] = channels_receive,
        [LINK_HOST_TAKEN] = channels_receive,
        [LINK_CLOSE] = channels_receive,
        [LINK_SWEEP] = channels_receive,
        [LINK_TERMINAL] = on_terminal,
        [LINK_TRUST] = on_trust,
    };

    if (message->type < COUNT_OF(handlers) && handlers[message->type])
        handlers[message->type](message);
}

/* In turns, so that a flood of either kind does not starve the other. */
static bool next_event(LinkMessage *out)
{
    static bool channels_first;

    channels_first = !channels_first;
    return channels_first ? channels_next_event(out) || processes_next_event(out)
                          : processes_next_event(out) || channels_next_event(out);
}

static bool produce(void)
{
    LinkMessage event;

    if (!next_event(&event))
        return false;
    transport_send(&event);
    return true;
}

bool session_open(int link, Error **err)
{
    const TransportHandlers handlers = { receive, produce };
    int listens = 0;

    getsockopt(link, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){ sizeof listens });
    return listens ? transport_listen(link, handlers, err) : transport_open(link, handlers, err);
}
