/* Messages over one non-blocking descriptor, whose other end comes and goes. */
#pragma once

#include "base/error.h"
#include "link/message.h"

typedef struct {
    void (*receive)(const LinkMessage *message);
    /* Asked whenever there is room: sends a little more, or returns false. */
    bool (*produce)(void);
} TransportHandlers;

bool transport_open(int fd, TransportHandlers handlers, Error **err);
/* Instead of transport_open, for a listening stream socket. The newest connection wins. */
bool transport_listen(int listener, TransportHandlers handlers, Error **err);
/* Call after each wait. */
void transport_receive(void);
/* Queues the message. All that one turn of the loop queues leaves in one write. */
void transport_send(const LinkMessage *message);
/* Forgets what is queued, even half a frame. */
void transport_drop_unsent(void);
/* Call before each wait. */
void transport_flush(void);
