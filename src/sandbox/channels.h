/* Byte streams to something inside a sandbox. One outlasts a pause, a snapshot and a suspend, and
 * fails when the sandbox's processes go. It does not outlast the server, and no fork inherits it.
 * Traffic counts as access. One thread may read while another writes. */
#pragma once

#include "link/message.h"
#include "sandbox/service.h"

typedef struct Channel Channel;

typedef struct {
    LinkChannelKind kind;
    uint64_t target;  /* a port, or a process */
    const char *user; /* NULL takes the template's */
    Bytes arguments;
    bool is_bulk; /* worth a larger window */
    bool is_from_home;
} ChannelRequest;

/* Wakes the sandbox where its policy says so, and waits until it runs, but not for the guest: a
 * refusal shows in the first call that waits. */
Channel *channel_open(Service *service, Id org_id, Id sandbox_id, const ChannelRequest *request,
                      Error **err);
/* What the guest has not yet taken is lost, and a stream without an end is cut. Accepts NULL. */
void channel_close(Channel **channel);
#define AUTO_CHANNEL __attribute__((cleanup(channel_close)))

/* All that wait fail with ERR_NOT_READY at the deadline, and a deadline of 0 does not wait. The
 * guest's errno is in the detail "errno", by name. */

bool channel_await_opened(Channel *channel, int64_t deadline, Error **err);
/* Once an input is opened: how many bytes it took from earlier channels. */
uint64_t channel_origin(Channel *channel);
/* Whether it has not failed. */
bool channel_is_sound(Channel *channel, Error **err);
/* False once the processes that it led to have gone. */
bool channel_is_in_reach(Channel *channel);
/* At least one byte, 0 at the end, or -1. */
ssize_t channel_read(Channel *channel, void *out, size_t size, int64_t deadline, Error **err);
/* All of it. It does not wait if the data fits in channel_room. */
bool channel_write(Channel *channel, Bytes data, int64_t deadline, Error **err);
size_t channel_room(Channel *channel);
/* Ends the stream to the guest. */
void channel_end(Channel *channel);
/* How many bytes the guest has taken. */
uint64_t channel_delivered(Channel *channel);
bool channel_has_delivered_end(Channel *channel);
/* Waits until the guest has taken all that was written. */
bool channel_drain(Channel *channel, int64_t deadline, Error **err);
/* False while the sandbox is paused, asleep or being saved, when silence is no fault. */
bool channel_is_served(Channel *channel);

/* For poll: readable if anything has changed since the last call. So call this, then read and
 * write until that would wait, then poll. The channel owns the descriptor. */
int channel_rearm(Channel *channel);
