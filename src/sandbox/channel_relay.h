/* A sandbox's channels on its link. All of it needs the sandbox's lock. */
#pragma once

#include "link/flow.h"
#include "sandbox/channels.h"
#include "sandbox/core.h"

struct Channel {
    Sandbox *sandbox;
    int64_t generation;
    LinkMessage open; /* borrows from the next two */
    char *user;
    Buffer arguments;
    Flow flow;
    bool is_opened;
    uint64_t origin;
    Error *failure;

    pthread_cond_t changed;
    int event;
    bool is_armed;
    Channel *next;
};

/* Sends what the channel has to send. */
void channel_push(Channel *channel);
void channel_set_failure(Channel *channel, const Error *cause);

void channels_on_connected(Sandbox *sandbox);
void channels_on_message(Sandbox *sandbox, const LinkMessage *message);
/* Fails those of an earlier generation. */
void channels_reconcile(Sandbox *sandbox, const char *reason);
