/* Local listeners. Each connection gets a process of its own, and a WebSocket to the guest. */
#pragma once

#include "cli/sandbox/forward.h"
#include "http/listener.h"

#define LOOPBACK "127.0.0.1"

enum { PORTS_MAX = 64 };

typedef struct {
    HttpListener listeners[PORTS_MAX];
    Forward forwards[PORTS_MAX];
    size_t count;
    size_t connections;
    bool (*is_wanted)(void *context); /* asked every second; NULL means for ever */
    void *context;
} Forwarder;

/* Until a signal comes. Beyond a limit, connections wait in the listeners' queues. */
void forwarder_serve(Forwarder *forwarder);
/* Closes the listeners. */
void forwarder_close(Forwarder *forwarder);
#define AUTO_FORWARDER __attribute__((cleanup(forwarder_close)))
