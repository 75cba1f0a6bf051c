/* The host's end of the link to an agent. Its thread connects, and reconnects after any cut or
 * damage; each new connection first sets the guest's clock and repeats unanswered calls.
 * Everything that arrives is hostile. */
#pragma once

#include "base/error.h"
#include "link/message.h"

typedef struct GuestLink GuestLink;
typedef struct Machine Machine;

/* Called on the link's thread, with no lock held. */
typedef struct {
    /* Messages sent before this may have been lost. */
    void (*connected)(void *context);
    void (*message)(void *context, const LinkMessage *message);
    /* After each batch of messages, and at the deadline that it last returned. */
    int64_t (*idle)(void *context);
} LinkObserver;

/* A request on its way. It lives in the caller's frame from submit to await. */
typedef struct LinkCall {
    GuestLink *link;
    uint64_t request;
    Buffer encoded;
    bool answered;
    bool was_not_found; /* a process was refused for that reason */
    int failure;        /* the guest's errno */
    char *text;
    struct LinkCall *next;
} LinkCall;

GuestLink *guest_link_open(const Machine *machine, Error **err);
/* Fails the calls that still wait, and returns once the thread has ended. Accepts NULL. */
void guest_link_close(GuestLink *link);

/* The first call names the observer. After each, `connected` follows if there is a connection. */
void guest_link_observe(GuestLink *link, const LinkObserver *observer, void *context);
/* Has the observer's `idle` called soon. */
void guest_link_poke(GuestLink *link);
/* Cuts the connection, and makes the next at once. */
void guest_link_redial(GuestLink *link);

/* Never blocks. With no connection the message is dropped. */
void guest_link_send(GuestLink *link, const LinkMessage *message);
void guest_link_set_clock(GuestLink *link);

/* Never blocks, so it can be called under the lock that keeps the link open. Must be awaited.
 * A LINK_START is answered by the end of its process, whose number is the call's request. */
void guest_link_submit(GuestLink *link, LinkMessage request, LinkCall *call);
/* Whether guest_link_await would return at once, after waiting for that until the deadline. */
bool guest_link_has_outcome(const LinkCall *call, int64_t deadline);
/* The guest's ESRCH is ERR_NOT_FOUND; no answer is ERR_UNAVAILABLE. */
bool guest_link_await(LinkCall *call, int64_t deadline, Error **err);
