#include "runtime/guest_link.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/thread.h"
#include "link/decoder.h"
#include "runtime/machine.h"

/* A handshake can stick after a restore, and a new connection clears that. A busy host only needs
 * more time, so the patience doubles. */
#define FIRST_PATIENCE (500 * MILLISECOND)
#define LAST_PATIENCE (16 * SECOND)
#define REDIAL_PAUSE (5 * MILLISECOND)
#define BACKLOG_MAX (128 * MIB) /* every process's largest request at once */
#define READ_SIZE (128 * KIB)

struct GuestLink {
    const Machine *machine;
    pthread_t thread;
    int wakeup;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    int socket;
    Buffer outbound;
    size_t outbound_sent; /* dropped only once it outweighs the rest, which then has to move */
    bool connected;
    bool observer_knows;
    bool machine_exited;
    bool closing;
    bool was_cut; /* on purpose, so the next dial need not wait */
    const LinkObserver *observer;
    void *context;
    LinkCall *calls;
    uint64_t last_request;
};

void guest_link_poke(GuestLink *link)
{
    eventfd_write(link->wakeup, 1);
}

void guest_link_redial(GuestLink *link)
{
    LOCK_SCOPE(&link->lock);
    link->was_cut = true;
    if (link->socket >= 0)
        shutdown(link->socket, SHUT_RDWR);
    guest_link_poke(link);
}

static bool take_cut(GuestLink *link)
{
    LOCK_SCOPE(&link->lock);
    bool was_cut = link->was_cut;
    link->was_cut = false;
    return was_cut;
}

static void flush_outbound(GuestLink *link)
{
    if (!link->outbound.len)
        return;
    ssize_t sent = send(link->socket, link->outbound.data + link->outbound_sent,
                        link->outbound.len - link->outbound_sent, MSG_NOSIGNAL);
    link->outbound_sent += (size_t)MAX_OF(sent, 0);
    if (link->outbound_sent >= link->outbound.len - link->outbound_sent) {
        buffer_consume(&link->outbound, link->outbound_sent);
        link->outbound_sent = 0;
    }
    if (link->outbound.len > BACKLOG_MAX)
        shutdown(link->socket, SHUT_RDWR);
}

/* What the socket does not take at once is left to the thread. */
static void push_outbound(GuestLink *link)
{
    flush_outbound(link);
    if (link->outbound.len)
        guest_link_poke(link);
}

void guest_link_send(GuestLink *link, const LinkMessage *message)
{
    LOCK_SCOPE(&link->lock);
    if (!link->connected)
        return;
    bool thread_is_sending = link->outbound.len > 0 && link->outbound.len <= BACKLOG_MAX;
    link_encode(&link->outbound, message);
    if (!thread_is_sending)
        push_outbound(link);
}

static LinkMessage clock_message(void)
{
    return (LinkMessage){ .type = LINK_SET_CLOCK, .time = (uint64_t)clock_wall() };
}

void guest_link_set_clock(GuestLink *link)
{
    LinkMessage message = clock_message();
    guest_link_send(link, &message);
}

void guest_link_submit(GuestLink *link, LinkMessage request, LinkCall *call)
{
    LOCK_SCOPE(&link->lock);
    *call = (LinkCall){ .link = link, .request = ++link->last_request };
    request.request = call->request;
    if (request.type == LINK_START)
        request.process = call->request;
    link_encode(&call->encoded, &request);

    LinkCall **last = &link->calls;
    while (*last)
        last = &(*last)->next;
    *last = call;
    if (link->connected) {
        buffer_add(&link->outbound, call->encoded.data, call->encoded.len);
        push_outbound(link);
    }
}

bool guest_link_has_outcome(const LinkCall *call, int64_t deadline)
{
    GuestLink *link = call->link;
    LOCK_SCOPE(&link->lock);

    while (!call->answered && !link->closing && !link->machine_exited) {
        if (!cond_wait_until(&link->changed, &link->lock, deadline))
            return false;
    }
    return true;
}

bool guest_link_await(LinkCall *call, int64_t deadline, Error **err)
{
    GuestLink *link = call->link;

    guest_link_has_outcome(call, deadline);
    LOCK_SCOPE(&link->lock);
    LinkCall **place = &link->calls;
    while (*place != call)
        place = &(*place)->next;
    *place = call->next;
    pthread_cond_broadcast(&link->changed);
    buffer_free(&call->encoded);
    AUTO_FREE char *text = call->text;

    if (!call->answered)
        return error_set(err, ERR_UNAVAILABLE,
                         link->machine_exited ? "the machine has exited"
                         : link->closing      ? "the machine stopped before it answered"
                                              : "the guest did not answer in time");
    return !call->failure || error_set(err, call->failure == ESRCH ? ERR_NOT_FOUND : ERR_INTERNAL,
                                       "the guest reports: %s", text);
}

static void on_welcome(GuestLink *link)
{
    LOCK_SCOPE(&link->lock);
    LinkMessage clock = clock_message();

    link_encode(&link->outbound, &clock);
    for (const LinkCall *call = link->calls; call; call = call->next) {
        if (!call->answered)
            buffer_add(&link->outbound, call->encoded.data, call->encoded.len);
    }
    flush_outbound(link);
    link->connected = true;
    link->observer_knows = false;
}

static void answer_call(GuestLink *link, const LinkMessage *message)
{
    LOCK_SCOPE(&link->lock);
    uint64_t request = message->type == LINK_DONE ? message->request : message->process;

    for (LinkCall *call = link->calls; call; call = call->next) {
        if (call->request != request || call->answered)
            continue;
        call->answered = true;
        call->was_not_found =
            message->type == LINK_REFUSED && message->number == LINK_REFUSAL_NOT_FOUND;
        call->failure = (int)MIN_OF(message->number, INT32_MAX);
        call->text = message->text.len ? xstrndup((const char *)message->text.data,
                                                  MIN_OF(message->text.len, 512))
                                       : xstrdup(strerror(call->failure));
        pthread_cond_broadcast(&link->changed);
    }
}

/* The observer, once it has been told of the current connection. */
static const LinkObserver *brief_observer(GuestLink *link)
{
    pthread_mutex_lock(&link->lock);
    const LinkObserver *observer = link->closing ? NULL : link->observer;
    bool has_news = observer && !link->observer_knows && link->connected;
    link->observer_knows |= has_news;
    pthread_mutex_unlock(&link->lock);

    if (has_news)
        observer->connected(link->context);
    return observer;
}

/* False when the connection is of no more use. */
static bool receive(GuestLink *link, LinkDecoder *decoder)
{
    ssize_t got = read(link->socket, link_decoder_room(decoder, READ_SIZE), READ_SIZE);
    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR);
    link_decoder_filled(decoder, (size_t)got);

    LinkMessage message;
    LinkResult result;
    while ((result = link_decoder_next(decoder, &message)) == LINK_GOT_MESSAGE) {
        if (message.type == LINK_WELCOME) {
            if (link->connected)
                return false;
            on_welcome(link);
            continue;
        }
        const LinkObserver *observer = message.type == LINK_DONE ? NULL : brief_observer(link);
        if (observer)
            observer->message(link->context, &message);
        else if (message.type == LINK_DONE || message.type == LINK_EXITED ||
                 message.type == LINK_REFUSED)
            answer_call(link, &message);
    }
    return result == LINK_NEED_MORE;
}

/* Sleeps until something happens, and gives the socket's events. */
static short wait_for_event(GuestLink *link, int64_t deadline)
{
    const LinkObserver *observer = brief_observer(link);
    if (observer) {
        int64_t wanted = observer->idle(link->context);
        deadline = MIN_OF(deadline, wanted);
    }

    pthread_mutex_lock(&link->lock);
    if (link->socket >= 0)
        flush_outbound(link);
    struct pollfd fds[] = {
        { link->socket, POLLIN | (link->outbound.len ? POLLOUT : 0), 0 },
        { link->wakeup, POLLIN, 0 },
        { link->machine_exited ? -1 : link->machine->pidfd, POLLIN, 0 },
    };
    pthread_mutex_unlock(&link->lock);

    poll(fds, COUNT_OF(fds), deadline_poll_ms(deadline));
    eventfd_t count;
    if (fds[1].revents)
        eventfd_read(link->wakeup, &count);
    /* What a dying guest sent is read first. */
    if (fds[2].revents && !fds[0].revents) {
        LOCK_SCOPE(&link->lock);
        link->machine_exited = true;
        pthread_cond_broadcast(&link->changed);
    }
    return fds[0].revents;
}

static bool is_closing(GuestLink *link)
{
    LOCK_SCOPE(&link->lock);
    return link->closing;
}

/* One connection, from dial to cut. True if the handshake succeeded. */
static bool converse(GuestLink *link, int64_t patience)
{
    int socket = link->machine->ops->dial(link->machine, NULL);
    uint8_t nonce[LINK_NONCE_SIZE];
    if (socket < 0)
        return false;

    random_fill(nonce, sizeof nonce);
    pthread_mutex_lock(&link->lock);
    link->socket = socket;
    link_encode_opening(&link->outbound, nonce);
    pthread_mutex_unlock(&link->lock);

    LinkDecoder *decoder = link_decoder_new(nonce);
    int64_t give_up = deadline_in(patience);
    while (!is_closing(link) && !link->machine_exited &&
           (link->connected || clock_monotonic() < give_up)) {
        short events = wait_for_event(link, link->connected ? NO_DEADLINE : give_up);
        if ((events & ~POLLOUT) && !receive(link, decoder))
            break;
    }
    link_decoder_free(decoder);

    LOCK_SCOPE(&link->lock);
    bool was_connected = link->connected;
    link->connected = false;
    fd_close(&link->socket);
    buffer_free(&link->outbound);
    link->outbound_sent = 0;
    return was_connected;
}

static void *run(void *argument)
{
    GuestLink *link = argument;
    int64_t patience = FIRST_PATIENCE;

    while (!is_closing(link)) {
        if (link->machine_exited) {
            wait_for_event(link, NO_DEADLINE);
            continue;
        }
        patience = converse(link, patience) ? FIRST_PATIENCE : MIN_OF(patience * 2, LAST_PATIENCE);
        if (take_cut(link))
            patience = FIRST_PATIENCE;
        else if (!is_closing(link))
            wait_for_event(link, deadline_in(REDIAL_PAUSE * (patience / FIRST_PATIENCE)));
    }
    return NULL;
}

GuestLink *guest_link_open(const Machine *machine, Error **err)
{
    GuestLink *link = xcalloc(1, sizeof *link);
    *link = (GuestLink){
        .machine = machine,
        .wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .socket = -1,
    };
    /* The agent remembers requests across servers, snapshots and forks, so numbers never repeat. */
    random_fill(&link->last_request, sizeof link->last_request);
    link->last_request >>= 1;

    if (link->wakeup < 0)
        error_fill_errno(err, "open the link");
    else if (thread_start("link", run, link, &link->thread, err))
        return link;
    fd_close(&link->wakeup);
    free(link);
    return NULL;
}

void guest_link_observe(GuestLink *link, const LinkObserver *observer, void *context)
{
    LOCK_SCOPE(&link->lock);
    if (!link->observer) {
        link->context = context;
        link->observer = observer;
    }
    link->observer_knows = false;
    guest_link_poke(link);
}

void guest_link_close(GuestLink *link)
{
    if (!link)
        return;
    pthread_mutex_lock(&link->lock);
    link->closing = true;
    pthread_cond_broadcast(&link->changed);
    guest_link_poke(link);
    while (link->calls)
        pthread_cond_wait(&link->changed, &link->lock);
    pthread_mutex_unlock(&link->lock);

    pthread_join(link->thread, NULL);
    close(link->wakeup);
    free(link);
}
