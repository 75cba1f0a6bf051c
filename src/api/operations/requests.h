/* Follows each request from its head to its end: for the log, for the metrics and for a drain. */
#pragma once

#include <sys/queue.h>

#include "api/api.h"
#include "base/log.h"

typedef struct ApiTrace {
    const ApiCall *call;
    int64_t began_at;
    bool is_awaited; /* it came before a drain */
    LIST_ENTRY(ApiTrace) link;
} ApiTrace;

/* In between, what the thread logs has the request's id. */
void trace_begin(ApiTrace *trace, const ApiCall *call);
void trace_end(ApiTrace *trace);
/* Once the route is known: during a drain, refuses all but questions about the server's health and
 * about operations. */
bool trace_admit(const ApiTrace *trace, Error **err);

/* The level of a request's line; LOG_INFO unless it is set before serving. */
void requests_set_log_level(LogLevel level);
/* Whether one from before the drain has yet to get the head of its reply. */
bool requests_await_replies(void);
void requests_write_metrics(Buffer *out);
