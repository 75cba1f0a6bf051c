/* Each call has a process of its own. So none holds up another or a ping, and a cancel is the
 * signal that cuts any client's waits short. */
#pragma once

#include <poll.h>

#include "cli/mcp/bounds.h"
#include "cli/mcp/protocol.h"

enum { CALLS_MAX = 32, WORKERS_MAX = 128 };

typedef struct {
    pid_t pid;
    int fd;          /* gives its result, and ends when it does */
    Request request; /* owned. It has no id once nobody waits for a reply */
    Buffer result;
    int64_t began;
    int64_t progress_due;
} Worker;

typedef struct {
    const Bounds *bounds;
    void (*send)(json_t *message, void *context); /* takes the message */
    void *context;
    Worker all[WORKERS_MAX];
    size_t count;
    pid_t renewer;
} Workers;

void workers_call(Workers *workers, const Message *call);
/* Its reply is never sent. An unknown id is fine. */
void workers_cancel(Workers *workers, const json_t *id);
/* Starts upkeep_renew, unless the last one still runs. */
void workers_renew(Workers *workers);

/* Fills `count` events, and gives the time at which workers_serve is due without any. */
int64_t workers_watch(const Workers *workers, struct pollfd *events);
/* With those events, before any other worker has started. */
void workers_serve(Workers *workers, const struct pollfd *events);

void workers_cancel_all(Workers *workers);
void workers_await_all(Workers *workers);
